"""The native base of the drop-in Future: its state, its call, and waiting for completion.

The standard `wait` and `as_completed` hold a future's `_condition` to block state changes. The
condition is created on first use, and every later state change acquires it.
"""

cimport cython
from cpython.tuple cimport PyTuple_GET_SIZE

import threading

from ..base.arguments cimport to_timeout, create_uninitialized_error
from ..base.signal_safety cimport get_lock, notify_all
from ..wait.blocking cimport (
    SPIN_FAILED, SPIN_SKIPPED, SpinResult, block_after_spin, block_on, spin_until
)
from ..wait.timeouts cimport is_in_timeout_scope
from ..wait.waiter cimport Waiter
from .completions cimport invoke_callback, invoke_callbacks
from .methods cimport Method, find_class_attribute, is_patched

from ..base.signal_safety import call_uninterrupted

cdef extern from "Python.h":
    PyObject** get_tuple_items "PySequence_Fast_ITEMS"(object)

cdef tuple STATE_NAMES = ("PENDING", "RUNNING", "CANCELLED", "CANCELLED_AND_NOTIFIED", "FINISHED")
cdef tuple SETTERS = ("set_running_or_notify_cancel", "set_result", "set_exception")

# The last version tag of the pool's future class with none of SETTERS patched. 0 is not a tag.
cdef unsigned int unpatched_version = 0

# Bit masks of states.
cdef enum:
    PENDING_MASK = 1 << <int>PENDING
    CANCELLED_MASK = 1 << <int>CANCELLED
    NOT_DONE_MASK = PENDING_MASK | 1 << <int>RUNNING


include "remote_future.pxi"


cdef object import_futures_base():
    """Imported lazily, because it imports `logging`."""
    from concurrent.futures import _base
    return _base


@cython.final
cdef class Observers:
    """The lazily allocated fields of a future."""

    def __cinit__(self):
        self.callbacks = []


@cython.trashcan(True)
cdef class NativeFuture:
    def __init__(self):
        pass

    def cancel(self):
        """Cancels the call unless it has started. Returns True if the future is cancelled."""
        # A pool's future skips CANCELLED: after `cancel_futures`, no worker would notify waiters.
        cdef State state = CANCELLED if self.job.run_queue == NULL else NOTIFIED
        if is_remote_and_pending(self) and not call_remote(self, "withdraw", False):
            return CANCELLED <= self.state <= NOTIFIED
        cdef int old_state = transition_state(self, PENDING_MASK, state, None, None)
        if old_state == PENDING:
            self.function = self.arguments = None
            run_done_callbacks(self)
        return old_state != RUNNING and old_state != FINISHED

    def cancelled(self):
        return CANCELLED <= self.state <= NOTIFIED

    def running(self):
        return get_visible_state(self) == RUNNING

    def done(self):
        return self.state >= CANCELLED

    def result(self, timeout=None):
        """Waits for the call, and returns its value or raises its exception."""
        wait_until_finished(self, timeout)
        with cython.critical_section(self):
            value, error = self.value, self.error
        if error is not None:
            raise error
        return value

    def exception(self, timeout=None):
        """Waits for the call, and returns its exception, or None."""
        wait_until_finished(self, timeout)
        return self._exception

    def add_done_callback(self, fn):
        """Calls `fn(future)` on the thread that completes the future, or now if it is done."""
        cdef Observers observers
        if self.state < CANCELLED:
            observers = ensure_observers(self)
            with cython.critical_section(self):
                if self.state < CANCELLED:
                    observers.callbacks.append(fn)
                    return
        invoke_callback(self, fn)

    def _invoke_callbacks(self):
        invoke_callbacks(self, self._done_callbacks)

    def set_running_or_notify_cancel(self):
        """For executors: marks the future as running. Returns False if it was cancelled."""
        if transition_state(self, PENDING_MASK, RUNNING, None, None) == PENDING:
            return True
        if transition_state(self, CANCELLED_MASK, NOTIFIED, None, None) == CANCELLED:
            return False
        logger = import_futures_base().LOGGER
        logger.critical("Future %s in unexpected state: %s", id(self), self._state)
        raise RuntimeError("Future in unexpected state")

    def set_result(self, result):
        """For executors: completes the future with `result`."""
        finish_or_raise(self, result, None)

    def set_exception(self, exception):
        """For executors: completes the future with `exception`."""
        finish_or_raise(self, None, exception)

    def _check_not_inherited(self):
        if self.state < CANCELLED:
            check_not_inherited(self)
            announce_waiter(self)

    def _add_completion_queue(self, queue):
        """Registers `queue` for notification. Returns False if `state` is NOTIFIED or later."""
        if self.state >= NOTIFIED:
            return False
        check_not_inherited(self)
        cdef Observers observers = ensure_observers(self)
        cdef list created = []
        with cython.critical_section(self):
            if self.state >= NOTIFIED:
                return False
            if observers.completion_queues is None:
                observers.completion_queues = created
            observers.completion_queues.append(queue)
        return True

    def _remove_completion_queue(self, queue):
        if self.state >= NOTIFIED:
            return
        cdef Observers observers = ensure_observers(self)
        with cython.critical_section(self):
            completion_queues = observers.completion_queues if self.state < NOTIFIED else None
        if completion_queues is not None and queue in completion_queues:
            completion_queues.remove(queue)

    # The standard class's attributes. No setter frees the old value in the critical section.

    @property
    def _state(self):
        return STATE_NAMES[get_visible_state(self)]

    @_state.setter
    def _state(self, name):
        if name not in STATE_NAMES:
            raise ValueError(f"_state must be one of {STATE_NAMES}, not {name!r}")
        cdef uint8_t state = STATE_NAMES.index(name)
        if self.job.run_queue != NULL and state == PENDING:
            raise ValueError("_state of an executor's future cannot be reset to 'PENDING'")
        if self.job.run_queue != NULL and state == CANCELLED:  # the patched standard `cancel`
            if is_remote_and_pending(self):
                call_remote(self, "withdraw", False)
            if transition_state(self, PENDING_MASK, NOTIFIED, None, None) == PENDING:
                self.function = self.arguments = None
                return
        with cython.critical_section(self):
            self.state = state
        signal_completion(self, <State>state, self._exception)

    @property
    def _result(self):
        with cython.critical_section(self):
            return self.value

    @_result.setter
    def _result(self, value):
        with cython.critical_section(self):
            value, self.value = self.value, value

    @property
    def _exception(self):
        with cython.critical_section(self):
            return self.error

    @_exception.setter
    def _exception(self, error):
        with cython.critical_section(self):
            error, self.error = self.error, error

    @property
    def _done_callbacks(self):
        cdef Observers observers = ensure_observers(self)
        with cython.critical_section(self):
            return observers.callbacks

    @_done_callbacks.setter
    def _done_callbacks(self, list callbacks not None):
        cdef Observers observers = ensure_observers(self)
        with cython.critical_section(self):
            callbacks, observers.callbacks = observers.callbacks, callbacks

    @property
    def _condition(self):
        cdef Observers observers = ensure_condition(self)
        with cython.critical_section(self):
            return observers.condition

    @_condition.setter
    def _condition(self, condition not None):
        cdef Observers observers = ensure_condition(self)
        with cython.critical_section(self):
            condition, observers.condition = observers.condition, condition

    @property
    def _waiters(self):
        cdef Observers observers = ensure_condition(self)
        with cython.critical_section(self):
            return observers.waiters

    @_waiters.setter
    def _waiters(self, list waiters not None):
        cdef Observers observers = ensure_condition(self)
        with cython.critical_section(self):
            waiters, observers.waiters = observers.waiters, waiters


cdef Observers ensure_observers(NativeFuture future):
    announce_waiter(future)
    cdef Observers created = Observers.__new__(Observers) if future.observers is None else None
    with cython.critical_section(future):
        if future.observers is None:
            future.observers = created
        return future.observers


cdef Observers ensure_condition(NativeFuture future):
    cdef Observers observers = ensure_observers(future)
    if observers.condition is None:
        condition, waiters = threading.Condition(), []
        with cython.critical_section(future):
            if observers.condition is None:
                observers.waiters, observers.condition = waiters, condition
    return observers


cdef inline bint has_condition(NativeFuture future) noexcept:
    return future.observers is not None and future.observers.condition is not None


cdef inline int try_set_state(
    NativeFuture future, int allowed, State state, object value, object error, bint has_lock
) except -2:
    """Sets the state without notifying. Returns the old state, or -1 if `_condition` is needed."""
    cdef int old_state
    with cython.critical_section(future):
        old_state = future.state
        if not has_lock and has_condition(future):
            old_state = -1
        elif allowed & 1 << old_state:
            if state == FINISHED:
                value, future.value = future.value, value
                error, future.error = future.error, error
            future.state = state
    return old_state


cdef inline int transition_state(
    NativeFuture future, int allowed, State state, object value, object error
) except -1:
    """Sets `state` if the old state is in the mask `allowed`. Returns the old state."""
    cdef int old_state = try_set_state(future, allowed, state, value, error, False)
    if old_state < 0:
        return transition_under_condition(future, allowed, state, value, error)
    if allowed & 1 << old_state:
        signal_completion(future, state, error)
    return old_state


cdef int transition_under_condition(
    NativeFuture future, int allowed, State state, object value, object error
) except -1:
    """Runs no Python code on the main thread, so a signal cannot separate the steps."""
    cdef int old_state = -1
    condition = future._condition
    with get_lock(condition):
        old_state = try_set_state(future, allowed, state, value, error, True)
        if allowed & 1 << old_state:
            if state >= NOTIFIED and future._waiters:
                call_uninterrupted(notify_standard_waiters, future, state, error)
            notify_all(condition)
    if allowed & 1 << old_state:
        signal_completion(future, state, error)
    return old_state


def notify_standard_waiters(NativeFuture future not None, State state, error):
    notify_waiters(future._waiters, future, state, error)


cdef int notify_waiters(object waiters, NativeFuture future, State state, object error) except -1:
    for waiter in waiters:
        if state == NOTIFIED:
            waiter.add_cancelled(future)
        elif error is None:
            waiter.add_result(future)
        else:
            waiter.add_exception(future)
    return 0


cdef inline int signal_completion(NativeFuture future, State state, object error) except -1:
    if state >= CANCELLED:
        ccr_latch_open(&future.done_latch)
    if state >= NOTIFIED and future.observers is not None:
        with cython.critical_section(future):
            completion_queues = future.observers.completion_queues
            future.observers.completion_queues = None
        if completion_queues is not None:
            notify_waiters(completion_queues.copy(), future, state, error)
    return 0


cdef inline int run_done_callbacks(NativeFuture future) except -1:
    if future.observers is not None:
        future._invoke_callbacks()
    return 0


cdef int finish_or_raise(NativeFuture future, object value, object error) except -1:
    if transition_state(future, NOT_DONE_MASK, FINISHED, value, error) >= CANCELLED:
        raise import_futures_base().InvalidStateError(f"{future._state}: {future!r}")
    return run_done_callbacks(future)


cdef int fail_pending_call(NativeFuture future, object error) except -1:
    if transition_state(future, PENDING_MASK, FINISHED, None, error) == PENDING:
        future.function = future.arguments = None
        run_done_callbacks(future)
    return 0


cdef inline PyObject* invoke_function(NativeFuture future) noexcept:
    cdef PyObject* function = <PyObject*>future.function
    cdef PyObject* arguments = <PyObject*>future.arguments
    if future.has_one_argument:
        return call_unchecked(function, &arguments, 1, NULL)
    cdef Py_ssize_t count = PyTuple_GET_SIZE(<object>arguments)
    cdef PyObject* names = <PyObject*>future.keyword_names
    if names == <PyObject*>None:
        return call_unchecked(function, get_tuple_items(<object>arguments), count, NULL)
    count -= PyTuple_GET_SIZE(<object>names)
    return call_unchecked(function, get_tuple_items(<object>arguments), count, names)


cdef inline bint finish_unobserved(
    NativeFuture future, object value, object error, ccr_counter* unfinished_count
) except -1:
    with cython.critical_section(future):
        if future.observers is not None or future.state != RUNNING:
            return False
        ccr_counter_add(unfinished_count, -1)
        value, future.value = future.value, value
        error, future.error = future.error, error
        future.state = FINISHED
    ccr_latch_open(&future.done_latch)
    return True


cdef bint has_patched_setters(NativeFuture future) except -1:
    global unpatched_version
    cdef unsigned int version = ccr_get_type_version(<PyObject*>future)
    if version == unpatched_version and version != 0:
        return False
    for name in SETTERS:
        method = <object>find_class_attribute(type(future), name)
        if type(method) is not Method:
            return True
        if is_patched(type(future), name, (<Method>method).standard_class):
            return True
    unpatched_version = version
    return False


cdef int run_through_setters(NativeFuture future) except -1:
    """Runs a pending call as the standard pool does, so that patches of SETTERS take effect."""
    if future.state != PENDING:
        return 0
    try:
        if not future.set_running_or_notify_cancel():
            return 0
    except RuntimeError:
        if future.state == NOTIFIED:  # it was cancelled after the check above
            return 0
        raise
    future.worker_id = get_worker_id()
    cdef PyObject* returned = invoke_function(future)
    outcome = ccr_take_error() if returned == NULL else ccr_steal(returned)
    future.function = future.arguments = None
    if returned == NULL:
        future.set_exception(outcome)
    else:
        future.set_result(outcome)
    return 0


cdef int run_call(NativeFuture future, ccr_counter* unfinished_count) except -1:
    """Runs a pool's future if it is pending, and decrements `unfinished_count` unless NULL."""
    cdef PyObject* returned
    try:
        if has_patched_setters(future):
            return run_through_setters(future)
        if transition_state(future, PENDING_MASK, RUNNING, None, None) != PENDING:
            return 0
        future.worker_id = get_worker_id()
        returned = invoke_function(future)
        value = None if returned == NULL else ccr_steal(returned)
        error = ccr_take_error() if returned == NULL else None
        future.function = future.arguments = None
        # Decrement before publishing the result, so an immediate `submit` reuses this thread.
        # Not with observers: a callback may wait for the call that it submits.
        if unfinished_count != NULL and finish_unobserved(future, value, error, unfinished_count):
            unfinished_count = NULL
        elif transition_state(future, NOT_DONE_MASK, FINISHED, value, error) < CANCELLED:
            run_done_callbacks(future)
    finally:
        if unfinished_count != NULL:
            ccr_counter_add(unfinished_count, -1)
    return 0


@cython.no_gc_clear
cdef class FutureCompletion(Waitable):
    """Fires when a future is done."""

    def __repr__(self):
        return "a future"

    cdef Py_ssize_t count_nodes(self) except -1:
        if self.future is None:
            raise create_uninitialized_error(self)
        return 1

    cdef int init_wait_nodes(self, Waiter waiter, ccr_wait_node* nodes) except -1:
        nodes.kind = CCR_NODE_LATCH
        nodes.source = &self.future.done_latch
        return 0


cdef ccr_bool is_latch_open(void* latch) noexcept:
    return ccr_latch_is_open(<ccr_latch*>latch)


cdef int wait_until_done(NativeFuture future, object timeout) except -1:
    check_not_inherited(future)
    cdef ccr_worker* worker = ccr_this_worker
    if (timeout is None and worker != NULL and future.job.run_queue != NULL
            and worker.last_run_queue == future.job.run_queue and not is_in_timeout_scope()):
        future._wait_as_worker()
    cdef SpinResult spin = SPIN_SKIPPED
    if is_remote_and_pending(future):
        call_remote(future, "poll_results", None)
        spin = SPIN_FAILED
    elif timeout is None:
        spin = spin_until(is_latch_open, &future.done_latch)
    if ccr_latch_is_open(&future.done_latch):
        return 0
    cdef FutureCompletion completion = FutureCompletion.__new__(FutureCompletion)
    completion.future = future
    if timeout is None:
        block_after_spin(completion, spin)
    else:
        block_on(completion, to_timeout(timeout) if timeout > 0 else 0)
    return 0


cdef inline int wait_until_finished(NativeFuture future, object timeout) except -1:
    if future.state < CANCELLED:
        wait_until_done(future, timeout)
    if has_condition(future):
        with get_lock(future._condition):  # its holder may have set `_state` but not `_result`
            pass
    if future.state < CANCELLED:
        raise TimeoutError
    if future.state != FINISHED:
        raise import_futures_base().CancelledError
    return 0
