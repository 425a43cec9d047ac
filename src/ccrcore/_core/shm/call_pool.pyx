"""Completes a process pool's futures from its result channel.

The manager thread can handle every record. A thread in `result()` polls the channel first, which
saves two wake-ups, and the manager then stands by. A polling thread may hold locks or run signal
handlers, so it runs no Python code: it forwards what needs a callback or pickle to the manager.
"""

cimport cython

import time
from _collections import deque

from ..base.threads import get_cpu_count
from .remote_errors import unpack_error

from ..base.csrc cimport *
from ..stdlib.future cimport FINISHED, PENDING, NativeFuture
from .call_records cimport *
from .call_table cimport CallTable, fail_call, log_callback_error
from .channel cimport Record
from .shm_csrc cimport *

cdef extern from "base/parker.h":
    bint ccr_spin(ccr_bool (*is_ready)(void*) noexcept, void* argument)

# The longest time for which the manager leaves a result in the channel.
cdef ccr_time MAX_RESULT_DELAY = CCR_MILLISECOND
cdef ccr_time MIN_BATCH_DELAY = 50 * CCR_MICROSECOND
cdef Py_ssize_t MAX_BATCH_LENGTH = 1024
cdef dict WORKER_STATUSES = {
    WORKER_READY: "ready", WORKER_RETIRED: "retired", INITIALIZER_FAILED: "initializer failed"
}


ctypedef struct PollTarget:
    ccr_shm_queue* results
    ccr_latch* done_latch


cdef ccr_bool is_poll_ready(void* argument) noexcept:
    cdef PollTarget* target = <PollTarget*>argument
    return ccr_shm_get_length(target.results) > 0 or ccr_latch_is_open(target.done_latch)


@cython.final
@cython.no_gc_clear
cdef class CallPool(CallTable):
    cdef public Py_ssize_t startup_failure_count  # since a worker last became ready
    cdef Py_ssize_t cpu_count
    cdef ccr_flag is_interrupted
    cdef ccr_flag is_flushing
    cdef ccr_flag is_polled  # held by the one caller that may take records
    cdef object forwarded_records  # each is a record's bytearray, or a future and its value
    # Only for the manager thread.
    cdef dict worker_statuses
    cdef ccr_time sample_time
    cdef uint64_t sample_head_count

    def __cinit__(self, future_class, max_workers):
        self.forwarded_records, self.worker_statuses = deque(), {}
        self.cpu_count = get_cpu_count()

    def serve_results(self):
        """Returns after `interrupt`, or once the pool is closed and has no unfinished call."""
        while True:
            handle_records(self, MAX_BATCH_LENGTH)
            self.queue_backlog()
            if self.is_interrupted or (self.is_closed and not self.unfinished):
                ccr_flag_set(&self.is_interrupted, False)
                return
            if not self.forwarded_records:
                wait_for_records(self)

    def flush_results(self):
        """Handles every record that was put before this call, whichever thread has taken it."""
        ccr_flag_set(&self.is_flushing, True)
        while not ccr_flag_acquire(&self.is_polled):
            time.sleep(0.0001)
        try:
            handle_records(self, ccr_shm_get_length(&self.results.native))
        finally:
            ccr_flag_release(&self.is_polled)
            ccr_flag_set(&self.is_flushing, False)

    def interrupt(self, _reference=None, /):
        """Makes `serve_results` return. It can be a weak reference's callback."""
        ccr_flag_set(&self.is_interrupted, True)
        self.wake_manager()

    def pop_worker_status(self, worker_id):
        return self.worker_statuses.pop(worker_id, "starting")

    cdef int poll_results(self, NativeFuture future) except -1:
        cdef bint must_wake_manager = True
        cdef list finished_futures = []
        if may_poll(self) and ccr_flag_acquire(&self.is_polled):
            try:
                ccr_flag_set(&self.has_polling_caller, True)
                must_wake_manager = not poll_until_done(self, future, finished_futures)
            finally:
                ccr_flag_release(&self.is_polled)
                if must_wake_manager:
                    self.wake_manager()
                for finished in finished_futures:
                    (<NativeFuture>finished).arguments = None  # this may run finalizers
        if future.state == PENDING:
            self.end_standby()
        return 0


cdef inline bint may_poll(CallPool pool) except -1:
    """Only the manager thread queues the backlog or schedules a trim, as both run Python code."""
    return not pool.is_flushing and not pool.backlog and (
        pool.results.trim_generation != 0 or ccr_shm_count_excess_bytes(&pool.results.native) == 0
    )


cdef bint poll_until_done(CallPool pool, NativeFuture future, list finished_futures) except -1:
    """Returns False if it took a record that is meant for the manager thread."""
    cdef Record record
    cdef PollTarget target = PollTarget(&pool.results.native, &future.done_latch)
    cdef PyThreadState* state
    cdef bint is_ready
    while future.state == PENDING and may_poll(pool):
        if not is_poll_ready(&target):
            if len(pool.unfinished) >= max(2, pool.cpu_count):  # the workers need every CPU
                break
            state = ccr_detach()
            is_ready = ccr_spin(is_poll_ready, &target)
            ccr_attach(state)
            if not is_ready:
                break
        taken = pool.results.try_take(&record, 0, 0)
        if taken is None:
            break
        if not try_finish(pool, &record, taken, finished_futures):
            return False
    return True


cdef bint try_finish(CallPool pool, Record* record, object taken, list finished_futures) except -1:
    """Completes a future on a polling thread, or forwards its record and returns False."""
    cdef Trailer trailer = read_trailer(record, taken)
    if trailer.kind != PLAIN_VALUE:
        if taken is True:
            taken = bytearray(record.inline_bytes[:record.size])
        else:  # it may have been sized for a larger record, which the manager then took
            del taken[record.size:]
        pool.forwarded_records.append(taken)
        return False
    value = decode_payload(record, taken)
    cdef NativeFuture future = pool.remove_call(trailer.subject_id)
    if future is None:
        return True
    if not finish_unobserved(future, value):
        pool.forwarded_records.append((future, value))
        return False
    finished_futures.append(future)
    return True


cdef bint finish_unobserved(NativeFuture future, object value) except -1:
    with cython.critical_section(future):
        if future.observers is not None or future.state != PENDING:
            return False
        value, future.value = future.value, value
        future.state = FINISHED
    ccr_latch_open(&future.done_latch)
    return True


cdef int handle_records(CallPool pool, Py_ssize_t max_count) except -1:
    """Handles the forwarded records, and then up to `max_count` from the channel."""
    cdef Record record
    while pool.forwarded_records:
        taken = pool.forwarded_records.popleft()
        if type(taken) is tuple:
            finish_future(taken[0], taken[1])
        else:
            record.size = len(taken)
            handle_record(pool, &record, taken)
    for _ in range(max_count):
        taken = pool.results.take(&record, 0, 0)
        if taken is None:
            break
        handle_record(pool, &record, taken)
    return 0


cdef int handle_record(CallPool pool, Record* record, object taken) except -1:
    cdef Trailer trailer = read_trailer(record, taken)
    if trailer.kind >= WORKER_READY:
        pool.worker_statuses[trailer.subject_id] = WORKER_STATUSES[trailer.kind]
        if trailer.kind == WORKER_READY:
            pool.startup_failure_count = 0
    if not PLAIN_VALUE <= trailer.kind <= ERROR:
        return 0
    try:
        value = decode_payload(record, taken)
        if trailer.kind == ERROR:
            value = unpack_error(*value)
    except BaseException as error:
        value, trailer.kind = error, ERROR
    cdef NativeFuture future = pool.remove_call(trailer.subject_id)
    return fail_call(future, value) if trailer.kind == ERROR else finish_future(future, value)


cdef int finish_future(NativeFuture future, object value) except -1:
    try:
        if future is not None:
            future.arguments = None
            if not finish_unobserved(future, value):
                future.set_result(value)
    except BaseException:
        log_callback_error(future)
    return 0


cdef ccr_time compute_batch_delay(CallPool pool) noexcept:
    """With many short calls queued, a wake-up for each result would take CPU from the workers. So
    the manager sleeps while they start up to a quarter of those calls, at their recent rate."""
    cdef uint64_t head_count = ccr_shm_get_head_count(&pool.calls.native)
    cdef ccr_time now = ccr_now(), elapsed = now - pool.sample_time
    cdef ccr_time started_count = head_count - pool.sample_head_count
    pool.sample_time, pool.sample_head_count = now, head_count
    if elapsed >= started_count * MAX_RESULT_DELAY:
        return 0
    cdef ccr_time queued_count = ccr_shm_get_length(&pool.calls.native)
    return min(MAX_RESULT_DELAY, elapsed // started_count * (queued_count // 4))


cdef int wait_for_records(CallPool pool) except -1:
    cdef ccr_time delay = compute_batch_delay(pool)
    cdef PyThreadState* state
    if delay >= MIN_BATCH_DELAY and ccr_shm_get_length(&pool.results.native) == 0:
        sleep_for(delay)
    elif pool.has_polling_caller:
        ccr_flag_set(&pool.has_polling_caller, False)
        state = ccr_detach()
        ccr_park(&pool.standby_parker, ccr_now() + MAX_RESULT_DELAY)
        ccr_attach(state)
    else:
        pool.results.wait(CCR_SHM_HAS_ITEM, CCR_NEVER)
    return 0
