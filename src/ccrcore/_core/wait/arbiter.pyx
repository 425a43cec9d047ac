"""The base class of arbiters. `node_count` is 0 until `finish_init` has succeeded."""

cimport cython
from cpython.ref cimport PyObject

from ..base.arguments cimport to_timeout, create_uninitialized_error
from ..base.csrc cimport ccr_steal, ccr_time, ccr_warn_unused
from .awaiter cimport FIRED
from .blocking cimport block_on, raise_if_cancelled
from .bodies cimport as_handler_body, check_task_function


@cython.no_gc_clear
@cython.trashcan(True)
cdef class Arbiter(HandlerWaitable):
    """A condition to wait for. Await, yield, `wait()` for or activate it, any number of times."""

    def __init__(self, *args, **kwargs):
        raise TypeError("an Arbiter cannot be instantiated; call receive(), choice() or the like")

    def __dealloc__(self):
        if self.unused_name != NULL:
            ccr_warn_unused(self.unused_name)

    def wait(self, timeout=None):
        """Block until the arbiter fires, and return its value."""
        self.claim_for_use(False)
        cdef ccr_time duration = to_timeout(timeout)
        cdef PyObject* value
        raise_if_cancelled()
        if self.try_fast_path(&value) == FIRED:
            return ccr_steal(value)
        return block_on(self, duration)

    cdef int finish_init(
        self, const char* name, Py_ssize_t node_count, object handler, CallStyle call_style
    ) except -1:
        """Finish construction. Call it last, so that a rejected arbiter causes no warning."""
        if handler is not None:
            check_task_function(handler, "handler")
        self.handler = handler
        self.call_style = call_style
        self.node_count = node_count
        self.unused_name = name
        return 0

    cdef bint is_awaited_when_returned(self, bint by_handler) noexcept:
        return by_handler and not self.persistent

    cdef object get_handler_body(self, object result):
        return as_handler_body(self.handler, result)

    cdef Py_ssize_t count_nodes(self) except -1:
        if self.node_count == 0:
            raise create_uninitialized_error(self)
        return self.node_count

    cdef int claim_for_use(self, bint persistent_allowed) except -1:
        self.count_nodes()
        if self.unused_name != NULL:
            self.unused_name = NULL
        if self.persistent and not persistent_allowed:
            raise ValueError(
                f"{self!r} is persistent, so it can only be activated: "
                "it cannot be waited for, or be a branch of a choice"
            )
        return 0
