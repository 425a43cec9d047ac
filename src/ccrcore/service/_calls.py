"""The records of a call, an instance and a session.

The host's admission lock guards the fields for wait queues, permits and instance locks.
"""

import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

from .. import Port, Task, current_task
from ._contract import Operation
from ._errors import SessionFaulted

# A FIFO queue from which a cancelled call can be removed in constant time.
type WaitQueue = OrderedDict[Call, None]

running_call: ContextVar[Call | None] = ContextVar("ccrcore.service.call", default=None)


class CallAdmission(Protocol):
    """The members of `Admission` that a call uses while it waits for another call."""

    is_reentrant: bool

    def release_instance(self, call: Call) -> None: ...
    def reacquire_instance(self, call: Call) -> Port[None]: ...
    def get_blocking_calls(self, call: Call) -> list[list[Call]]: ...


class SessionHandle(Protocol):
    """A `Session`, as its calls refer to it."""

    _record: SessionRecord


@dataclass(slots=True, eq=False, repr=False)
class Route:
    """The state shared by all calls of one operation on one host."""

    host: Any  # the `ServiceHost`, which only `OperationContext` reads
    admission: CallAdmission
    context_type: Callable[[Call], object]  # `OperationContext`
    operation: Operation
    run: Callable[[Call], Any]


class Origin:
    """The state shared by all calls of one client."""

    __slots__ = ("_session_handle", "headers", "message", "session")

    def __init__(
        self, headers: Mapping[str, Any], session: SessionHandle | None = None, message: Any = None
    ) -> None:
        self.headers = headers
        self._session_handle = session  # a session stays open while it has a client or a call
        self.session = None if session is None else session._record
        self.message = message


class EndedOrigin(Origin):
    """The origin of an ended call of a faulted session. It is weak, to avoid a reference cycle."""

    __slots__ = ("_session_reference",)

    def __init__(self, origin: Origin) -> None:
        self.headers, self.message = origin.headers, origin.message
        self._session_reference = weakref.ref(origin.session)

    @property
    def session(self) -> SessionRecord | None:  # type: ignore[override]
        return self._session_reference()


@dataclass(slots=True, eq=False)
class Instance:
    """The record of one service object. `value` is None until the object is constructed."""

    value: Any = None
    call_count: int = 0  # accepted, and not yet ended
    has_permit: bool = False  # it counts towards max_instances
    close_when_idle: bool = False  # it is disposed of after its last call
    holder: Call | None = None  # holds the instance lock, unless concurrency is "multiple"
    lock_waiters: WaitQueue | None = None  # calls that wait for the instance lock
    reacquirers: WaitQueue | None = None  # reentrant calls; they precede `lock_waiters`
    permit_waiters: WaitQueue | None = None  # calls that wait for `has_permit`
    construction_lock: Port[None] | None = None  # guards creating `value` if calls overlap
    session: SessionRecord | None = None
    disposer_id: int | None = None  # the thread that has begun to dispose of it
    close_task: Task[None] | None = None  # runs its async `close()`
    is_closed: bool = False  # its plain `close()` has been called


@dataclass(slots=True, weakref_slot=True, eq=False, repr=False)
class SessionRecord:
    """The admission's state for a `Session`, to which it refers only weakly."""

    id: int
    get_handle: Callable[[], Any]  # a weak reference to the `Session`
    drop_guard: object = None  # until it closes: a weak reference whose callback closes it
    calls: dict[Task[Any], None] = field(default_factory=dict)
    admission_waiters: WaitQueue | None = None  # calls that wait for the session to be admitted
    instance: Instance | None = None
    is_closing: bool = False
    fault: BaseException | None = None
    ended: Port[None] | None = None


@dataclass(slots=True, eq=False, repr=False)
class Call:
    route: Route
    origin: Origin
    args: tuple[Any, ...]
    kwargs: dict[str, Any] | None  # None avoids allocating an empty dict
    caller: Call | None  # the operation that made this call
    instance: Instance = field(init=False)
    task: Task[Any] | None = None  # None once the call has ended
    wait_queue: WaitQueue | None = None  # the queue that contains it
    is_started: bool = False
    is_exempt: bool = False  # from max_calls: a callback into a reentrant instance
    cancel_scheduled: bool = False  # about to be cancelled
    awaited: Call | None = None  # the call that it is waiting for
    method_task: Task[Any] | None = None  # the task that runs the method; a behavior may spawn it
    reacquired: Port[None] | None = None  # closed once it holds the instance lock again

    def iterate_chain(self) -> Iterator[Call]:
        """Yields this call and its callers, up to the first that has ended."""
        call: Call | None = self
        while call is not None and call.task is not None:
            yield call
            call = call.caller


def create_session_fault_error(session: SessionRecord) -> SessionFaulted:
    error = SessionFaulted(f"session {session.id} was faulted by {type(session.fault).__name__}")
    error.__cause__ = session.fault
    return error


def get_current_call() -> Call | None:
    """Returns the call that the current task runs, or None in a task that the call spawned."""
    call, task = running_call.get(), current_task()
    return call if call and task and (task is call.task or task is call.method_task) else None


def get_blocked_calls() -> Iterator[Call]:
    """Yields the calls that cannot end while the current task waits."""
    current_call = get_current_call()
    for call in current_call.iterate_chain() if current_call else ():
        yield call
        if call.route.operation.one_way:
            return
