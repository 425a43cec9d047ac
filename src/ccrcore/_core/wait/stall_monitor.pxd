# Returns True if it must be called again, even without a new request.
ctypedef bint (*StallCheck)() except -1

cdef void retain_stall_monitor(StallCheck check) noexcept
cdef void release_stall_monitor() noexcept
cdef int start_stall_monitor() except -1
cdef void request_stall_check() noexcept
