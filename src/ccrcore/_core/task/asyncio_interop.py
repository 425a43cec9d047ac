"""Adapts a task to `asyncio.wait` and `asyncio.gather`, which assume an asyncio future.

Both call `exception()` on a future whose exception they then drop. That must not count as
retrieving a task's failure. This module does not import asyncio.
"""

import sys
from _collections_abc import Callable

TYPE_CHECKING = False
if TYPE_CHECKING:
    import asyncio
    from typing import Any

    from ..base.failures import Failure


class TaskOutcome:
    """What `asyncio.wait` reads from a task that has ended."""

    def __init__(self, is_cancelled: bool, error: BaseException | None) -> None:
        self._is_cancelled, self._error = is_cancelled, error

    def cancelled(self) -> bool:
        return self._is_cancelled

    def exception(self) -> BaseException | None:
        return self._error


class LoopCallback:
    """Runs a done callback of `asyncio.wait` on its loop, because it is not thread-safe."""

    def __init__(
        self,
        callback: Callable[[TaskOutcome], object],
        loop: asyncio.AbstractEventLoop,
        peek_error: Callable[[Any], BaseException | None],
    ) -> None:
        self._callback, self._loop, self._peek_error = callback, loop, peek_error

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._callback

    def __hash__(self) -> int:
        return hash(self._callback)

    def __call__(self, task: Any) -> None:
        outcome = TaskOutcome(task.cancelled(), self._peek_error(task))
        try:
            self._loop.call_soon_threadsafe(self._callback, outcome)
        except RuntimeError:
            if not self._loop.is_closed():
                raise


def retrieve_when_gathered(failure: Failure) -> bool:
    """Return True if the current asyncio task awaits a task for a `gather` that may drop `failure`.

    In that case, `failure` is marked as retrieved only if the `gather` raises it.
    """
    wrapper = sys.modules["asyncio.tasks"].current_task()
    if wrapper is None or getattr(wrapper.get_coro(), "__name__", None) != "_wrap_awaitable":
        return False
    for callback, _ in getattr(wrapper, "_callbacks", None) or ():
        if getattr(callback, "__qualname__", None) == "gather.<locals>._done_callback":
            cells = dict(zip(callback.__code__.co_freevars, callback.__closure__, strict=True))
            break
    else:
        return False
    if not {"outer", "return_exceptions"} <= cells.keys():
        return False
    if cells["return_exceptions"].cell_contents:
        return False

    def retrieve_if_raised(_: object) -> None:
        raised = getattr(cells["outer"].cell_contents, "_exception", None)
        if not wrapper.cancelled() and raised is wrapper.exception():
            failure.receive()

    wrapper.add_done_callback(retrieve_if_raised)  # runs after the callback of `gather`
    return True
