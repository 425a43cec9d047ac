cdef bint handles_signals() except -1
cdef object get_lock(object condition)
cdef int notify_all(object condition) except -1
