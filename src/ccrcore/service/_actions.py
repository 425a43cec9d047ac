"""Actions that are deferred until the admission lock is released, and a wait for their effect."""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from .. import Closed, Dispatcher, DispatcherQueue, Port, Task
from ..dispatcher._threadless import check_may_block

type DeferredActions = list[Callable[[], object]]


def run_actions(actions: DeferredActions) -> None:
    """Runs every action, even after a SystemExit from `close()`, and raises the first error."""
    failure = None
    for action in actions:
        try:
            action()
        except BaseException as error:
            if failure is None:
                failure = error
            else:
                logging.getLogger("ccrcore.service").exception("closing an instance failed")
    if failure is not None:
        try:
            raise failure
        finally:
            del failure  # its traceback refers to this frame


def cancel_tasks(tasks: Iterable[Task[Any]]) -> None:
    for task in tasks:
        task.cancel()


def wait_until_closed(
    port: Port[None],
    queue: Dispatcher | DispatcherQueue | None = None,
    timeout: float | timedelta | None = None,
) -> None:
    """Raises Deadlock on the thread that runs `queue`, whose work closes `port`.

    Creates no arbiter, which would warn if a signal interrupted it before the wait.
    """
    if queue is not None and timeout is None and not port.closed:
        check_may_block(queue, "`async with`, or close it on another thread")
    with suppress(Closed):
        port.take(timeout)
