"""Calling a service from the same process."""

import itertools
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Any

from .. import Deadlock, Port, Promise, Task, spawn, when_closed
from .._support.locks import RLock
from .._support.recovery import recover_from_signal, repeat_after_signal
from ..dispatcher._threadless import get_dispatcher_of
from ._actions import wait_until_closed
from ._admission import Admission
from ._calls import Origin, Route, SessionRecord, get_blocked_calls
from ._invoker import Invoker
from ._states import State

_session_ids = itertools.count(1)
_session_ids_lock = RLock()  # guards `_session_ids`


class Client:
    """Has a method for each operation, which returns a Task, and no other public name."""

    __slots__ = ("_origin",)

    def __init__(self, origin: Origin) -> None:
        self._origin = origin

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Task[Any]]: ...


def create_client_class(name: str, admission: Admission, routes: Iterable[Route]) -> type[Client]:
    methods = {route.operation.name: _create_method(route, admission) for route in routes}
    return type(f"{name}Client", (Client,), {"__slots__": (), **methods})


def _create_method(route: Route, admission: Admission) -> Callable[..., Task[Any]]:
    submit = admission.submit
    accepted: Promise[None] = Promise()
    accepted.set_result(None)

    def call_two_way(self: Client, /, *args: Any, **kwargs: Any) -> Task[Any]:
        return submit(route, self._origin, args, kwargs or None)

    def call_one_way(self: Client, /, *args: Any, **kwargs: Any) -> Task[Any]:
        submit(route, self._origin, args, kwargs or None)
        return accepted.task

    method = call_one_way if route.operation.one_way else call_two_way
    method.__name__ = method.__qualname__ = route.operation.name
    method.__doc__ = route.operation.function.__doc__
    return method


def _close_dropped_session(
    admission: Admission, get_record: Callable[[], SessionRecord | None], _: object
) -> None:
    """Closes the session on a worker: the garbage collector may run under any lock."""
    if (record := get_record()) is None:
        return
    dispatcher = get_dispatcher_of(admission.queue)
    with suppress(RuntimeError):  # the dispatcher is closed, so closing the host ends it
        Context().run(lambda: dispatcher.spawn(admission.close_session, record))


class Session:
    """A series of calls from one client. `with` and `async with` return that client.

    It is closed when it has been garbage-collected, along with its clients and calls.
    """

    __slots__ = ("__weakref__", "_client_class", "_headers", "_invoker", "_record", "id")

    def __init__(
        self, invoker: Invoker, client_class: type[Client], headers: Mapping[str, Any]
    ) -> None:
        with _session_ids_lock:
            self.id = next(_session_ids)
        self._invoker = invoker
        self._client_class = client_class
        self._headers = headers
        self._record = SessionRecord(self.id, weakref.ref(self))
        self._record.drop_guard = weakref.ref(
            self, partial(_close_dropped_session, invoker.admission, weakref.ref(self._record))
        )

    @property
    def client(self) -> Client:
        return self._client_class(Origin(self._headers, self))

    @property
    def state(self) -> State:
        """`opening` while it waits for a slot under `max_sessions`."""
        return self._invoker.admission.get_session_state(self._record)

    def close(self) -> None:
        """Refuses new calls, and waits for the accepted ones and for the instance's `close()`."""
        if (ended := self._begin_closing()) is not None:
            wait_until_closed(ended, self._invoker.admission.queue)

    def _begin_closing(self) -> Port[None] | None:
        """Returns a port that closes when the session ends, or None if it needs the caller."""
        if any(call.origin.session is self._record for call in get_blocked_calls()):
            raise Deadlock(
                "an operation cannot wait for its own session to close; spawn the close()"
            )
        admission = self._invoker.admission
        if admission.is_locked_in_current_thread():
            spawn(admission.close_session, self._record, long_running=True)
            return None
        can_wait = not self._may_wait_for_caller()
        admission.close_session(self._record)
        return admission.get_session_end_port(self._record) if can_wait else None

    def _may_wait_for_caller(self) -> bool:
        admission, invoker = self._invoker.admission, self._invoker
        if admission.is_busy_in_current_thread():
            return not (
                invoker.is_closing_in_current_thread()
                and admission.can_close_independently(self._record)
            )
        disposing = invoker.get_disposing_instance()
        return disposing is not None and disposing.session is self._record

    @repeat_after_signal
    def abort(self) -> None:
        """Refuses new calls and cancels the accepted ones, without waiting."""
        admission = self._invoker.admission
        if admission.is_locked_in_current_thread():
            spawn(self.abort, long_running=True)
            return
        admission.close_session(self._record)
        admission.cancel_calls(self._record)

    def _abort_after_signal(self, *_: object) -> None:
        self.abort()

    @recover_from_signal(_abort_after_signal)
    def __enter__(self) -> Client:
        return self.client

    @recover_from_signal(_abort_after_signal)
    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is not None:
            self.abort()
        self.close()

    async def __aenter__(self) -> Client:
        return self.client

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is not None:
            self.abort()
        if (ended := self._begin_closing()) is not None:
            await when_closed(ended)

    def __repr__(self) -> str:
        return f"<Session {self.id}>"
