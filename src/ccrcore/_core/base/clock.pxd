from .csrc cimport *


# The longest time for which the main thread blocks without running signal handlers. A signal that
# is delivered to another thread, or just before the main thread parks, does not wake it.
cdef enum:
    SIGNAL_CHECK_INTERVAL_NS = 40_000_000


cdef class VirtualClock:
    cdef ccr_time time
    cdef ccr_counter random_counter  # the position in the simulation's random sequence
    cdef object __weakref__

    cdef int park(self, object awaiter, ccr_parker* parker, ccr_time deadline) except -1


cdef uint64_t generate_random_below(ccr_counter* random_counter, uint64_t bound) noexcept
cdef ccr_time get_thread_epoch() except -1
cdef bint get_oldest_arrival(ccr_queue* queue, ccr_time* arrival) noexcept


cdef inline ccr_time get_thread_time() noexcept:
    """Return the time on this thread's clock, which is virtual in a simulation."""
    cdef PyObject* clock = ccr_this_thread().clock
    return ccr_now() if clock == NULL else (<VirtualClock>clock).time
