from ..wait.awaiter cimport WaitOwner


cdef int run_done_callbacks(WaitOwner task, list callbacks) except -1
