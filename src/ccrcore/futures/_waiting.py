"""Future, and `wait` and `as_completed` for any mix of drop-in and standard futures."""

import concurrent.futures as standard
import threading
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ALL_COMPLETED, FIRST_COMPLETED, FIRST_EXCEPTION
from concurrent.futures._base import (
    _STATE_TO_DESCRIPTION_MAP,
    CANCELLED_AND_NOTIFIED,
    FINISHED,
    DoneAndNotDoneFutures,
)
from contextvars import Context
from typing import Any

from .._core.base.signal_safety import call_locked, call_to_completion
from .._core.stdlib.completions import CompletionQueue
from .._core.stdlib.executor import NativePool
from .._core.stdlib.future import NativeFuture
from .._core.stdlib.future_awaiter import create_future_awaiter
from .._core.stdlib.methods import define_method
from ..errors import Deadlock

AnyFuture = standard.Future[Any]


class InstalledFuture[T](NativeFuture, standard.Future[T]):
    """The future of the pool that `install()` exports. Like the standard one, not awaitable."""

    def __repr__(self) -> str:
        """The standard format. Avoids `_condition`, which a signal could leave locked."""
        state = self._state
        description = _STATE_TO_DESCRIPTION_MAP[state]
        if state == FINISHED and self._exception:
            description += f" raised {type(self._exception).__name__}"
        elif state == FINISHED:
            description += f" returned {type(self._result).__name__}"
        return f"<{type(self).__name__} at {id(self):#x} state={description}>"

    def _wait_as_worker(self) -> None:
        waiter = FutureWaiter([self])
        del self  # the traceback of a call that runs inline refers to this frame
        try:
            waiter.register_futures()
            while waiter.pending:
                waiter.wait_until(None)
                waiter.drain_completed()
        finally:
            waiter.close()


for _name in (
    "__repr__",
    "_invoke_callbacks",
    "add_done_callback",
    "cancel",
    "cancelled",
    "done",
    "exception",
    "result",
    "running",
    "set_exception",
    "set_result",
    "set_running_or_notify_cancel",
):
    define_method(InstalledFuture, _name, standard.Future)
InstalledFuture.__name__ = "Future"


class Future[T](InstalledFuture[T]):
    """The outcome of a call that may not have run yet."""

    __module__ = "ccrcore.futures"

    def __await__(self) -> Generator[Any, None, T]:
        """Waits as for a `Task`: cancelling the wait does not cancel the call."""
        return create_future_awaiter(self)


# Other subclasses may override methods that the native paths would bypass.
NATIVE_FUTURE_CLASSES = (InstalledFuture, Future)


class WorkerLocals(threading.local):
    """Thread-local state that each pool thread sets when it starts."""

    resolver: DeadlockResolver | None = None
    context: Context  # the context in which the thread runs calls


worker_locals = WorkerLocals()


class FutureWaiter(CompletionQueue):
    """Waits for a set of futures, and returns them in completion order."""

    def __init__(self, futures: Iterable[AnyFuture]) -> None:
        self.pending: set[AnyFuture] = set()
        self.resolver = worker_locals.resolver
        # On a pool thread: the pending futures that the pool does not own, and those it owns.
        self.foreign_futures: set[AnyFuture] = set()
        self.maybe_queued: deque[AnyFuture] = deque()
        self._unregistered = dict.fromkeys(futures)

    def register_futures(self) -> None:
        """Registers with every future. The caller must call `close`, even if this raises."""
        for future in self._unregistered:
            self._register_future(future)
        self._unregistered.clear()

    def _register_future(self, future: AnyFuture) -> None:
        self.pending.add(future)
        if type(future) is Future or type(future) is InstalledFuture:
            is_registered = future._add_completion_queue(self)
        else:
            is_registered = call_locked(future._condition, self._add_waiter, future)
        if not is_registered:
            self.completed.append(future)
        elif self.resolver is None:
            pass
        elif self.resolver.pool.owns_future(future):
            self.maybe_queued.append(future)
        else:
            self.foreign_futures.add(future)

    def _add_waiter(self, future: Any) -> bool:
        if future._state in (CANCELLED_AND_NOTIFIED, FINISHED):
            return False
        future._waiters.append(self)
        return True

    def _remove_waiter(self, future: Any) -> None:
        if self in future._waiters:
            future._waiters.remove(self)

    def _unregister_future(self, future: Any) -> None:
        if type(future) is Future or type(future) is InstalledFuture:
            future._remove_completion_queue(self)
        else:
            call_locked(future._condition, self._remove_waiter, future)

    def close(self) -> None:
        """Idempotent. Drops every future, since a failed call's traceback may refer to `self`."""
        for future in self.pending:
            self._unregister_future(future)
        self.pending.clear()
        self.completed.clear()
        self.maybe_queued.clear()

    def pop_completed(self) -> AnyFuture:
        """Removes and returns the future that completed first."""
        future = self.completed.popleft()
        if type(future) not in NATIVE_FUTURE_CLASSES:
            self._unregister_future(future)
        self.pending.discard(future)
        self.foreign_futures.discard(future)
        if self.maybe_queued and self.maybe_queued[0] is future:
            self.maybe_queued.popleft()
        return future

    def drain_completed(self) -> list[AnyFuture]:
        return [self.pop_completed() for _ in range(len(self.completed))]

    def wait_until(self, deadline: float | None) -> bool:
        """Returns True once `required_count` futures are in `completed`, or False at `deadline`."""
        while len(self.completed) < self.required_count:
            if deadline is not None:
                timeout = deadline - time.monotonic()
                if not (timeout > 0 and self.wait_for_wakeup(timeout)):
                    return len(self.completed) >= self.required_count
            # An `as_completed` generator that started on a pool thread may resume on another.
            elif (
                self.resolver is None
                or self.foreign_futures
                or self.resolver is not worker_locals.resolver
            ):
                self.wakeup_port.take()
            else:
                self.resolver.block_worker(self)
        return True

    def pop_queued(self) -> AnyFuture | None:
        while self.maybe_queued:
            future = self.maybe_queued.popleft()
            if not future.running() and not future.done():
                return future
        return None


class DeadlockResolver:
    """Tracks the threads of a pool that wait, with no timeout, only for that pool's futures.

    When every thread does, none can progress, so one runs a queued call that it awaits inline.
    Doing so earlier would change working programs: an inline call shares its waiter's thread-locals
    and reentrant locks.

    A thread that would wait only for calls that cannot finish before its own raises Deadlock.
    """

    def __init__(self, pool: NativePool) -> None:
        self.pool = pool
        self._lock = threading.RLock()  # guards the fields below; reentrant for finalizers
        self._blocked: dict[FutureWaiter, None] = {}
        self._by_worker_id: dict[int, FutureWaiter] = {}
        self._inline_calls: dict[FutureWaiter, AnyFuture] = {}
        self._nested_call_count = 0

    def block_worker(self, waiter: FutureWaiter) -> None:
        worker_id = self.pool.get_current_worker_id()
        try:
            with self._lock:
                self._blocked[waiter] = None
                if worker_id:  # 0 inside an initializer
                    self._by_worker_id[worker_id] = waiter
                if self._is_deadlocked(waiter):
                    raise Deadlock(
                        "this call waits for its own future, or for calls that are waiting for it"
                    )
                self._schedule_inline_call()
            waiter.wakeup_port.take()
        finally:
            with self._lock:
                self._blocked.pop(waiter, None)
                self._by_worker_id.pop(worker_id, None)
                future = self._inline_calls.pop(waiter, None)
                self._nested_call_count += future is not None
        if future is not None:
            try:
                worker_locals.context.copy().run(self.pool.run_inline, future)
            finally:
                del future  # the traceback of a failed call refers to this frame
                with self._lock:
                    self._nested_call_count -= 1

    def _is_deadlocked(self, root: FutureWaiter) -> bool:
        """Returns True if every call that `root` awaits, transitively, is on a blocked thread."""
        max_running_count = self.pool.thread_count + self._nested_call_count
        visited, unvisited = {root}, [root]
        while unvisited:
            pending = unvisited.pop().pending
            if len(pending) > max_running_count:
                return False
            for future in pending:
                waiter = self._by_worker_id.get(self.pool.get_running_worker_id(future))
                if waiter is None:
                    return False
                if waiter not in visited:
                    visited.add(waiter)
                    unvisited.append(waiter)
        return True

    def _schedule_inline_call(self) -> None:
        blocked = list(self._blocked)
        if len(blocked) < self.pool.thread_count or any(waiter.completed for waiter in blocked):
            return
        for waiter in reversed(blocked):
            if (future := waiter.pop_queued()) is not None:
                del self._blocked[waiter]
                self._inline_calls[waiter] = future
                waiter.wakeup_port.try_post(None)
                return


def compute_deadline(timeout: float | None) -> float | None:
    return None if timeout is None else time.monotonic() + timeout


def has_failed(future: AnyFuture) -> bool:
    return not future.cancelled() and future.exception() is not None


def wait[T](
    fs: Iterable[standard.Future[T]], timeout: float | None = None, return_when: str = ALL_COMPLETED
) -> DoneAndNotDoneFutures[T]:
    """Waits until `return_when` holds or `timeout` passes. Returns the sets (done, not_done)."""
    waiter = FutureWaiter(fs)
    del fs  # the traceback of a call that runs inline refers to this frame
    try:
        waiter.register_futures()
        return _wait_for_condition(waiter, compute_deadline(timeout), return_when)
    finally:
        call_to_completion(waiter.close)


def _wait_for_condition(
    waiter: FutureWaiter, deadline: float | None, return_when: str
) -> DoneAndNotDoneFutures[Any]:
    done = set(completed := waiter.drain_completed())
    if waiter.pending and return_when not in (ALL_COMPLETED, FIRST_COMPLETED, FIRST_EXCEPTION):
        raise ValueError(f"Invalid return condition: {return_when!r}")
    if return_when == ALL_COMPLETED and waiter.resolver is None:
        waiter.required_count = len(waiter.pending)
    is_before_deadline = True
    while waiter.pending and is_before_deadline:
        if return_when == FIRST_COMPLETED and completed:
            break
        if return_when == FIRST_EXCEPTION and any(map(has_failed, completed)):
            break
        is_before_deadline = waiter.wait_until(deadline)
        done.update(completed := waiter.drain_completed())
    try:
        return DoneAndNotDoneFutures(done, waiter.pending.copy())
    finally:
        del done, completed  # see `del fs` in `wait`


def as_completed[T](
    fs: Iterable[standard.Future[T]], timeout: float | None = None
) -> Iterator[standard.Future[T]]:
    """Yields each future once, as it completes. `timeout` counts from the first `next`.

    Raises TimeoutError if futures are still pending when `timeout` expires.
    """
    deadline = compute_deadline(timeout)
    waiter = FutureWaiter(fs)
    del fs  # `fs` would keep the yielded futures alive
    try:
        waiter.register_futures()
        total_count = len(waiter.pending)
        while waiter.pending:
            if not waiter.completed and not waiter.wait_until(deadline):
                raise TimeoutError(f"{len(waiter.pending)} (of {total_count}) futures unfinished")
            yield waiter.pop_completed()
    finally:
        call_to_completion(waiter.close)
