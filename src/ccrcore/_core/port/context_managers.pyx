"""Context managers that a signal handler's exception cannot leave half entered or half exited.

A Python `__enter__` can be interrupted after its work, and a Python `__exit__` before it.
"""

cimport cython

import os

from ..common import causes as _causes

from ..base.csrc cimport *
from .port cimport Port

from ..base import tracing
from .envelopes import track_causes

cdef object set_cause = _causes.current_cause.set


cdef class ContextManager


cdef int exit_if_open(ContextManager manager, bint block_ran) except -1:
    if manager is not None and manager.thread_id != 0:
        manager.thread_id = 0
        manager.exit(block_ran)
    return 0


@cython.internal
@cython.final
cdef class ExitMethod:
    def __get__(self, instance, owner):
        if instance is None:
            return self
        cdef BoundExit bound = BoundExit()
        bound.manager = <ContextManager?>instance
        bound.is_pending = bound.manager.thread_id == 0
        return bound

    def __call__(self, ContextManager manager not None, *exception):
        exit_if_open(manager, True)


@cython.internal
@cython.final
cdef class BoundExit:
    """A bound `__exit__` that exits its manager if it is freed without having been called.

    `with` looks up `__exit__` before it calls `__enter__`. Python 3.14 then runs signal handlers
    before the block is protected, and discards `__exit__` if a handler raises.
    """

    cdef ContextManager manager
    cdef bint is_pending

    def __call__(self, *exception):
        self.is_pending = False
        exit_if_open(self.manager, True)

    def __del__(self):
        if self.is_pending and self.manager.thread_id == PyThread_get_thread_ident():
            exit_if_open(self.manager, False)


cdef class ContextManager:
    """Subclasses define `__enter__`, which sets `thread_id` last, and `exit`."""

    cdef unsigned long thread_id  # of the thread that entered it; 0 while it is not open

    __exit__ = ExitMethod()

    cdef int exit(self, bint block_ran) except -1:
        return 0


cdef class CauseScope(ContextManager):
    """The implementation of `causality`."""

    cdef Port errors
    cdef object token

    def __init__(self, errors):
        if not isinstance(errors, Port):
            raise TypeError(f"errors must be a Port, not {type(errors).__name__}")
        self.errors = errors

    def __enter__(self):
        if self.errors is None:
            raise RuntimeError("this causality's __init__ has not run")
        track_causes()
        cause = (_causes.current_cause.get() or _causes.EMPTY_CAUSE).create_nested(self.errors)
        with cython.critical_section(self):
            if self.thread_id != 0:
                raise RuntimeError(
                    "this causality is already open; call causality() for each block"
                )
            self.token = set_cause(cause)
            self.thread_id = PyThread_get_thread_ident()
        return self.errors

    cdef int exit(self, bint block_ran) except -1:
        with cython.critical_section(self):
            token, self.token = self.token, None
        if token is not None:
            _causes.current_cause.reset(token)
        return 0


@cython.final
cdef class TraceScope(ContextManager):
    """Records during the block, then calls `write(file, events, start_time, lost_count)`."""

    cdef object path
    cdef Py_ssize_t max_events
    cdef object write
    cdef object file
    cdef object start_time
    cdef object process_id

    def __init__(self, path, Py_ssize_t max_events, write):
        self.path, self.max_events, self.write = os.fspath(path), max_events, write

    def __enter__(self):
        # Precedes `open`, so that a nested trace raises before it truncates the file.
        self.start_time = tracing.start(self.max_events)
        try:
            self.process_id = os.getpid()
            self.file = open(self.path, "wb")
        except BaseException:
            tracing.stop()
            raise
        self.thread_id = PyThread_get_thread_ident()

    cdef int exit(self, bint block_ran) except -1:
        with self.file as file:
            if os.getpid() == self.process_id:  # the child of a fork leaves the file to its parent
                events, lost_count = tracing.stop()
                if block_ran:
                    self.write(file, events, self.start_time, lost_count)
        return 0
