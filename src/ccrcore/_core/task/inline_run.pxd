from .lifecycle cimport TaskBase


cdef int set_calling_task(TaskBase task, TaskBase calling_task) except -1
cdef int run_inline(TaskBase task) except -1
