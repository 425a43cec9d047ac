"""Adapts other libraries' futures to tasks and ports."""

import contextlib
import threading
from concurrent.futures import Future
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import ref

from .._core.base.signal_safety import call_locked, call_to_completion, discard_key
from .._core.common.exceptions import Closed
from .._core.common.task_status import TaskStatus
from .._core.port.port import Port
from .._core.stdlib.future import NativeFuture
from .._core.task.promise import Promise
from .._core.task.task import Task, peek_task_error

if TYPE_CHECKING:
    import asyncio

type AnyFuture = Future[Any] | asyncio.Future[Any]
type JoinSource = Future[Any] | Task[Any]

# One task for each pending future. A callback cannot always be removed, so a future that loses
# many choices would otherwise accumulate callbacks.
_wrapper_tasks: dict[ref[AnyFuture], Task[Any]] = {}


def wrap_future(future: AnyFuture) -> Task[Any]:
    """Returns a task that completes with the outcome of `future`."""
    _check_not_inherited(future)
    task = _wrapper_tasks.get(ref(future))
    if task is not None:
        return task
    # An empty context has no causality or dispatcher scope: `future` reports its own failure.
    promise: Promise[Any] = Context().run(Promise)
    promise.task.add_done_callback(_mark_failure_retrieved)

    def copy_outcome(done: AnyFuture) -> None:
        _wrapper_tasks.pop(ref(done), None)
        if promise.task.done():
            return
        if done.cancelled():
            promise.task.cancel()
        elif (error := _peek_error(done)) is not None:
            promise.set_exception(error)
        else:
            promise.set_result(done.result())

    on_done = partial(call_to_completion, copy_outcome)
    if future.done():
        on_done(future)
        return promise.task
    if isinstance(future, Future):
        future.add_done_callback(on_done)
    else:
        future.get_loop().call_soon_threadsafe(future.add_done_callback, on_done)
    # Cached after the callback is added, so that a signal cannot leave a task that never completes.
    _wrapper_tasks[ref(future, partial(discard_key, _wrapper_tasks))] = promise.task
    if future.done():
        _wrapper_tasks.pop(ref(future), None)
    return promise.task


class _ResultPorts:
    """The ports that wait for one future. One callback serves any number of them."""

    def __init__(self) -> None:
        self.has_callback = False
        self._lock = threading.RLock()  # guards `_ports`, and posting to them
        self._ports: dict[ref[Port[Any]], None] = {}

    def add_port(self, port: Port[Any]) -> None:
        reference = ref(port, partial(discard_key, self._ports))
        call_locked(self._lock, self._ports.__setitem__, reference, None)

    def deliver_result(self, done: JoinSource) -> None:
        """Idempotent: each port has a capacity of 1, and is closed before it is removed."""
        call_locked(self._lock, self._post_and_close, done)

    def _post_and_close(self, done: JoinSource) -> None:
        for reference in self._ports.copy():
            if (port := reference()) is None:
                continue
            if not done.cancelled() and _peek_error(done) is None:
                with contextlib.suppress(Closed):
                    port.try_post(done.result())
            port.close()
            self._ports.pop(reference, None)


_result_ports: dict[ref[JoinSource], _ResultPorts] = {}


def create_result_port(future: JoinSource) -> Port[Any]:
    """Returns a port for a join. It receives the result of `future`, if any, and then closes."""
    _check_not_inherited(future)
    reference = ref(future, partial(discard_key, _result_ports))
    result_ports = _result_ports.setdefault(reference, _ResultPorts())
    port: Port[Any] = Port(1)
    result_ports.add_port(port)
    if not result_ports.has_callback:
        future.add_done_callback(partial(call_to_completion, result_ports.deliver_result))
        result_ports.has_callback = True
    elif future.done():
        result_ports.deliver_result(future)
    return port


def _check_not_inherited(future: object) -> None:
    if isinstance(future, NativeFuture):
        future._check_not_inherited()


def _peek_error(future: AnyFuture | Task[Any]) -> BaseException | None:
    if isinstance(future, Task):
        return peek_task_error(future)
    # `exception()` would stop an asyncio future that lost a choice from logging its failure.
    return future.exception() if isinstance(future, Future) else future._exception


def _mark_failure_retrieved(task: Task[Any]) -> None:
    if task.status is TaskStatus.FAULTED:
        task.exception()
