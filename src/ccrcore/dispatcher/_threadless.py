"""What the dispatchers without threads have in common."""

from __future__ import annotations  # so that `import ccrcore` does not load `typing`

import time
from _collections_abc import Awaitable, Callable

from .._core.base.pool import Pool
from .._core.common.failure_log import log_message
from .._core.dispatch.inspection import is_listening, list_registered_tasks
from .._core.dispatch.job_runner import PollableRunner
from .._core.task.scope import find_scoped_queue
from ..errors import Deadlock
from . import _shutdown
from ._async_generators import AsyncGenerators
from ._dispatcher import Dispatcher, DispatcherQueue, OnError, default_dispatcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from .._core.task.task import Task

# While closing, the interval between checks for changes that queue no job.
CLOSE_POLL_SECONDS = 0.02
IMMEDIATE_POLL_COUNT = 8


class ThreadlessDispatcher(Dispatcher):
    def _init_threadless(
        self,
        name: str,
        on_error: OnError | None,
        loop: AbstractEventLoop | None = None,
        cancelled_type: type[BaseException] | None = None,
    ) -> None:
        self._init_queue(name, on_error)
        pool, generators = Pool(1, name, bool, False), AsyncGenerators()
        self._runner = PollableRunner(pool, generators.create_hooks(), loop, cancelled_type)
        self._attach_pool(pool, 0, generators)
        self._register_open()

    async def _drain_on_this_thread(
        self, cancel: bool, timeout: float | None, sleep: Callable[[float], Awaitable[object]]
    ) -> None:
        if not self._pool.closed:
            self._begin_draining(cancel)
            steps = _shutdown.iterate_drain(self._pool, self._close_generators, timeout)
            try:
                start_time = time.monotonic()
                for index, _ in enumerate(steps):
                    # A check after every job would slow the work more than this delay does.
                    delay = min((time.monotonic() - start_time) / 8, CLOSE_POLL_SECONDS)
                    await sleep(delay if index >= IMMEDIATE_POLL_COUNT else 0)
            finally:
                steps.close()
        _shutdown.join_threads(self._pool)  # of long-running tasks, which have ended
        self._finish_closing()

    def _log_unfinished_work(self, reason: str) -> None:
        tasks = [task for task in list_registered_tasks(self._pool) if not is_listening(task)]
        if count := len(tasks) + self.stats()["queued"]:
            log_message(f"dispatcher {self.name!r} abandoned {count} task(s), because {reason}")


def get_dispatcher_of(queue: Dispatcher | DispatcherQueue) -> Dispatcher:
    return queue.dispatcher if isinstance(queue, DispatcherQueue) else queue


def get_threaded_queue() -> Dispatcher | DispatcherQueue:
    """Returns the queue that `spawn` would use, or the default one if that has no threads."""
    queue = find_scoped_queue()
    if isinstance(queue, Dispatcher | DispatcherQueue) and not isinstance(
        get_dispatcher_of(queue), ThreadlessDispatcher
    ):
        return queue
    return default_dispatcher()


def start_blocking_call[*Ts](function: Callable[[*Ts], None], *args: *Ts) -> Task[None]:
    """Calls `function` on a new thread, for a coroutine that must not block."""
    return get_dispatcher_of(get_threaded_queue()).spawn(function, *args, long_running=True)


def check_may_block(queue: Dispatcher | DispatcherQueue, alternative: str) -> None:
    """Call this before blocking, without a timeout, until `queue` has run some work."""
    dispatcher = get_dispatcher_of(queue)
    if isinstance(dispatcher, ThreadlessDispatcher) and dispatcher._runner.would_deadlock():
        raise Deadlock(
            f"this call would block the thread that runs dispatcher {dispatcher.name!r}; "
            f"use {alternative}"
        )
