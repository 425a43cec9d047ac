"""The sources of nondeterminism that a simulation replaces: time, randomness and parking.

A thread uses the `VirtualClock` in `ccr_thread.clock`, or the monotonic clock if that is NULL.
"""

SIGNAL_CHECK_INTERVAL = <double>SIGNAL_CHECK_INTERVAL_NS / CCR_SECOND


cdef extern from "port/queue.h":
    ccr_time (*ccr_queue_clock)() noexcept
    ccr_time ccr_locked_get_oldest_arrival(ccr_queue* queue)


cdef class VirtualClock:
    """The clock of a simulated pool, and of each thread in that simulation."""

    cdef int park(self, object awaiter, ccr_parker* parker, ccr_time deadline) except -1:
        """Block until `parker` has a token or the clock reaches `deadline`."""
        raise NotImplementedError


cdef uint64_t generate_random_below(ccr_counter* random_counter, uint64_t bound) noexcept:
    """SplitMix64."""
    cdef uint64_t bits = <uint64_t>ccr_counter_add(random_counter, 1) * 0x9E3779B97F4A7C15ULL
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL
    return (bits ^ (bits >> 31)) % bound


cdef ccr_time read_arrival_clock() noexcept:
    """Return the time, negated if it is virtual. Touches no refcount, so needs no GIL."""
    return get_thread_time() if ccr_this_thread().clock == NULL else -get_thread_time()


ccr_queue_clock = read_arrival_clock


cdef bint get_oldest_arrival(ccr_queue* queue, ccr_time* arrival) noexcept:
    """Store when the oldest item arrived, on this thread's clock. False if `queue` is empty.

    `arrival` gets 0 if there was no memory to record the time.
    """
    ccr_queue_lock(queue)
    cdef bint has_item = ccr_locked_get_length(queue) > 0
    cdef ccr_time recorded = ccr_locked_get_oldest_arrival(queue) if has_item else 0
    ccr_queue_unlock(queue)
    arrival[0] = max(recorded, -recorded)
    return has_item


cdef ccr_time get_thread_epoch() except -1:
    """Return the time on this thread's clock at which `now()` is 0."""
    cdef PyObject* clock = ccr_this_thread().clock
    return 0 if clock == NULL else (<VirtualClock>clock).time - <ccr_time>(<object>clock).now


def now():
    """Return `time.monotonic()`, or in a Simulation the virtual seconds since it began."""
    return (get_thread_time() - get_thread_epoch()) / <double>CCR_SECOND


def get_current_clock():
    """Return this thread's `VirtualClock`, or None outside a simulation."""
    cdef PyObject* clock = ccr_this_thread().clock
    return None if clock == NULL else <object>clock
