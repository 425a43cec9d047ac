"""`ServiceHost`, and the public types that refer to it and that it refers to."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from .. import (
    Dispatcher,
    DispatcherQueue,
    Task,
)
from .._core.base.threads import get_cpu_count
from .._support import arguments as _arguments
from ._admission import Admission
from ._calls import Call, Origin, running_call
from ._clients import Client, Session, create_client_class
from ._contract import (
    Concurrency,
    Instancing,
    Operation,
    Proceed,
    get_contract,
    validate_callables,
)
from ._endpoints import freeze_headers
from ._invoker import ErrorHandler, Invoker
from ._lifecycle import HostLifecycle
from ._throttle import Limits

type Behavior = Callable[[OperationContext, Proceed], Awaitable[Any]]

CALLS_PER_CPU = 16
SESSIONS_PER_CPU = 100
MAX_WAITING = 100_000


@dataclass(frozen=True)
class Description:
    name: str
    instancing: Instancing
    concurrency: Concurrency
    operations: Mapping[str, Operation]
    endpoints: tuple[Endpoint, ...]


def _validate_limit(value: int | None, name: str, default: int) -> int:
    return default if value is None else _arguments.validate_count(value, name, maximum=None)


class OperationContext:
    """The call in progress."""

    __slots__ = ("_call",)

    def __init__(self, call: Call) -> None:
        self._call = call

    @property
    def operation(self) -> Operation:
        return self._call.route.operation

    @property
    def args(self) -> tuple[Any, ...]:
        return self._call.args

    @property
    def kwargs(self) -> dict[str, Any]:
        if self._call.kwargs is None:
            self._call.kwargs = {}
        return self._call.kwargs

    @property
    def headers(self) -> Mapping[str, Any]:
        return self._call.origin.headers

    @property
    def session(self) -> Session | None:
        record = self._call.origin.session
        return None if record is None else record.get_handle()

    @property
    def message(self) -> Any:
        """The endpoint's message, such as that of a durable queue. None for a client's call."""
        return self._call.origin.message

    @property
    def instance(self) -> Any:
        return self._call.instance.value

    @property
    def host(self) -> ServiceHost:
        return self._call.route.host  # type: ignore[no-any-return]


def current_operation() -> OperationContext | None:
    """Returns the call that runs this code or that spawned this task, or else None."""
    call = running_call.get()
    return None if call is None else OperationContext(call)


@runtime_checkable
class Endpoint(Protocol):
    """A source of calls. The host calls `start` and `stop` alternately, never concurrently."""

    @property
    def address(self) -> str: ...

    def start(self, channel: Channel) -> None:
        """Begin delivering calls: the host is opening or reopening."""

    def stop(self) -> None:
        """Stop delivering. Must not wait for calls or threads: either may report a fault."""

    def close(self) -> None:
        """Release all resources. The host has closed, and every call has ended."""


@runtime_checkable
class Listenable(Protocol):
    """The argument of `host.listen`, such as a durable queue."""

    def endpoint(self, service: type) -> Endpoint: ...


class Channel:
    """The interface through which an endpoint calls its host."""

    def __init__(self, host: ServiceHost) -> None:
        self.host = host

    def call(
        self,
        name: str,
        args: Iterable[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        headers: Mapping[str, Any] | None = None,
        message: Any = None,
        behaviors: Iterable[Behavior] = (),
    ) -> Task[Any]:
        """Calls an operation under the host's throttles, or raises a ServiceError.

        The task ends as the operation does, even a one-way one. `behaviors` wrap all others,
        as a transaction must; a call that is cancelled while waiting skips them.
        """
        host = self.host
        operation = host._contract.operations.get(name)
        if operation is None:
            raise LookupError(f"{host.name} has no operation {name!r}")
        route = host._invoker.create_route(operation, validate_callables(behaviors, "behaviors"))
        origin = Origin(freeze_headers(headers), None, message)
        return host._admission.submit(route, origin, tuple(args), dict(kwargs or {}))


class ServiceHost(HostLifecycle):
    """Runs the calls to one `@service` class. `with` opens and closes it."""

    def __init__(
        self,
        cls: type,
        *,
        dispatcher: Dispatcher | DispatcherQueue | None = None,
        max_calls: int | None = None,
        max_instances: int | None = None,
        max_sessions: int | None = None,
        max_waiting: int | None = None,
        behaviors: Iterable[Behavior] = (),
        error_handlers: Iterable[ErrorHandler] = (),
        on_faulted: Callable[[ServiceHost, BaseException], object] | None = None,
        factory: Callable[[], object] | None = None,
    ) -> None:
        contract = get_contract(cls)
        if not isinstance(dispatcher, Dispatcher | DispatcherQueue | None):
            raise TypeError(f"dispatcher must be a Dispatcher, not {type(dispatcher).__name__}")
        _arguments.validate_optional_callables(on_faulted=on_faulted, factory=factory)
        cpu_count = get_cpu_count()
        calls = _validate_limit(max_calls, "max_calls", CALLS_PER_CPU * cpu_count)
        sessions = _validate_limit(max_sessions, "max_sessions", SESSIONS_PER_CPU * cpu_count)
        self._limits = Limits(
            calls,
            _validate_limit(max_instances, "max_instances", calls + sessions),
            sessions,
            _validate_limit(max_waiting, "max_waiting", MAX_WAITING),
        )
        invoker = Invoker(
            self,
            OperationContext,
            contract,
            factory or cls,
            validate_callables(behaviors, "behaviors"),
            validate_callables(error_handlers, "error_handlers"),
        )
        invoker.admission = Admission(contract, self._limits, invoker.dispose, self.fault)
        super().__init__(contract, invoker, dispatcher, on_faulted)
        routes = [
            invoker.create_route(operation, has_reply=not operation.one_way)
            for operation in contract.operations.values()
        ]
        self._client_class = create_client_class(self.name, self._admission, routes)

    @property
    def max_calls(self) -> int:
        return self._limits.calls

    @property
    def max_instances(self) -> int:
        return self._limits.instances

    @property
    def max_sessions(self) -> int:
        return self._limits.sessions

    @property
    def description(self) -> Description:
        contract = self._contract
        operations, endpoints = dict(contract.operations), tuple(self._endpoints)
        return Description(
            self.name, contract.instancing, contract.concurrency, operations, endpoints
        )

    def stats(self) -> dict[str, int]:
        """A snapshot: `calls` in progress, calls `waiting`, `instances` and `sessions`."""
        return self._admission.get_stats()

    def client(self, *, headers: Mapping[str, Any] | None = None) -> Client:
        """A client with no session. Any thread may use it, and it survives a reopening."""
        return self._client_class(Origin(freeze_headers(headers)))

    def session(self, *, headers: Mapping[str, Any] | None = None) -> Session:
        """Opens a session. Over `max_sessions`, its calls wait until another has ended."""
        session = Session(self._invoker, self._client_class, freeze_headers(headers))
        self._admission.open_session(session._record)
        return session

    def add_endpoint(self, endpoint: Endpoint) -> None:
        """Adds a source of calls, which starts now if the host is open."""
        if not isinstance(endpoint, Endpoint):
            raise TypeError(f"endpoint must have address, start, stop and close: got {endpoint!r}")
        self._add_endpoint(endpoint)

    def listen(self, queue: Listenable) -> None:
        """Serves the one-way operations from a durable queue, with a transaction for each call."""
        if not isinstance(queue, Listenable):
            raise TypeError(f"queue must be a DurableQueue, not {type(queue).__name__}")
        self.add_endpoint(queue.endpoint(self._contract.cls))

    def _create_channel(self) -> Channel:
        return Channel(self)

    def __repr__(self) -> str:
        return f"<ServiceHost of {self.name}, {self._state}>"
