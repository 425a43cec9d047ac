from ..base.csrc cimport *
from .lifecycle cimport TaskBase


cdef class Task(TaskBase):
    cdef bint is_constructible(self) noexcept


cdef int wait_until_ended(Task task, ccr_time timeout) except -1
