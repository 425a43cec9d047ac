from .awaiter cimport CallStyle, HandlerWaitable


cdef class Arbiter(HandlerWaitable):
    cdef const char* unused_name  # the name for the "never used" warning; NULL after the first use
    cdef Py_ssize_t node_count
    cdef bint persistent

    cdef int finish_init(
        self, const char* name, Py_ssize_t node_count, object handler, CallStyle call_style
    ) except -1
