from .clock cimport VirtualClock
from .csrc cimport *


cdef class JobRunner:
    cdef bint hosts_bodies  # each task's body runs as an asyncio task
    cdef ccr_counter job_count

    cdef int host_body(self, object task) except -1
    cdef object intercept_error(self, object task, object error)
    cdef bint needs_current_thread(self) except -1
    cdef void update_timer(self) noexcept


cdef class Pool:
    cdef JobRunner runner  # None if the pool has threads, or is simulated
    cdef ccr_sched* sched
    cdef ccr_timers timers
    cdef readonly str name
    cdef object prepare_thread
    cdef public object is_deadlocked  # a predicate, called when every thread is blocked
    cdef set threads
    cdef set worker_mains  # one WorkerMain for each running worker
    cdef VirtualClock clock  # None outside a simulation
    cdef uint16_t generation  # `ccr_generation` at creation; differs in the child of a fork
    cdef set paused_activations  # paused by a closing thread; guarded by the critical section
    cdef ccr_flag is_closing
    cdef ccr_flag is_cancelling  # every task of the pool is to be cancelled, new ones included
    cdef ccr_flag timers_paused

    cdef int start_worker(self, object start_thread=*) except -1
    cdef ccr_time get_time(self) noexcept
    cdef int fire_timers(self) except -1
    cdef int set_timer(self, ccr_timer* timer, ccr_time deadline) except -1
    cdef object create_closed_error(self)


cdef class RunQueue:
    cdef ccr_run_queue native
    cdef Pool pool
    cdef object limiter
    cdef dict activations  # the live activations if the queue can be suspended, else None

    cdef object activate_waitable(self, object waitable)


cdef class TimerCallback:
    cdef ccr_timer timer

    cdef int fire_timer(self, ccr_time now) except -1


cdef ccr_worker* enter_blocking() except? NULL
cdef bint is_main_thread() noexcept
cdef bint is_event_loop_running() except -1
cdef Pool get_starved_pool(ccr_worker* worker)
cdef list list_started_pools()
