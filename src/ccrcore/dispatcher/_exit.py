"""Shuts down every dispatcher when the interpreter exits."""

from __future__ import annotations  # so that `import ccrcore` does not load `typing`

import time
from _collections_abc import Callable

from .._core.base.pool import Pool
from .._core.common.failure_log import log_message
from .._core.dispatch.activation import Activation
from .._core.dispatch.closing import (
    count_pending_items,
    is_cleaning_up,
    is_handler_call,
    is_throttled,
    is_work_in_progress,
    mark_as_background,
)
from .._core.dispatch.inspection import is_suspended, list_registered_tasks
from .._core.port.envelopes import cancel_background_consumers
from .._core.task.task import Task
from ._shutdown import BackgroundRegulator, cancel_tasks, list_tasks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The timeout for waiting handlers to reduce their backlog.
HANDLER_STALL_SECONDS = 5.0
# The time for which a task may keep taking items that daemon threads post.
CONSUMER_GRACE_SECONDS = 1.0
# The timeout for cancelled tasks to end, and the longer one while their cleanup can progress.
CLEANUP_GRACE_SECONDS = 1.0
MAX_CLEANUP_SECONDS = 10.0
POLL_SECONDS = 0.005

type ListPools = Callable[[], list[Pool]]


def shut_down_at_exit(
    list_pools: ListPools, start_cleanup: Callable[[], bool], is_interrupted: bool
) -> None:
    """Finishes ready work, cancels waiting tasks, and abandons those that exceed the timeouts."""
    regulator = BackgroundRegulator()
    try:
        if not is_interrupted:
            _finish_ready_work(list_pools, regulator)
        for is_repeated in (False, True):
            _cancel_all(list_pools(), is_repeated)
            timeout = CLEANUP_GRACE_SECONDS if is_repeated else MAX_CLEANUP_SECONDS
            if _wait_for_cleanup(list_pools, start_cleanup, timeout):
                return
            if not is_interrupted:
                _wait_for_quiescence(list_pools, regulator)
    finally:
        regulator.closer.release()


def _is_quiescent(pool: Pool) -> bool:
    return pool.get_quiescence()[0] and all(map(is_suspended, list_registered_tasks(pool)))


def _is_idle_waiter(task: Task[Any]) -> bool:
    return not isinstance(task, Activation) and not is_handler_call(task) and is_suspended(task)


def _wait_for_quiescence(list_pools: ListPools, regulator: BackgroundRegulator) -> None:
    """Waits until all pools are quiescent at once, since they may pass work to each other."""
    previous_counts, consumer_deadline = None, time.monotonic() + CONSUMER_GRACE_SECONDS
    while True:
        pools = list_pools()
        for pool in pools:
            pool.pause_timers(True)  # tasks that sleep in a loop would prevent quiescence
        if time.monotonic() > consumer_deadline:
            cancel_background_consumers(regulator.closer.epoch)
        run_counts = [pool.get_counts()["run"] for pool in pools]
        regulator.update(pools, _is_idle_waiter)
        for pool in pools:
            epoch = pool.get_quiescence()[1]
            if not _is_quiescent(pool):
                pool.wait_for_epoch_change(epoch)
                previous_counts = None
                break
        else:
            if run_counts == previous_counts:
                cancel_background_consumers(None)
                return
            previous_counts = run_counts


def _finish_ready_work(list_pools: ListPools, regulator: BackgroundRegulator) -> None:
    backlog = _Backlog()
    while True:
        _wait_for_quiescence(list_pools, regulator)
        tasks = list_tasks(list_pools())
        if [task for task in tasks if isinstance(task, Activation) and task._flush_batch()]:
            continue
        if backlog.has_stalled or not _has_pending_handlers(tasks, regulator):
            return
        for task in filter(_is_idle_waiter, tasks):
            mark_as_background(task)  # timers resume next, and `task` may sleep in a loop
        _wait_for_handlers(list_pools, regulator, backlog)


def _has_pending_handlers(tasks: list[Task[Any]], regulator: BackgroundRegulator) -> bool:
    return any(
        (is_handler_call(task) or is_throttled(task)) and regulator.closer.is_foreground(task)
        for task in tasks
    )


class _Backlog:
    """Distinguishes handlers that reduce their pending items from those that loop or stall."""

    def __init__(self) -> None:
        self.has_stalled = False
        self.deadline = 0.0
        # By task id: the highest count of pending items, and the lowest count since then.
        self._count_ranges: dict[int, tuple[int, int]] = {}

    def update(self, tasks: list[Task[Any]], next_timer_seconds: float) -> None:
        has_progressed = not self.deadline
        for task in tasks:
            item_count = count_pending_items(task)
            highest, lowest = self._count_ranges.get(id(task), (item_count, item_count))
            has_progressed |= item_count < lowest
            if item_count:
                self._count_ranges[id(task)] = (
                    (item_count, item_count)
                    if item_count > highest
                    else (highest, min(item_count, lowest))
                )
            elif id(task) in self._count_ranges:
                self._count_ranges[id(task)] = (highest, 0)
        if has_progressed:
            rate_delay = next_timer_seconds if any(map(is_throttled, tasks)) else 0
            self.deadline = time.monotonic() + rate_delay + HANDLER_STALL_SECONDS


def _wait_for_handlers(
    list_pools: ListPools, regulator: BackgroundRegulator, backlog: _Backlog
) -> None:
    """Resumes timers, for handlers that sleep and for rate limits."""
    while True:
        pools = list_pools()
        for pool in pools:
            pool.pause_timers(False)
        regulator.update(pools, _is_idle_waiter)
        tasks = list_tasks(pools)
        if not _has_pending_handlers(tasks, regulator):
            return
        backlog.update([*filter(regulator.closer.is_foreground, tasks)], _get_timer_delay(pools))
        if time.monotonic() > backlog.deadline:
            item_count = sum(map(count_pending_items, tasks))
            log_message(
                f"exit abandoned handlers that made no progress: {item_count} item(s) pending"
            )
            break
        if not _can_progress(pools, backlog.deadline):
            break
        time.sleep(POLL_SECONDS)
    backlog.has_stalled = True


def _get_timer_delay(pools: list[Pool]) -> float:
    return min([pool.get_seconds_to_next_timer() for pool in pools], default=0)


def _can_progress(pools: list[Pool], deadline: float) -> bool:
    """Polls twice, because a timer or an I/O task completes just before it wakes its waiter."""
    run_counts = [pool.get_counts()["run"] for pool in pools]
    for delay in (0, 4 * POLL_SECONDS):
        time.sleep(delay)
        if (
            time.monotonic() + _get_timer_delay(pools) < deadline
            or any(map(is_work_in_progress, list_tasks(pools)))
            or not all(map(_is_quiescent, pools))
        ):
            return True
    return run_counts != [pool.get_counts()["run"] for pool in pools]


def _cancel_all(pools: list[Pool], is_repeated: bool) -> None:
    for pool in pools:
        pool.cancel_new_tasks()  # in every pool first: tasks may wait across pools
    for pool in pools:
        cancel_tasks(pool)
        for task in list_registered_tasks(pool) if is_repeated else ():
            task.cancel()
        pool.pause_timers(False)


def _wait_for_cleanup(
    list_pools: ListPools, start_cleanup: Callable[[], bool], timeout: float
) -> bool:
    """Returns whether every task has ended. Pools stay open, since cleanup may need them."""
    start = time.monotonic()
    while True:
        pools = list_pools()
        run_counts = [pool.get_counts()["run"] for pool in pools]
        states = [(pool, *pool.get_quiescence()) for pool in pools]
        tasks = list_tasks(pools)
        busy_epochs = [(pool, epoch) for pool, is_quiescent, epoch in states if not is_quiescent]
        is_unchanged = run_counts == [pool.get_counts()["run"] for pool in pools]
        if not tasks and not busy_epochs and is_unchanged and not start_cleanup():
            return True
        elapsed = time.monotonic() - start
        if elapsed > timeout or (
            elapsed > CLEANUP_GRACE_SECONDS
            and not (any(map(is_cleaning_up, tasks)) and _can_progress(pools, start + timeout))
        ):
            return False
        if busy_epochs:
            Pool.wait_for_epoch_change(*busy_epochs[0])
        else:
            time.sleep(POLL_SECONDS)
