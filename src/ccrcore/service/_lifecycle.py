"""A host's state machine: opening, faulting, closing and reopening, with its endpoints."""

import threading
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any, Self

from .. import Deadlock, Dispatcher, DispatcherQueue, spawn
from .._support.locks import RLock
from .._support.recovery import recover_from_signal, repeat_after_signal
from ..dispatcher._threadless import get_dispatcher_of, get_threaded_queue, start_blocking_call
from ._actions import wait_until_closed
from ._calls import get_blocked_calls
from ._contract import Contract
from ._endpoints import AnyEndpoint, InProcessEndpoint
from ._errors import HostFaulted, ServiceClosed
from ._invoker import Invoker, log
from ._states import State


class HostLifecycle:
    """The base of `ServiceHost`."""

    def __init__(
        self,
        contract: Contract,
        invoker: Invoker,
        dispatcher: Dispatcher | DispatcherQueue | None,
        on_faulted: Callable[[Any, BaseException], object] | None,
    ) -> None:
        self.name = contract.cls.__name__
        self._contract = contract
        self._invoker = invoker
        self._admission = invoker.admission
        self._dispatcher = dispatcher
        self._on_faulted = on_faulted
        # Held while endpoints close, which may wait for threads that need `_lock`. Taken first.
        self._closing_lock = RLock()
        # Guards the fields below, and serializes endpoint starts and stops. Nothing waits for
        # a call under it. It is reentrant, since an endpoint may fault the host as it starts.
        self._lock = RLock()
        self._endpoints: list[AnyEndpoint] = [InProcessEndpoint(self.name)]
        self._started_endpoints: list[AnyEndpoint] = []
        self._unclosed_endpoints: list[AnyEndpoint] = []
        self._is_active = False  # from opening until closing has finished, even while faulted
        self._close_count = 0  # completed closes
        # The threads that are in `on_faulted`, and whether another has closed the host since.
        self._closed_during_fault: dict[int, bool] = {}
        self._set_state(State.CREATED)

    @property
    def state(self) -> State:
        return self._state

    def open(self) -> None:
        """Constructs the instance of a singleton, and starts the endpoints."""
        self._open_from_states(State.CREATED)

    def reopen(self) -> None:
        """Opens a faulted or closed host again. Does nothing if the host is open."""
        with self._lock:
            self._check_not_closed_during_fault()
            is_aborted = self._state is State.CLOSED and self._is_active
            generation = self._admission.generation
        if is_aborted:
            self._check_can_wait()
            if self._closing_waits_for_caller():
                raise Deadlock("reopen() would wait for its own caller; call it in a spawned task")
            self._finish_closing(generation)
        self._open_from_states(State.CREATED, State.FAULTED, State.CLOSED, State.OPENED)

    def _check_not_closed_during_fault(self) -> None:
        if self._closed_during_fault.get(threading.get_ident()):
            raise ServiceClosed(f"the host of {self.name} was closed while on_faulted was running")

    def _open_from_states(self, *allowed_states: State) -> None:
        with self._lock:
            self._check_not_closed_during_fault()
            if self._state not in allowed_states or (
                self._state is State.CLOSED and self._is_active
            ):
                raise RuntimeError(f"the host of {self.name} cannot open: it is {self._state}")
            if self._state is State.OPENED:
                return
            self._set_state(State.OPENING)
            try:
                self._start_host()
                if self._state is State.OPENING:
                    self._set_state(State.OPENED)
            except BaseException as error:
                self._set_state(State.FAULTED, error)
                self._stop_endpoints()
                raise

    def _start_host(self) -> None:
        self._admission.queue = self._dispatcher or get_dispatcher_of(get_threaded_queue())
        if not self._is_active:
            is_singleton = self._contract.instancing == "single"
            self._begin_generation(
                self._invoker.create_instance() if is_singleton else None,
                self._admission.generation,
            )
        self._admission.create_refusal = None  # an endpoint may deliver as soon as it starts
        for endpoint in self._endpoints:
            if self._state is State.OPENING:
                self._start_endpoint(endpoint)

    @repeat_after_signal
    def _begin_generation(self, singleton: object, previous_generation: int) -> None:
        if self._admission.generation == previous_generation:
            self._admission.begin_generation(singleton)
        self._is_active = True

    def fault(self, error: BaseException) -> None:
        """Refuses new calls, stops the endpoints and calls `on_faulted`. Accepted calls finish.

        Unless the host is open, it only logs `error`.
        """
        if not isinstance(error, BaseException):
            raise TypeError(f"error must be an exception, not {type(error).__name__}")
        if self._admission.is_locked_in_current_thread():
            spawn(self.fault, error, long_running=True)
            return
        thread_id = threading.get_ident()
        is_in_on_faulted = thread_id in self._closed_during_fault
        try:
            if not self._enter_faulted_state(error):
                log.warning(
                    "fault in the host of %s, which is %s", self.name, self._state, exc_info=error
                )
            elif self._on_faulted is None:
                log.error("the host of %s has faulted", self.name, exc_info=error)
            else:
                self._on_faulted(self, error)
        except Exception as callback_error:
            self._invoker.report_failure(callback_error, "on_faulted")
        finally:
            if not is_in_on_faulted:
                self._exit_on_faulted(thread_id)

    @repeat_after_signal
    def _exit_on_faulted(self, thread_id: int) -> None:
        with self._lock:
            self._closed_during_fault.pop(thread_id, None)

    def _enter_faulted_state(self, error: BaseException) -> bool:
        with self._lock:
            if self._state not in (State.OPENING, State.OPENED):
                return False
            self._set_state(State.FAULTED, error)
            self._stop_endpoints()
            self._closed_during_fault[threading.get_ident()] = False
            return True

    def close(self, timeout: float | timedelta | None = None) -> None:
        """Refuses new calls, waits for the accepted ones, and closes instances and endpoints.

        After a TimeoutError the host is still closing: close it again, or abort it. Called by
        code that closing would wait for, such as an instance's `close()`, it returns at once.
        """
        if self._is_reentrant_call():
            self._begin_close_later(State.CLOSING, self._finish_closing)
            return
        self._check_can_wait()
        generation = self._begin_close(State.CLOSING)
        if self._closing_waits_for_caller():
            spawn(self._finish_closing, generation, long_running=True)
        else:
            self._finish_closing(generation, timeout)

    async def aclose(self, timeout: float | timedelta | None = None) -> None:
        """Like `close`, without blocking the caller's event loop or worker."""
        if self._is_reentrant_call() or self._closing_waits_for_caller():
            return self.close(timeout)  # it does not wait
        self._check_can_wait()
        await start_blocking_call(self.close, timeout)

    def _is_reentrant_call(self) -> bool:
        """Whether the caller, such as a signal handler, has interrupted a state transition."""
        is_in_on_faulted = threading.get_ident() in self._closed_during_fault  # it may reopen next
        return (
            self._lock.is_owned() and not is_in_on_faulted
        ) or self._admission.is_locked_in_current_thread()

    def _begin_close_later(self, state: State, finish: Callable[[int], None]) -> None:
        close_count = self._close_count

        def begin_close() -> None:
            with self._lock:
                if close_count != self._close_count:  # closed since, and possibly reopened
                    return
                generation = self._begin_close(state)
            finish(generation)

        spawn(begin_close, long_running=True)

    def _closing_waits_for_caller(self) -> bool:
        return (
            self._admission.is_busy_in_current_thread()
            or self._invoker.get_disposing_instance() is not None
        )

    def _check_can_wait(self) -> None:
        if any(call.route.admission is self._admission for call in get_blocked_calls()):
            raise Deadlock("an operation cannot wait for its own host to close; spawn the close()")

    def _finish_closing(self, generation: int, timeout: float | timedelta | None = None) -> None:
        wait_until_closed(self._admission.drain(generation), self._dispatcher, timeout)
        with self._closing_lock:
            self._close_endpoints(generation)

    def _close_endpoints(self, generation: int) -> None:
        while self._has_unclosed_endpoint(generation):
            self._pop_and_call(self._unclosed_endpoints, "close")

    def _has_unclosed_endpoint(self, generation: int) -> bool:
        """Marks the host inactive once none is left, so that it cannot reopen earlier."""
        with self._lock:
            if generation != self._admission.generation:  # another thread closed and reopened it
                return False
            self._set_state(State.CLOSED)
            if self._unclosed_endpoints:
                return True
            self._is_active = False
            self._close_count += 1
            return False

    @repeat_after_signal
    def abort(self) -> None:
        """Refuses new calls and cancels the accepted ones. `close()` waits until they stop."""
        if self._is_reentrant_call():
            self._begin_close_later(State.CLOSED, self._finish_aborting)
        else:
            self._finish_aborting(self._begin_close(State.CLOSED))

    def _finish_aborting(self, generation: int) -> None:
        self._admission.cancel_calls()
        self._admission.drain(generation)

    @repeat_after_signal
    def _begin_close(self, state: State) -> int:
        with self._lock:
            if self._state is not State.CLOSED:
                self._set_state(state)
            self._stop_endpoints()
            for thread_id in self._closed_during_fault.keys() - {threading.get_ident()}:
                self._closed_during_fault[thread_id] = True
            return self._admission.generation

    def _set_state(self, state: State, fault: BaseException | None = None) -> None:
        refusal = (
            None if state is State.OPENED else partial(_create_refusal, self.name, state, fault)
        )
        self._state, self._admission.create_refusal = state, refusal

    def _start_endpoint(self, endpoint: AnyEndpoint) -> None:
        channel = self._create_channel()
        if endpoint not in self._unclosed_endpoints:
            self._unclosed_endpoints += [endpoint]
        self._started_endpoints += [
            endpoint
        ]  # unlike `append`, this is atomic with the call of `start`
        endpoint.start(channel)

    @repeat_after_signal
    def _stop_endpoints(self) -> None:
        while self._started_endpoints:
            self._pop_and_call(self._started_endpoints, "stop")

    def _pop_and_call(self, endpoints: list[AnyEndpoint], method_name: str) -> None:
        method = getattr(endpoints[-1], method_name)
        try:
            del endpoints[-1]  # unlike `pop`, this is atomic with the call of `method`
            method()
        except Exception as error:
            self._invoker.report_failure(error, "an endpoint")

    def _abort_after_signal(self, *_: object) -> None:
        self.abort()

    def __enter__(self) -> Self:
        if self._state is not State.OPENED:
            try:
                self.open()
            except BaseException:
                self.close()
                raise
        return self

    @recover_from_signal(_abort_after_signal)
    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is not None:
            self.abort()
        self.close()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is not None:
            self.abort()
        try:
            await self.aclose()
        except BaseException:
            self.abort()
            raise

    def _create_channel(self) -> object:
        raise NotImplementedError

    def _add_endpoint(self, endpoint: AnyEndpoint) -> None:
        with self._lock:
            if endpoint in self._endpoints:
                raise ValueError(f"{self.name} already has the endpoint {endpoint.address}")
            if self._state is State.OPENED:
                self._start_endpoint(endpoint)
            self._endpoints.append(endpoint)


def _create_refusal(name: str, state: State, fault: BaseException | None) -> Exception:
    if state is not State.FAULTED:
        advice = "; call open(), or use `with`" if state is State.CREATED else ""
        return ServiceClosed(f"the host of {name} is {state}, not open{advice}")
    error = HostFaulted(f"the host of {name} has faulted; call reopen()")
    error.__cause__ = fault
    return error
