"""An operation that waits for a call that it made: reentrancy and deadlock detection."""

from collections.abc import Awaitable, Callable, Generator
from datetime import timedelta
from functools import partial
from typing import Any

from .. import Cancelled, Deadlock, Port, Task, when_closed
from .._support.locks import RLock
from ..dispatcher._shutdown import is_asyncio_cancellation
from ._actions import wait_until_closed
from ._calls import Call, get_current_call

# Guards every `Call.awaited`, so that the wait that completes a cycle sees the whole cycle. An
# admission's lock may be taken under it, never in the reverse order.
_waits_lock = RLock()


class OutgoingTask(Task[Any]):
    """The task of a call that was made inside an operation."""

    __slots__ = ("call",)
    call: Call

    def __await__(self) -> Generator[Any, None, Any]:
        waiter = None if self.done() else get_current_call()
        try:
            if waiter is not None:
                self._begin_wait(waiter, is_unbounded=True)
            return (yield from super().__await__())
        except GeneratorExit:
            waiter = None
            raise
        finally:
            del self  # the traceback of the task's own failure refers to this frame
            if waiter is not None and (reacquired := _end_wait(waiter)) is not None:
                # Even `finally` blocks must not use the instance without its lock.
                yield from wait_shielded(
                    partial(when_closed, reacquired), lambda: reacquired.closed
                ).__await__()

    def wait(self, timeout: float | timedelta | None = None) -> bool:
        return self._block_on(super().wait, timeout)

    def result(self, timeout: float | timedelta | None = None) -> Any:
        try:
            return self._block_on(super().result, timeout)
        finally:
            del self  # as in `__await__`

    def exception(self, timeout: float | timedelta | None = None) -> BaseException | None:
        return self._block_on(super().exception, timeout)

    def _block_on[T](self, wait: Callable[[Any], T], timeout: float | timedelta | None) -> T:
        waiter = None if self.done() else get_current_call()
        try:
            if waiter is not None:
                self._begin_wait(waiter, is_unbounded=timeout is None)
            return wait(timeout)
        finally:
            del self, wait  # as in `__await__`
            if waiter is not None and (reacquired := _end_wait(waiter)) is not None:
                _block_for_instance(reacquired)

    def _begin_wait(self, waiter: Call, is_unbounded: bool) -> None:
        admission = waiter.route.admission
        if admission.is_reentrant:
            admission.release_instance(waiter)
        if not is_unbounded:
            return
        with _waits_lock:
            waiter.awaited = self.call
            if not _is_deadlocked(waiter):
                return
            waiter.awaited = None
        self.cancel()
        raise Deadlock(
            f"{waiter.route.operation.name} waits for {self.call.route.operation.name}, which "
            "needs an instance or a slot that only waiting calls hold; "
            "use concurrency='reentrant', or raise max_calls or max_instances"
        )


def _is_deadlocked(start: Call) -> bool:
    """Whether `start` would stay blocked after every runnable call has ended."""
    blocked: dict[Call, list[list[Call]]] = {}
    unexplored = [start]
    while unexplored:
        call = unexplored.pop()
        if call not in blocked:
            blocked[call] = _get_blocking_calls(call)
            unexplored += [other for group in blocked[call] for other in group]
    # Each group is satisfied once, by the first of its calls that becomes runnable.
    dependents: dict[Call, list[tuple[Call, int]]] = {call: [] for call in blocked}
    for call, groups in blocked.items():
        for index, group in enumerate(groups):
            for other in group:
                dependents[other].append((call, index))
    unsatisfied = {call: set(range(len(groups))) for call, groups in blocked.items()}
    runnable = [call for call, groups in blocked.items() if not groups]
    while runnable:
        for call, index in dependents[runnable.pop()]:
            if index in unsatisfied[call]:
                unsatisfied[call].remove(index)
                if not unsatisfied[call]:
                    runnable.append(call)
    return bool(unsatisfied[start])


def _get_blocking_calls(call: Call) -> list[list[Call]]:
    task = call.task
    if task is None or task.done():
        return []
    if call.awaited is not None:
        return [[call.awaited]]
    return [] if call.is_started else call.route.admission.get_blocking_calls(call)


def _end_wait(waiter: Call) -> Port[None] | None:
    with _waits_lock:
        waiter.awaited = None
    admission = waiter.route.admission
    return admission.reacquire_instance(waiter) if admission.is_reentrant else None


async def wait_shielded(
    create_wait: Callable[[], Awaitable[object]], is_done: Callable[[], bool]
) -> None:
    """Waits until `is_done()`, and defers a cancellation, also asyncio's, until then."""
    cancellations: list[BaseException] = []
    while not is_done():
        try:
            await create_wait()
        except BaseException as error:
            if not (isinstance(error, Cancelled) or is_asyncio_cancellation(error)):
                raise
            if not cancellations or isinstance(error, Cancelled):  # a scope cannot absorb this one
                cancellations[:] = [error]
    if cancellations:
        raise cancellations.pop()


def _block_for_instance(reacquired: Port[None]) -> None:
    is_cancelled = False
    while not reacquired.closed:
        try:
            wait_until_closed(reacquired)
        except Cancelled:
            is_cancelled = True
    if is_cancelled:
        raise Cancelled
