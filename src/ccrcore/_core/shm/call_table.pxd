from ..base.csrc cimport *
from ..stdlib.future cimport NativeFuture
from .channel cimport Channel
from .shm_csrc cimport ccr_shm_ticket


cdef enum CallState:
    DEFERRED  # in the backlog
    ENCODING
    QUEUED  # in the channel, or taken by a worker
    REMOVED


cdef class CallTable:
    cdef readonly Channel calls
    cdef readonly Channel results
    cdef public Py_ssize_t worker_count
    cdef Py_ssize_t max_workers
    cdef type future_class
    cdef uint16_t generation
    cdef ccr_parker standby_parker
    cdef ccr_flag has_polling_caller  # a hint: the manager thread need not wait on `results`
    # The table's critical section guards the fields below, and those of each RemoteCall.
    cdef dict unfinished  # the calls by id, oldest first
    cdef object backlog
    cdef uint64_t last_call_id
    cdef size_t queued_bytes
    cdef Py_ssize_t queued_count
    cdef readonly bint is_closed

    cdef int poll_results(self, NativeFuture future) except -1
    cdef int wake_manager(self) except -1
    cdef void end_standby(self) noexcept
    cdef NativeFuture remove_call(self, uint64_t call_id)
    cdef int queue_backlog(self) except -1


cdef int fail_call(NativeFuture future, object error) except -1
cdef int log_callback_error(NativeFuture future) except -1
