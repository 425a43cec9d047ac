"""Accepting a host's calls and sessions, and ending them and their instances.

`submit` accepts a call, which waits for its session to be admitted and then for the throttle.
`_start_call` starts it. When its task ends, started or not, `_finish_call` releases its resources.

A signal handler can raise during any change. `_recover_state` then rebuilds the throttle from the
calls, sessions and instances before the lock is released, and runs the remaining actions.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from .. import Deadlock, Dispatcher, DispatcherQueue, Port, Task, TaskStatus, spawn
from .._core.base.signal_safety import call_with_recovery
from .._core.common.signals import is_from_signal_handler
from .._core.task.hosting import NestingState, call_nested
from .._support.locks import RLock
from ._actions import DeferredActions, cancel_tasks, run_actions
from ._calls import (
    Call,
    EndedOrigin,
    Instance,
    Origin,
    Route,
    SessionRecord,
    create_session_fault_error,
    running_call,
)
from ._contract import Contract
from ._errors import ServiceBusy, ServiceClosed
from ._outgoing import OutgoingTask
from ._states import State
from ._throttle import Limits, Throttle, enqueue_call

type Dispose = Callable[[Instance, Callable[[], None]], None]


class Admission:
    """One host's calls, instances and sessions. It persists across closing and reopening."""

    queue: Dispatcher | DispatcherQueue

    def __init__(
        self,
        contract: Contract,
        limits: Limits,
        dispose: Dispose,
        on_start_failed: Callable[[BaseException], object],
    ) -> None:
        self._name = contract.cls.__name__
        self._is_per_session = contract.instancing == "per_session"
        self._is_concurrent = contract.concurrency == "multiple"
        self.is_reentrant = contract.concurrency == "reentrant"
        self._max_sessions, self._max_waiting = limits.sessions, limits.waiting
        self._dispose = dispose
        self._on_start_failed = on_start_failed
        self._nesting = NestingState()  # counts the changes that still have actions to run
        self._on_done = partial(
            call_nested, self._nesting, call_with_recovery, self._finish_call, self._recover_state
        )
        # Guards the fields below, and those of the records. No user code runs under it.
        # Code that changes them uses no `with`, so that `_recover_state` finds the lock still held.
        self._lock = RLock()
        self._throttle = Throttle(
            contract.concurrency, limits.calls, limits.instances, self._start_call
        )
        # None while the host accepts calls. The host sets it, and then takes the lock to drain.
        self.create_refusal: Callable[[], Exception] | None = None
        self._calls: dict[Task[Any], Call] = {}
        self._singleton: Instance | None = None
        self._disposing: dict[Instance, None] = {}  # instances whose `close()` is due or running
        self._sessions: dict[SessionRecord, None] = {}
        self._pending_sessions: OrderedDict[SessionRecord, None] = OrderedDict()
        self.generation = 0  # the number of `begin_generation` calls
        self._is_draining = False
        self._drained: Port[None] = Port()

    def is_locked_in_current_thread(self) -> bool:
        """Whether this is a reentrant call, from a signal handler or a finalizer."""
        return self._lock.is_owned()

    def is_busy_in_current_thread(self) -> bool:
        """Whether the current thread is inside a change whose deferred actions are unfinished."""
        return self._nesting.depth > 0

    def can_close_independently(self, session: SessionRecord) -> bool:
        """Whether `session` can end while another session's instance is in its `close()`."""
        with self._lock:
            instance = session.instance
            return bool(
                instance
                and instance.has_permit
                and not (instance.close_when_idle or self._is_draining)
            )

    def _create_reentry_error(self) -> Deadlock:
        return Deadlock(f"reentrant call to {self._name} from a signal handler or a finalizer")

    def begin_generation(self, singleton: object) -> None:
        instance = None if singleton is None else Instance(singleton, has_permit=True)
        with self._lock:
            self.generation += 1
            self._is_draining = False
            if instance is not None:
                self._singleton = instance
                self._throttle.instance_count += 1

    def get_stats(self) -> dict[str, int]:
        with self._lock:
            return {
                "calls": self._throttle.running_count,
                "waiting": len(self._calls) - self._throttle.running_count,
                "instances": self._throttle.instance_count,
                "sessions": len(self._sessions) - len(self._pending_sessions),
            }

    def submit(
        self, route: Route, origin: Origin, args: tuple[Any, ...], kwargs: dict[str, Any] | None
    ) -> Task[Any]:
        lock = self._lock
        if lock.is_owned():
            raise self._create_reentry_error()
        caller = running_call.get()
        call = Call(route, origin, args, kwargs, caller)
        if caller is None:
            task = Task(route.run, call)
        else:
            task = OutgoingTask(route.run, call)
            task.call = call
        call.task = task
        task.add_done_callback(self._on_done)
        refusal, nesting = None, self._nesting
        nesting += 1
        try:
            lock.acquire()
            if self.create_refusal or origin.session or len(self._calls) >= self._max_waiting:
                refusal = self._find_refusal(origin.session, caller)
            may_start = refusal is None and self._accept_call(call, task)
            lock.release()
            if may_start:
                self._start_call(call)
        except BaseException:
            call.cancel_scheduled = True  # its caller will not get the task
            try:
                self._recover_state()
            finally:
                task.cancel()
                if task not in self._calls:
                    call.task = None
            raise
        finally:
            nesting -= 1
        if refusal is None:
            return task
        call.task = None  # the task refers to the call
        try:
            raise refusal
        finally:
            del refusal  # its traceback refers to this frame

    def _accept_call(self, call: Call, task: Task[Any]) -> bool:
        """Registers `call`, and returns whether the caller must start it now."""
        session, caller = call.origin.session, call.caller
        instance = call.instance = self._singleton or self._get_instance(session)
        instance.call_count += 1
        self._calls[task] = call
        if session is not None:
            session.calls[task] = None
            if session in self._pending_sessions:
                session.admission_waiters = enqueue_call(session.admission_waiters, call)
                return False
        if caller is not None and self.is_reentrant and instance.call_count > 1:
            call.is_exempt = any(earlier.instance is instance for earlier in caller.iterate_chain())
        return self._throttle.try_acquire_instance(call)

    def _find_refusal(self, session: SessionRecord | None, caller: Call | None) -> Exception | None:
        # While closing, an accepted call may need further calls in order to finish.
        is_nested = caller is not None and any(
            call.task in self._calls and not call.cancel_scheduled
            for call in caller.iterate_chain()
        )
        if (refusal := self.create_refusal) is not None and not is_nested:
            return refusal()
        if session is not None and session.fault is not None:
            return create_session_fault_error(session)
        if session is not None and session.is_closing and not (is_nested and session.calls):
            return ServiceClosed(f"session {session.id} of {self._name} is closed")
        if len(self._calls) - self._throttle.running_count >= self._max_waiting:
            return ServiceBusy(f"max_waiting={self._max_waiting} calls to {self._name} are waiting")
        return None

    def _get_instance(self, session: SessionRecord | None) -> Instance:
        if session is None or not self._is_per_session:
            return Instance(close_when_idle=True)
        if session.instance is None:
            session.instance = Instance(
                session=session, construction_lock=Port(1) if self._is_concurrent else None
            )
        return session.instance

    def _start_call(self, call: Call) -> None:
        """Starts `call`, or wakes it if it has reacquired its instance. Runs without the lock."""
        task = call.task
        if call.reacquired is not None:
            call.reacquired.close()
        elif task is not None:
            try:
                task.start(self.queue)
            except Exception as error:
                if is_from_signal_handler(error):
                    raise
                if type(error) is RuntimeError and not self.queue._pool.closed:
                    return  # `_recover_state` has started it, on another thread
                self._on_start_failed(error)  # the dispatcher was closed while the host was open
                self.cancel_calls()
                task.cancel()

    def _finish_call(self, task: Task[Any]) -> None:
        lock = self._lock
        if lock.is_owned():  # a signal handler or a finalizer has cancelled the call
            spawn(self._on_done, task, long_running=True)
            return
        actions: DeferredActions = []
        lock.acquire()
        call = self._calls.pop(task, None)
        if call is None:  # it was not accepted, or `_recover_state` has removed it
            lock.release()
            return
        call.task = None
        successor = self._throttle.release_call(call, actions)
        instance = call.instance
        if instance.close_when_idle and instance.has_permit and not instance.call_count:
            self._schedule_disposal(instance, actions)
        if (session := call.origin.session) is not None:
            del session.calls[task]
            self._advance_session_close(session, actions)
            if session.fault is not None:  # the fault's traceback refers to a call
                call.origin = EndedOrigin(call.origin)
        if self._is_draining:
            self._advance_host_close(actions)
        lock.release()
        call.caller = None  # otherwise a chain of self-calls would retain every call
        if successor is not None:
            self._start_call(successor)
        if actions:
            run_actions(actions)

    def _apply_change[T](self, change: Callable[[DeferredActions], T]) -> T:
        """Calls `change` under the lock, and then runs the actions that `change` deferred."""
        actions: DeferredActions = []
        self._nesting += 1
        try:
            self._lock.acquire()
            result = change(actions)
            self._lock.release()
            run_actions(actions)
        except BaseException:
            self._recover_state()
            raise
        finally:
            self._nesting -= 1
        return result

    def _recover_state(self, *_: object) -> None:
        """Completes a change that an exception interrupted, with or without the lock held."""
        actions: DeferredActions = []
        if not self._lock.is_owned():
            self._lock.acquire()
        try:
            self._rebuild_state(actions)
        finally:
            self._lock.release()
        run_actions(actions)

    def _rebuild_state(self, actions: DeferredActions) -> None:
        sessions = list(self._sessions)
        instances = dict.fromkeys(call.instance for call in self._calls.values()) | self._disposing
        instances |= dict.fromkeys(filter(None, (each.instance for each in sessions)))
        if self._singleton is not None:
            instances[self._singleton] = None
        for task in list(filter(Task.done, self._calls)):
            call = self._calls.pop(task)
            call.task = call.caller = None
        pending = OrderedDict.fromkeys(filter(self._sessions.__contains__, self._pending_sessions))
        self._pending_sessions = pending
        while pending and len(sessions) - len(pending) < self._max_sessions:
            pending.popitem(False)
        self._throttle.reset(self._calls.values(), instances)
        for session in sessions:
            session.calls, session.admission_waiters = {}, None
        for task, call in self._calls.items():
            if (owner := call.origin.session) is not None:
                owner.calls[task] = None
            if owner is not None and owner in self._pending_sessions:
                owner.admission_waiters = enqueue_call(owner.admission_waiters, call)
            elif self._resume_call(call, task):
                actions.append(partial(self._start_call, call))
        for instance in instances:
            is_due = instance.close_when_idle and not instance.call_count
            if is_due or instance in self._disposing:
                self._schedule_disposal(instance, actions)
        for session in sessions:
            self._advance_session_close(session, actions)
        if self._is_draining:
            self._advance_host_close(actions)

    def _resume_call(self, call: Call, task: Task[Any]) -> bool:
        """Enqueues a call again after `Throttle.reset`. Returns whether to start it."""
        if not call.is_started:
            return self._throttle.try_acquire_instance(call)
        if call.reacquired is None:
            return task.status is TaskStatus.CREATED and not call.cancel_scheduled
        if call.reacquired.closed:
            return False
        return call.instance.holder is call or self._throttle.try_acquire_instance(call)

    def release_instance(self, call: Call) -> None:
        """Releases the instance lock of a reentrant `call`, which keeps its `max_calls` slot."""

        def transfer_instance(actions: DeferredActions) -> None:
            if call.instance.holder is call and (
                other := self._throttle.transfer_instance(call.instance)
            ):
                actions.append(partial(self._start_call, other))

        self._apply_change(transfer_instance)

    def reacquire_instance(self, call: Call) -> Port[None]:
        """Returns a port that is closed once `call` holds its instance lock again."""
        reacquired: Port[None] = Port()

        def try_acquire_instance(actions: DeferredActions) -> None:
            call.reacquired = reacquired
            if call.task is None or self._throttle.try_acquire_instance(call):
                actions.append(reacquired.close)

        self._apply_change(try_acquire_instance)
        return reacquired

    def get_blocking_calls(self, call: Call) -> list[list[Call]]:
        with self._lock:
            sessions_hold_instances = self._is_per_session and bool(self._sessions)
            return self._throttle.get_blocking_calls(
                call, self._calls.values(), sessions_hold_instances
            )

    def _schedule_disposal(self, instance: Instance, actions: DeferredActions) -> None:
        if instance.value is not None or instance in self._disposing:
            self._disposing[instance] = None
            actions.append(partial(self._dispose_once, instance))
        elif instance.has_permit:
            self._throttle.release_permit(instance, actions)

    def _dispose_once(self, instance: Instance) -> None:
        """Only the thread that began the disposal of `instance` may repeat it."""
        thread_id = threading.get_ident()
        with self._lock:
            if instance not in self._disposing or instance.disposer_id not in (None, thread_id):
                return
            instance.disposer_id = thread_id
        self._dispose(instance, partial(self._finish_disposal, instance))

    def _finish_disposal(self, instance: Instance) -> None:
        def release_permit(actions: DeferredActions) -> None:
            if instance not in self._disposing:
                return
            instance.value = instance.close_task = None
            if instance.has_permit:
                self._throttle.release_permit(instance, actions)
            del self._disposing[instance]
            if instance.session is not None:
                self._advance_session_close(instance.session, actions)
            if self._is_draining:
                self._advance_host_close(actions)

        if self.is_locked_in_current_thread():
            spawn(self._finish_disposal, instance, long_running=True)
        else:
            self._apply_change(release_permit)

    def open_session(self, session: SessionRecord) -> None:
        if self.is_locked_in_current_thread():
            session.drop_guard = None
            raise self._create_reentry_error()
        try:
            with self._lock:
                if (refusal := self.create_refusal) is not None:
                    raise refusal()
                if len(self._sessions) - len(self._pending_sessions) >= self._max_sessions:
                    if len(self._pending_sessions) >= self._max_waiting:
                        raise ServiceBusy(
                            f"max_waiting={self._max_waiting} sessions of {self._name} are waiting"
                        )
                    self._pending_sessions[session] = None
                self._sessions[session] = None
        except BaseException:
            self.close_session(session)
            raise

    def get_session_state(self, session: SessionRecord) -> State:
        with self._lock:
            if session.fault is not None:
                return State.FAULTED
            if session.is_closing:
                return State.CLOSING if session in self._sessions else State.CLOSED
            return State.OPENING if session in self._pending_sessions else State.OPENED

    def close_session(self, session: SessionRecord, fault: BaseException | None = None) -> None:
        def mark_closing(actions: DeferredActions) -> None:
            if session.fault is None:
                session.fault = fault
            session.is_closing = True
            self._advance_session_close(session, actions)
            if self._is_draining:
                self._advance_host_close(actions)

        self._apply_change(mark_closing)

    def get_session_end_port(self, session: SessionRecord) -> Port[None]:
        """Returns a port that is closed once `session` has ended."""
        with self._lock:
            if session.ended is None:
                session.ended = Port()
            if session not in self._sessions:
                session.ended.close()
            return session.ended

    def _advance_session_close(self, session: SessionRecord, actions: DeferredActions) -> None:
        """Ends a closing session's instance once it has no calls, and then the session."""
        if not session.is_closing:
            return
        session.drop_guard = None
        if session.calls or session not in self._sessions:
            return
        instance = session.instance
        if instance is not None and instance.has_permit and not instance.close_when_idle:
            instance.close_when_idle = True
            self._schedule_disposal(instance, actions)
        if instance is not None and (instance.has_permit or instance in self._disposing):
            return
        if instance is not None:
            instance.session = None  # the traceback of the session's fault refers to the instance
        if session.ended is not None:
            session.ended.close()
        session.instance = None
        del self._sessions[session]
        if session in self._pending_sessions:
            del self._pending_sessions[session]
        elif self._pending_sessions:
            next_session = self._pending_sessions.popitem(False)[0]
            self._throttle.admit_calls(next_session.admission_waiters, actions)

    def drain(self, generation: int) -> Port[None]:
        """Ends sessions and instances as their calls end, and then closes the returned port."""

        def close_sessions(actions: DeferredActions) -> Port[None]:
            if generation != self.generation:
                closed_port: Port[None] = Port()
                closed_port.close()
                return closed_port
            if not self._is_draining:
                self._is_draining, self._drained = True, Port()
            for session in list(self._sessions):
                session.is_closing = True
                self._advance_session_close(session, actions)
            self._advance_host_close(actions)
            return self._drained

        return self._apply_change(close_sessions)

    def _advance_host_close(self, actions: DeferredActions) -> None:
        if self._calls or self._sessions:
            return
        if self._singleton is not None:
            self._schedule_disposal(self._singleton, actions)
            self._singleton = None
        if not self._throttle.instance_count:
            actions.append(self._drained.close)

    def cancel_calls(self, session: SessionRecord | None = None) -> None:
        """Cancels every call, or those of one session."""
        remaining: Iterable[Task[Any]] = ()
        self._nesting += 1
        try:
            with self._lock:
                tasks = list(session.calls if session else self._calls)
                remaining = iter(tasks)
                for task in tasks:  # otherwise cancelling one call would start the next
                    self._calls[task].cancel_scheduled = True
            cancel_tasks(remaining)
        except BaseException:
            cancel_tasks(remaining)
            raise
        finally:
            self._nesting -= 1
