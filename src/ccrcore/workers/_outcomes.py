"""Completing the tasks of jobs."""

import logging
from collections.abc import Iterable
from typing import Any

from .. import Cancelled, Task, TaskStatus
from .._core.task.hosting import create_pending_task, resolve_task
from .._support.recovery import repeat_after_signal

log = logging.getLogger("ccrcore.workers")


def fail_task(task: Task[Any], error: BaseException) -> None:
    if not resolve_task(task, None, error) and not isinstance(error, Cancelled):
        log.error("a cancelled job failed", exc_info=error)


def create_failed_task(error: Exception) -> Task[Any]:
    task: Task[Any] = create_pending_task(Task)
    resolve_task(task, None, error)
    return task


def cancel_tasks(tasks: Iterable[Task[Any]]) -> None:
    for task in tasks:
        task.cancel()


def collect_failures(message: str, tasks: Iterable[Task[Any]]) -> BaseException | None:
    """Returns the one failure of the ended `tasks`, an exception group, or None."""
    faulted = [task for task in tasks if task.status is TaskStatus.FAULTED]
    errors = [error for task in faulted if (error := task.exception()) is not None]
    if len(errors) > 1:
        return BaseExceptionGroup(message, errors)
    return errors[0] if errors else None


def raise_failures(message: str, tasks: Iterable[Task[Any]]) -> None:
    if (error := collect_failures(message, tasks)) is not None:
        try:
            raise error
        finally:
            del error, tasks  # its traceback refers to this frame


def combine_tasks(combined: Task[Any], parts: tuple[Task[Any], ...]) -> None:
    """Ends `combined` after all the parts, with the list of their results or with their failure."""
    unfinished = set(parts)
    report_tokens = [
        None
    ]  # popping is atomic, so one thread reports a failure after a cancellation

    @repeat_after_signal
    def on_part_done(part: Task[Any]) -> None:
        unfinished.discard(part)
        if unfinished:
            return
        error = collect_failures("several parts of a job failed", parts)
        if error is None and all(each.status is TaskStatus.COMPLETED for each in parts):
            resolve_task(combined, [each.result() for each in parts], None)
        elif error is None:
            combined.cancel()
        elif not resolve_task(combined, None, error) and combined.status is TaskStatus.CANCELLED:
            try:
                report_tokens.pop()
            except IndexError:
                return
            fail_task(combined, error)

    combined.add_done_callback(repeat_after_signal(lambda _: cancel_tasks(parts)))
    for part in parts:
        part.add_done_callback(on_part_done)
    if not parts:
        resolve_task(combined, [], None)
