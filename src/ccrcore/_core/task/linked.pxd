from .lifecycle cimport TaskBase


cdef object new_linked_wait(TaskBase task)
