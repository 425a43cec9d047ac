cdef class SelectorLoop:
    cdef object loop
    cdef object handle_class
    cdef int epoll_fd


cdef SelectorLoop create_selector_loop(object loop)
cdef bint is_standard_method(object owner, str name) except -1
cdef bint may_run_iterations(SelectorLoop selector_loop) except -1
cdef bint run_iteration(SelectorLoop selector_loop, int ignored_fd) except -1
