from ..base.csrc cimport *
from ..wait.awaiter cimport Waitable


# `done()` is true from CANCELLED on; `wait` and `as_completed` count a future from NOTIFIED on.
cdef enum State:
    PENDING
    RUNNING
    CANCELLED
    NOTIFIED
    FINISHED


cdef class Observers:
    cdef list callbacks
    cdef list completion_queues  # for the drop-in `wait` and `as_completed`
    cdef list waiters  # for the standard `wait` and `as_completed`; guarded by `condition`
    cdef object condition


cdef class NativeFuture:
    cdef ccr_latch done_latch
    cdef ccr_job job  # `run_queue` is NULL without a pool, and may dangle once the future is done
    # The future's critical section guards the fields below, and those of `observers`.
    cdef object function
    cdef object arguments  # a tuple, unless `has_one_argument`
    cdef object keyword_names  # of the trailing `arguments`, or None
    cdef object value
    cdef object error
    cdef Observers observers
    cdef uint8_t state
    cdef ccr_bool has_one_argument
    cdef uint16_t generation
    cdef uint32_t worker_id  # of the thread that runs the call; see `get_worker_id`


cdef class FutureCompletion(Waitable):
    cdef NativeFuture future


cdef inline uint32_t get_worker_id() noexcept:
    """Identifies this thread within its pool. Returns 0 if it is not a worker."""
    cdef ccr_worker* worker = ccr_this_worker
    return 0 if worker == NULL else worker.index + 1


cdef int run_call(NativeFuture future, ccr_counter* unfinished_count) except -1
cdef int fail_pending_call(NativeFuture future, object error) except -1
