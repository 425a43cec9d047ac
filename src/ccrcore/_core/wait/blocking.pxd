from ..base.csrc cimport ccr_bool, ccr_time
from .awaiter cimport Awaiter, Waitable

ctypedef ccr_bool (*Condition)(void*) noexcept


cdef enum SpinResult:
    SPIN_SKIPPED
    SPIN_FAILED
    SPIN_SUCCEEDED


cdef object block_on(Waitable waitable, ccr_time timeout)
cdef bint block_until(Waitable waitable, ccr_time timeout) except -1
cdef object run_blocking(object body)
cdef int raise_if_cancelled() except -1
cdef SpinResult spin_until(Condition is_ready, void* argument) noexcept
cdef object block_after_spin(Waitable waitable, SpinResult spin)
cdef int park_thread(
    Awaiter awaiter, ccr_time deadline, bint should_spin, bint detects_deadlock=*
) except -1
