"""The dispatcher that runs on an asyncio event loop."""

import asyncio
import contextvars
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, Self
from weakref import ref

from .._core.base.clock import get_current_clock
from .._core.dispatch.activation import Activation
from .._core.dispatch.closing import has_running_calls
from .._core.dispatch.inspection import get_task_queue, list_registered_tasks
from .._core.task.task import current_task
from ..errors import Cancelled, Deadlock
from ._dispatcher import OnError, list_open_dispatchers
from ._threadless import ThreadlessDispatcher

# How long the dispatcher's jobs may run before the loop polls for I/O and runs its callbacks.
TIME_BUDGET_SECONDS = 0.001


class LoopCancelled(asyncio.CancelledError, Cancelled):
    """The cancellation of a task on a LoopDispatcher: both asyncio and ccrcore code expect it."""


class HostedTask(asyncio.Task[Any]):
    """The asyncio task of a coroutine on a LoopDispatcher."""

    __slots__ = ()

    def cancel(self, msg: Any = None) -> bool:
        loop = self.get_loop()
        if not loop.is_running():  # as when `asyncio.run` cancels every task and waits for them
            for dispatcher in list_open_dispatchers():
                if isinstance(dispatcher, LoopDispatcher) and dispatcher.loop is loop:
                    dispatcher._prepare_for_loop_shutdown()
        return super().cancel(msg)


class LoopDispatcher(ThreadlessDispatcher):
    """A dispatcher with no threads, on the running event loop. Its coroutines are asyncio tasks."""

    def __init__(self, name: str = "loop", *, on_error: OnError | None = None) -> None:
        loop = asyncio._get_running_loop()
        if loop is None:
            raise RuntimeError(
                "a LoopDispatcher needs a running event loop: create it in a coroutine, "
                "or use ccrcore.io.dispatcher()"
            )
        if get_current_clock() is not None:
            raise RuntimeError("a LoopDispatcher cannot run in a Simulation; use its dispatcher")
        self._init_loop(loop, name, on_error)
        self._add_reader()

    def _init_loop(
        self, loop: asyncio.AbstractEventLoop, name: str, on_error: OnError | None
    ) -> None:
        self.loop = loop  # before other threads can list this dispatcher
        self._init_threadless(name, on_error, loop, LoopCancelled)
        self._runner.set_task_type(HostedTask)
        self._is_loop_ending = False
        self._abandon_lock = threading.Lock()  # never released: one thread abandons the work
        self._reader: Callable[[], _LoopReader | None] = lambda: None

    def _add_reader(self) -> None:
        """Call this on the loop's thread."""
        reader = _LoopReader(self)
        self._reader = ref(reader)
        # An empty context: the loop retains a copy of the context of `add_reader`.
        contextvars.Context().run(self.loop.add_reader, self._runner.fileno(), reader)

    def __enter__(self) -> Self:
        if self._is_loop_thread():
            raise RuntimeError("in a coroutine, use `async with` on a LoopDispatcher")
        return super().__enter__()

    def _is_loop_thread(self) -> bool:
        return asyncio._get_running_loop() is self.loop

    def _is_own_thread(self) -> bool:
        return self._is_loop_thread() or super()._is_own_thread()

    def _is_own_task(self) -> bool:
        task = current_task()
        return task is not None and get_task_queue(task)._pool is self._pool

    def _check_not_own_thread(self) -> None:
        if self._is_loop_thread() and not self.closed:
            raise Deadlock(
                f"close() would block the event loop of dispatcher {self.name!r}; await aclose()"
            )
        if not self._is_loop_thread():
            super()._check_not_own_thread()

    def _wait_for_change(self, epoch: int) -> None:
        if self.loop.is_closed():  # a traceback can keep the `_LoopReader` alive
            self._abandon_work("its event loop has closed")
        elif self._runner.would_deadlock():
            raise Deadlock(
                f"dispatcher {self.name!r} cannot finish its work while its event loop is stopped; "
                "run aclose() on that loop"
            )
        super()._wait_for_change(epoch)

    async def _finish_work_async(self, cancel: bool, timeout: float | None) -> None:
        if not self._is_loop_thread():
            return await super()._finish_work_async(cancel, timeout)
        if self._is_own_task():
            await asyncio.sleep(0)  # an eager asyncio task's first step runs inside its creator's
        if self._is_own_task():
            raise Deadlock(f"dispatcher {self.name!r} cannot be closed by one of its own tasks")
        await self._drain_on_this_thread(cancel, timeout, asyncio.sleep)
        if (reader := self._reader()) is not None:
            reader()  # unregisters it

    def _prepare_for_loop_shutdown(self) -> None:
        """Lets cancelled tasks end, and keeps their activations from taking more items."""
        if not self._is_loop_ending:
            self._is_loop_ending = True
            for task in list_registered_tasks(self._pool):
                if isinstance(task, Activation) and has_running_calls(task):
                    task.stop()
            self._begin_closing()

    def _run_at_exit(self) -> None:
        if not self.loop.is_running():
            self._abandon_work("the interpreter is exiting, and its event loop is stopped")

    def _abandon_work(self, reason: str) -> None:
        """Ends every task as cancelled, without the loop. Items stay in their ports."""
        if not self._abandon_lock.acquire(blocking=False):
            return
        try:
            self._log_unfinished_work(reason)
            self._runner.mark_loop_closed()
            self._begin_draining(True)
            while self._runner.run_jobs(None, True):
                pass
        finally:
            self._pool.try_shutdown(force=True)
            self._runner.close()
            self._finish_closing()


class _LoopReader:
    """The loop's callback for a dispatcher. Only the loop refers to it, until the loop closes."""

    def __init__(self, dispatcher: LoopDispatcher) -> None:
        self._dispatcher = ref(dispatcher)  # an unreferenced dispatcher is freed, and shuts down
        self._loop, self._pool, self._runner = dispatcher.loop, dispatcher._pool, dispatcher._runner
        self._descriptor: int | None = self._runner.fileno()
        self._process_id = os.getpid()

    def __call__(self) -> None:
        self._runner.run_jobs(TIME_BUDGET_SECONDS, False)
        if self._pool.closed and self._descriptor is not None:
            descriptor, self._descriptor = self._descriptor, None
            if self._process_id == os.getpid():  # else the parent shares the loop's selector
                self._loop.remove_reader(descriptor)
            self._runner.close()

    def __del__(self) -> None:
        dispatcher = self._dispatcher()
        if dispatcher is not None and not dispatcher.closed and not sys.is_finalizing():
            dispatcher._abandon_work("its event loop has closed")
        if self._pool.closed:
            self._runner.close()


LoopDispatcher.__module__ = "ccrcore"
