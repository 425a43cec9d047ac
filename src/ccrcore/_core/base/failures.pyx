"""Failure reporting: each exception of a task is either retrieved, or reported exactly once.

This module is compiled so that no signal handler runs between the steps that record a failure.
"""

cimport cython
from cpython.weakref cimport PyWeakref_NewRef

from ..common.causes import route_failure
from ..common.failure_log import clear_frames, explain_missing_loop, log_message, log_failure

from .csrc cimport *
from .interrupts cimport (
    begin_deferring, call_with_retry, defer_if_from_signal, end_deferring, run_signal_handlers,
)

cdef Py_ssize_t MAX_KEPT_FAILURES = 100


@cython.final
cdef class FailureLog:
    """Unretrieved failures. The object's critical section guards `errors` and `count`."""

    def __cinit__(self):
        self.errors = []

    cdef int add(self, object error) except -1:
        with cython.critical_section(self):
            self.count += 1
            if len(self.errors) < MAX_KEPT_FAILURES:
                ccr_append_with_retry(self.errors, error)
        return 0

    cdef int merge(self, FailureLog other) except -1:
        """Add the failures of `other`, which must have no concurrent writer."""
        for error in other.errors:
            self.add(error)
        with cython.critical_section(self):
            self.count += other.count - len(other.errors)
        return 0

    def take_group(self, str message not None):
        """Empty the log, and return its failures as an exception group, or None."""
        cdef FailureLog taken = FailureLog()
        with cython.critical_section(self):
            taken.errors, self.errors = self.errors, taken.errors
            taken.count, self.count = self.count, 0
        return create_group(taken, message) if taken.count else None


cdef object create_group(FailureLog failure_log, str message):
    group = BaseExceptionGroup(message, failure_log.errors)
    omitted_count = failure_log.count - len(failure_log.errors)
    if omitted_count:
        group.add_note(f"{omitted_count} more failure(s) were logged, and are not in this group")
    return group


cdef int report_to_queue(object error, object queue, FailureLog failure_log) except -1:
    """Pass `error` to the queue's `on_error`. Failing that, log it and add it to `failure_log`."""
    cdef bint is_deferring = begin_deferring()
    try:
        if queue is not None and queue._on_error is not None:
            run_signal_handlers()
            try:
                queue._on_error(error)
                return 0
            except BaseException as second_error:
                if second_error is not error and not defer_if_from_signal(second_error):
                    failure_log.add(second_error)
                    call_with_retry(log_message, ("on_error failed", second_error))
        if failure_log is not None:
            failure_log.add(error)
        call_with_retry(log_failure, (error, None if queue is None else queue.name))
        if failure_log is not None:
            call_with_retry(clear_frames, (error,))
    finally:
        end_deferring(is_deferring)
    return 0


def report_failure(BaseException error not None, queue):
    """Report a failure of user code that has no task. `queue` is None outside a dispatcher."""
    cdef bint is_deferring = begin_deferring()
    try:
        if not defer_if_from_signal(error):
            report_to_queue(error, queue, get_failure_log(queue))
    finally:
        end_deferring(is_deferring)


cdef FailureLog get_failure_log(object queue):
    return None if queue is None else <FailureLog?>queue._failure_log


cdef bint post_to_causalities(object context, object error) except -1:
    """Return False unless a causality of `context` is known to have accepted `error`."""
    if not ccr_tracking_causes:
        return False
    cdef bint is_deferring = begin_deferring()
    try:
        run_signal_handlers()
        return ccr_call_with_retry(route_failure, <PyObject*>context, <PyObject*>error, NULL)
    except BaseException as second_error:
        if not defer_if_from_signal(second_error):
            raise
        return False
    finally:
        end_deferring(is_deferring)


cdef int explain_if_missing_loop(object error) except -1:
    if type(error) is RuntimeError or type(error) is AttributeError:
        call_with_retry(explain_missing_loop, (error,))
    return 0


@cython.final
cdef class Failure:
    """A task's exception. The finalizer reports it unless it has been retrieved or reported."""

    def __init__(self):
        raise TypeError("Failure cannot be instantiated: only a task creates one")

    def __del__(self):
        self.report_if_unretrieved()

    cdef object receive_error(self):
        ccr_flag_set(&self.is_handled, True)
        return self.error.with_traceback(self.traceback)  # each raise extends the traceback

    def receive(self):
        return self.receive_error()

    def report_if_unretrieved(self):
        if self.error is None or not ccr_flag_acquire(&self.is_handled):
            return
        if self.member_log is None:
            report_to_queue(self.error, self.queue, get_failure_log(self.queue))
        else:
            get_failure_log(self.queue).merge(self.member_log)


cdef Failure new_failure(object error, object queue, bint is_retrieved, FailureLog member_log):
    is_handled = <object>is_retrieved
    cdef Failure failure = ccr_call_with_retry(
        create_failure, <PyObject*>error, <PyObject*>queue, <PyObject*>is_handled
    )
    failure.member_log = member_log
    return failure


def create_failure(BaseException error not None, queue, bint is_handled):
    cdef Failure failure = Failure.__new__(Failure)
    if not is_handled and queue is not None:
        unretrieved = queue._unretrieved_failures
        unretrieved[PyWeakref_NewRef(failure, unretrieved.pop)] = None
    failure.traceback = error.__traceback__
    failure.queue = queue
    failure.error = error  # assigned last: the finalizer reports only if `error` is set
    ccr_flag_set(&failure.is_handled, is_handled)
    return failure
