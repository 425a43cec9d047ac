"""Deferring a signal handler's exception until the core's bookkeeping is complete.

Ending a task calls Python code, in which a signal handler can raise. Between `begin_deferring` and
`end_deferring` that exception is stored. The interpreter raises it at its next check for pending
calls, as if the signal had arrived later. This also works in a finalizer.
"""

from cpython.ref cimport Py_INCREF

from ..common.signals import is_from_signal_handler

from .csrc cimport *
from .pool cimport is_main_thread


cdef extern from "Python.h":
    int Py_AddPendingCall(int (*function)(void*) noexcept, void* argument)
    void PyErr_SetRaisedException(PyObject* error)

# Accessed by the main thread only.
cdef object deferred_error = None
cdef int deferring_depth = 0


cdef bint begin_deferring() noexcept:
    """Return the argument for `end_deferring`."""
    global deferring_depth
    if not is_main_thread():
        return False
    deferring_depth += 1
    return True


cdef void end_deferring(bint is_deferring) noexcept:
    global deferring_depth
    if is_deferring:
        deferring_depth -= 1
        if deferring_depth == 0 and deferred_error is not None:
            Py_AddPendingCall(raise_deferred_error, NULL)


cdef int raise_deferred_error(void* unused) noexcept:
    global deferred_error
    if deferring_depth > 0 or deferred_error is None:
        return 0
    error, deferred_error = deferred_error, None
    Py_INCREF(error)
    PyErr_SetRaisedException(<PyObject*>error)
    return -1


cdef void run_signal_handlers() noexcept:
    """Run pending handlers now, so that none raises on entry to the user code that follows."""
    global deferred_error
    if is_main_thread():
        try:
            PyErr_CheckSignals()
        except BaseException as error:
            deferred_error = error


cdef bint defer_if_from_signal(object error) noexcept:
    global deferred_error
    if not is_main_thread():
        return False
    for _ in range(2):
        try:
            if not is_from_signal_handler(error):
                return False
        except (MemoryError, RecursionError):
            return False
        except BaseException as signal_error:  # the check itself was interrupted
            deferred_error = signal_error
        else:
            deferred_error = error
            return True
    return False


cdef object call_with_retry(object function, tuple arguments):
    """Call an idempotent internal function, and retry if a signal handler interrupts it."""
    cdef bint is_deferring = begin_deferring()
    try:
        while True:
            try:
                return ccr_call_with_tuple(<PyObject*>function, arguments)
            except BaseException as error:
                if not defer_if_from_signal(error):
                    raise
    finally:
        end_deferring(is_deferring)
