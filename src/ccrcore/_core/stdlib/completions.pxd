cdef int invoke_callback(object future, object callback) except -1
cdef int invoke_callbacks(object future, list callbacks) except -1
