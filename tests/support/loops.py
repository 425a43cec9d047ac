"""A LoopDispatcher for tests that wait for it from their own thread."""

import asyncio
import contextlib

import ccrcore as ccr

from . import TEST_TIMEOUT, ThreadCall


@contextlib.contextmanager
def run_loop_dispatcher(name, on_error, loop_factory=None):
    """Yield a LoopDispatcher whose loop runs on another thread, and check that no task remains."""
    dispatchers, stop_requests = ccr.Port(), ccr.Port()

    async def serve():
        dispatchers.post(ccr.LoopDispatcher(name, on_error=on_error))
        await stop_requests
        return asyncio.all_tasks() - {asyncio.current_task()}

    call = ThreadCall(lambda: asyncio.run(serve(), loop_factory=loop_factory))
    call.thread.name = f"{name}-0"
    dispatcher = dispatchers.take(TEST_TIMEOUT)
    try:
        yield dispatcher
    finally:
        try:
            dispatcher.close(cancel=True)
        finally:
            stop_requests.post(None)
            assert call.result() == set()
