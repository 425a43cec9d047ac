"""Closes a dispatcher: waits for its work, stops its activations and joins its threads."""

from __future__ import annotations  # so that `import ccrcore` does not load `typing`

import sys
import threading
import time
from _collections_abc import Callable, Coroutine, Generator

from .._core.base.pool import Pool
from .._core.common.failure_log import log_message
from .._core.dispatch.activation import Activation
from .._core.dispatch.closing import ShutdownTracker, has_taken_background_item, is_awaiting_asyncio
from .._core.dispatch.inspection import is_listening, is_suspended, list_registered_tasks
from .._core.task.task import Task
from .._support.blocking import join_thread
from ..errors import Cancelled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

STALL_WARNING_SECONDS = 3.0
# The initial timeout after which paused activations resume. It doubles at each expiry.
PAUSE_TIMEOUT_SECONDS = 1.0

# The threads that are waiting in `drain_pool`, and so will post nothing.
closing_threads: dict[object, threading.Thread] = {}


class BackgroundRegulator:
    """Pauses the activations that only timers and daemon threads keep busy, so that closing ends.

    They keep running while there is foreground work, which may depend on them.
    """

    def __init__(self, monotonic: Callable[[], float] = time.monotonic) -> None:
        self._monotonic = monotonic
        self.closer = ShutdownTracker()
        self._foreground_task: Task[Any] | None = None  # caches the last search
        self._pause_timeout = PAUSE_TIMEOUT_SECONDS
        self._paused_since = 0.0
        # A daemon thread may post on behalf of a foreground task, so every item posted before the
        # last foreground task ended is handled too.
        self._must_move_cutoff = True

    def update(
        self, pools: list[Pool], is_ignored: Callable[[Task[Any]], bool] | None = None
    ) -> None:
        closer = self.closer
        if not closer.has_seen_source_items:
            return
        if self._has_foreground_work(pools, is_ignored):
            closer.resume_activations()
        elif self._must_move_cutoff:
            self._must_move_cutoff = False
            closer.move_cutoff()
            self.update(pools, is_ignored)
        elif not closer.has_paused_activations:
            self._paused_since = self._monotonic()
            closer.pause_activations(pools, list_tasks(pools))
        elif self._has_pause_expired():
            closer.resume_activations()
        else:
            closer.pause_activations(pools, list_tasks(pools))

    def _has_foreground_work(
        self, pools: list[Pool], is_ignored: Callable[[Task[Any]], bool] | None
    ) -> bool:
        def is_foreground(task: Task[Any] | None) -> bool:
            if task is None or task.done() or (is_ignored is not None and is_ignored(task)):
                return False
            return self.closer.is_foreground(task)

        if any(pool.is_running_foreground_task() for pool in pools):
            self._must_move_cutoff = True
            return True
        task = self._foreground_task
        if task is None or has_taken_background_item(task) or not is_foreground(task):
            tasks = sorted(list_tasks(pools), key=has_taken_background_item)
            task = self._foreground_task = next(filter(is_foreground, tasks), None)
        if task is not None and not has_taken_background_item(task):
            self._must_move_cutoff = True
        return task is not None

    def _has_pause_expired(self) -> bool:
        """A task that a background item has spawned may be waiting for a paused activation."""
        if self._monotonic() - self._paused_since < self._pause_timeout:
            return False
        self._pause_timeout *= 2
        return True


def list_tasks(pools: list[Pool]) -> list[Task[Any]]:
    return [task for pool in pools for task in list_registered_tasks(pool)]


def cancel_tasks(pool: Pool) -> None:
    pool.cancel_new_tasks()
    for task in list_registered_tasks(pool):
        task._cancel_with_pool()


def drain_pool(
    pool: Pool,
    start_cleanup: Callable[[], bool],
    timeout: float | None,
    wait_for_change: Callable[[int], object],
) -> None:
    """Runs `iterate_drain` on a thread that does nothing else in the meantime."""
    steps = iterate_drain(pool, start_cleanup, timeout)
    try:
        closing_threads[steps] = threading.current_thread()
        for epoch in steps:
            wait_for_change(epoch)
    finally:
        closing_threads.pop(steps, None)
        steps.close()


def iterate_drain(
    pool: Pool, start_cleanup: Callable[[], bool], timeout: float | None
) -> Generator[int]:
    """Waits for tasks and ready arbiters, stops the idle activations, and shuts `pool` down.

    It yields an epoch whenever the caller must wait briefly. `start_cleanup` runs when only idle
    activations remain, and returns whether it spawned tasks. After `timeout`, tasks are cancelled.
    """
    stalled_since, run_count, has_warned = time.monotonic(), -1, False
    deadline = None if timeout is None else stalled_since + timeout
    regulator = BackgroundRegulator()
    try:
        while not pool.closed:
            if deadline is not None and time.monotonic() >= deadline:
                deadline = None
                cancel_tasks(pool)
            is_quiescent, epoch = pool.get_quiescence()
            if not is_quiescent:
                regulator.update([pool])
            elif stop_idle_activations(pool, start_cleanup, lambda: regulator.update([pool])):
                if pool.try_shutdown():
                    return
            elif (new_run_count := pool.get_counts()["run"]) != run_count or deadline is not None:
                stalled_since, run_count = time.monotonic(), new_run_count
            elif not has_warned and time.monotonic() - stalled_since > STALL_WARNING_SECONDS:
                has_warned = _log_waiters(pool)
            yield epoch
    finally:
        regulator.closer.release()


def stop_idle_activations(
    pool: Pool,
    start_cleanup: Callable[[], bool] = bool,
    update_pauses: Callable[[], None] = lambda: None,
) -> bool:
    """Returns False, and stops nothing, unless every task of `pool` is an idle activation."""
    run_count = pool.get_counts()["run"]
    update_pauses()
    tasks = list_registered_tasks(pool)
    # A job that ran during the scan may have made an arbiter ready.
    if not all(map(is_listening, tasks)) or not _is_still_quiescent(pool, run_count):
        return False
    activations = [task for task in tasks if isinstance(task, Activation)]
    if (
        not [activation for activation in activations if activation._flush_batch()]
        and not start_cleanup()
    ):
        for activation in activations:
            activation.stop()
    return True


def _is_still_quiescent(pool: Pool, run_count: int) -> bool:
    """A worker may be blocked outside any task, in a callback, while an arbiter is ready."""
    is_quiescent, counts = pool.get_quiescence()[0], pool.get_counts()
    return is_quiescent and counts["run"] == run_count and not counts["blocked"]


def _log_waiters(pool: Pool) -> bool:
    tasks = [task for task in list_registered_tasks(pool) if not is_listening(task)]
    if not all(map(is_suspended, tasks)) or any(map(is_awaiting_asyncio, tasks)):
        return False
    from .._support.wait_report import summarize_waits

    log_message(
        f"closing dispatcher {pool.name!r} is blocked by {len(tasks)} waiting task(s); "
        f"close(cancel=True) would cancel them:{summarize_waits(tasks)}"
    )
    return True


def is_asyncio_cancellation(error: BaseException) -> bool:
    cancelled_type = getattr(sys.modules.get("asyncio.exceptions"), "CancelledError", ())
    return isinstance(error, cancelled_type) and not isinstance(error, Cancelled)


async def run_shielded(cleanup: Coroutine[Any, Any, None]) -> None:
    """Runs `cleanup` to its end, as a TaskGroup does: anyio repeats a cancellation at each wait."""
    import asyncio

    if asyncio._get_running_loop() is None:
        return await cleanup
    task = asyncio.create_task(cleanup)
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            if not is_asyncio_cancellation(error):
                raise
    task.result()


def join_threads(pool: Pool) -> None:
    for thread in pool.get_live_threads():
        if thread is not threading.current_thread():
            join_thread(thread)
