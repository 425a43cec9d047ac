"""Runs on the thread that completes a future: invokes its callbacks and wakes `wait` callers.

The code is native so that no signal handler can raise between its steps.
"""

from _collections import deque

from ..base.arguments cimport to_duration
from ..port.port cimport Port
from ..wait.blocking cimport block_until, raise_if_cancelled

from ..common.signals import is_from_signal_handler


cdef int invoke_callback(object future, object callback) except -1:
    try:
        callback(future)
    except Exception as error:
        if is_from_signal_handler(error):
            raise
        log_callback_error(future)
    return 0


cdef int invoke_callbacks(object future, list callbacks) except -1:
    """Runs every callback, then raises the first exception that `invoke_callback` propagated."""
    first_error = None
    for callback in callbacks:
        try:
            invoke_callback(future, callback)
        except BaseException as error:
            if first_error is None:
                first_error = error
            else:
                log_callback_error(future)
    if first_error is not None:
        raise first_error
    return 0


cdef int log_callback_error(object future) except -1:
    from concurrent.futures._base import LOGGER  # lazy, because it imports `logging`
    LOGGER.exception("exception calling callback for %r", future)
    return 0


cdef class CompletionQueue:
    """Collects completed futures. Implements the interface of an entry in `Future._waiters`."""

    cdef readonly object completed  # a deque of the futures not yet consumed
    cdef public Py_ssize_t required_count  # length of `completed` that wakes; only increases
    cdef readonly Port wakeup_port

    def __cinit__(self):
        self.completed, self.required_count, self.wakeup_port = deque(), 1, Port(1)

    def wait_for_wakeup(self, timeout):
        """Returns False if `timeout` expires. A signal handler's TimeoutError propagates."""
        raise_if_cancelled()
        return block_until(self.wakeup_port, to_duration(timeout, "timeout"))

    def add_result(self, future):
        self.completed.append(future)
        if len(self.completed) >= self.required_count:
            (<object>self.wakeup_port).try_post(None)

    def add_exception(self, future):
        self.add_result(future)

    def add_cancelled(self, future):
        self.add_result(future)
