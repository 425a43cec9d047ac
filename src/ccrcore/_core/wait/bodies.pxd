from ..base.csrc cimport *


cdef object as_body(object function, object result)
cdef object as_handler_body(object function, object result)
cdef int check_task_function(object function, str name) except -1
cdef object get_inner_body(object body)
cdef object as_waitable(object value)
