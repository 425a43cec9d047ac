from .csrc cimport ccr_time, ccr_word


cdef ccr_time to_duration(object seconds, str name) except -1
cdef Py_ssize_t to_count(object count, str name, Py_ssize_t maximum) except -1
cdef ccr_word to_word(object number) except? 0
cdef int check_callable(object function, str name) except -1
cdef object create_uninitialized_error(object instance)


cdef inline ccr_time to_timeout(object timeout) except -1:
    return 0x7FFFFFFFFFFFFFFF if timeout is None else to_duration(timeout, "timeout")
