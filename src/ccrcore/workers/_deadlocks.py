"""Deadlock detection for a worker that waits for a job that only blocked workers can run."""

from collections.abc import Callable, Collection
from datetime import timedelta
from typing import Any, Protocol

from .. import Task
from ._worker import WorkerState


class DeadlockDetector(Protocol):
    """The method of the scheduler that a `FollowUpTask` calls."""

    def wait_if_worker(self, task: FollowUpTask) -> None: ...


class FollowUpTask(Task[Any]):
    """The task of a job that a worker submitted."""

    __slots__ = ("excluded_mask", "parts", "scheduler")
    scheduler: DeadlockDetector
    excluded_mask: int  # the workers that cannot handle the job
    parts: tuple[Task[Any], ...]  # of a split job

    def wait(self, timeout: float | timedelta | None = None) -> bool:
        return self._block(Task.wait, timeout)

    def result(self, timeout: float | timedelta | None = None) -> Any:
        try:
            return self._block(Task.result, timeout)
        finally:
            del self  # the traceback of the task's own failure refers to this frame

    def exception(self, timeout: float | timedelta | None = None) -> BaseException | None:
        return self._block(Task.exception, timeout)

    def _block[T](self, wait: Callable[..., T], timeout: float | timedelta | None) -> T:
        try:
            if timeout is None and not self.done():
                self.scheduler.wait_if_worker(self)
            return wait(self, timeout)
        finally:
            del self


def is_deadlocked(waiter: WorkerState, states: Collection[WorkerState]) -> bool:
    """Whether `waiter` would stay blocked after every runnable worker has finished its job."""
    blocked = {state for state in states if state.awaited is not None}
    while waiter in blocked:
        runnable = [state for state in states if state not in blocked]
        running_tasks = {state.current_task for state in blocked}
        unblocked = {state for state in blocked if _can_end(state.awaited, runnable, running_tasks)}
        if not unblocked:
            return True
        blocked -= unblocked
    return False


def _can_end(
    task: Task[Any] | None, runnable: list[WorkerState], blocked_tasks: set[Task[Any] | None]
) -> bool:
    if not isinstance(task, FollowUpTask) or task.done():
        return True
    if task.parts:
        return all(_can_end(part, runnable, blocked_tasks) for part in task.parts)
    # A worker that is still in `setup` has no bit, and so is not excluded.
    has_worker = any(not state.bit & task.excluded_mask for state in runnable)
    return has_worker and task not in blocked_tasks
