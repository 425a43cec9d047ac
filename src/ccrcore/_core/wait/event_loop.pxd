from .waiter cimport Waiter


cdef object get_running_loop()
cdef int reject_in_simulation(object callback, object context) except -1
cdef int suspend_in_loop(Waiter awaiter, object callback, object context) except -1
cdef bint enable_notifications(object loop) except -1
cdef object get_ready_handles(object loop)
cdef bint notify_loop(object loop) except -1
