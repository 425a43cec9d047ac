from .csrc cimport ccr_flag


cdef class FailureLog:
    cdef list errors
    cdef readonly Py_ssize_t count

    cdef int add(self, object error) except -1
    cdef int merge(self, FailureLog other) except -1


cdef class Failure:
    cdef object error
    cdef object traceback
    cdef object queue
    cdef FailureLog member_log  # the members of `error`, if it is an activation's exception group
    cdef ccr_flag is_handled  # retrieved or reported
    cdef object __weakref__

    cdef object receive_error(self)


cdef Failure new_failure(object error, object queue, bint is_retrieved, FailureLog member_log)
cdef int report_to_queue(object error, object queue, FailureLog failure_log) except -1
cdef bint post_to_causalities(object context, object error) except -1
cdef int explain_if_missing_loop(object error) except -1
cdef object create_group(FailureLog failure_log, str message)
