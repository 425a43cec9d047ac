"""A dispatcher's scheduler and timer heap, and the threads that run them.

A worker that is about to block calls `enter_blocking`, so that `parallelism` workers stay runnable.
A pool is in `started_pools` from `start` until `try_shutdown` succeeds.
"""

cimport cython

import os
import sys
import threading
import time

from .threads import create_thread
from .threads import start_thread as start_new_thread

from .arguments cimport create_uninitialized_error
from .run_state cimport ccr_get_run_state, ccr_run_state_reset_after_fork

cdef int SPARE_THREAD_LIMIT = 1000
MAX_SPARE_THREADS = SPARE_THREAD_LIMIT

# Shutdown polls for changes that do not advance the epoch, such as a growing backlog of jobs.
cdef ccr_time SHUTDOWN_POLL_INTERVAL = 20 * CCR_MILLISECOND

ccr_gil_protected = CCR_HAS_GIL

cdef unsigned long main_thread_id = threading.main_thread().ident

# A thread yields the GIL, or stops for the free-threaded collector, only while it runs bytecode.
cdef object empty_python_function = eval("lambda: None", {})


ctypedef struct WorkerState:
    PyThreadState* detached_state
    PyObject* pool


cdef set started_pools = set()


cdef list list_started_pools():
    return list(started_pools.copy())


cdef bint is_main_thread() noexcept:
    return PyThread_get_thread_ident() == main_thread_id


cdef bint is_event_loop_running() except -1:
    """Return True if this thread is running an asyncio loop. It does not import asyncio."""
    get_running_loop = getattr(sys.modules.get("asyncio.events"), "_get_running_loop", None)
    return get_running_loop is not None and get_running_loop() is not None


cdef void attach_worker(ccr_worker* worker) noexcept:
    ccr_attach((<WorkerState*>worker.host_state).detached_state)


cdef void detach_worker(ccr_worker* worker) noexcept:
    if not CCR_HAS_GIL:
        empty_python_function()  # merges the decrefs that other threads queued for this one
    (<WorkerState*>worker.host_state).detached_state = ccr_detach()


cdef inline PyObject* get_worker_pool(ccr_worker* worker) noexcept:
    return (<WorkerState*>worker.host_state).pool


cdef void run_maintenance(ccr_worker* worker) noexcept:
    # The clock thread would wait milliseconds for the GIL that this worker holds.
    if CCR_HAS_GIL and (<Pool>get_worker_pool(worker)).timers.due:
        (<Pool>get_worker_pool(worker)).fire_timers()
    empty_python_function()


cdef ccr_host python_host = ccr_host(
    attach=attach_worker, detach=detach_worker, run_maintenance=run_maintenance
)


cdef ccr_worker* enter_blocking() except? NULL:
    """Mark the current worker blocked, and start a spare thread if one is needed.

    Return the worker, which the caller passes to `ccr_idle_unblock`, or NULL if none was marked.
    """
    cdef ccr_worker* worker = ccr_this_worker
    if not ccr_idle_may_block(worker):
        return NULL
    ccr_worker_block(worker)
    try:
        (<Pool>get_worker_pool(worker)).start_worker()
    except BaseException as error:
        # An exiting process may refuse new threads. The unblocked workers can run the jobs.
        if (type(error) is RuntimeError
                and worker.sched.thread_count > worker.sched.blocked_count):
            return worker
        ccr_idle_unblock(worker)
        raise
    return worker


cdef Pool get_starved_pool(ccr_worker* worker):
    """Return the worker's pool if all its threads are blocked and it can start no more."""
    cdef ccr_sched* sched = worker.sched
    if sched.blocked_count < sched.parallelism + SPARE_THREAD_LIMIT:
        return None
    return <Pool>get_worker_pool(worker)


cdef bytes truncate_thread_name(str name):
    """Fit `name` into Linux's 15 bytes, keeping the suffix that identifies the thread."""
    stem, dash, role = name.encode(errors="replace").rpartition(b"-")
    return stem[:14 - len(role)] + dash + role


@cython.internal
@cython.final
cdef class WorkerMain:
    """The entry point of a worker thread. Only the first call runs the worker loop."""

    cdef Pool pool
    cdef ccr_worker* worker
    cdef ccr_flag has_started
    cdef ccr_flag runs_task
    cdef char padding[128]  # against false sharing: `runs_task` is written for every task

    def __call__(self):
        if self.pool is None or ccr_this_worker != NULL or not ccr_flag_acquire(&self.has_started):
            return
        cdef WorkerState state = WorkerState(NULL, <PyObject*>self.pool)
        self.worker.host_state = &state
        self.pool.worker_mains.add(self)
        ccr_get_run_state().runs_task_flag = &self.runs_task
        ccr_worker_run(self.worker)
        ccr_get_run_state().runs_task_flag = NULL
        self.pool.worker_mains.discard(self)


cdef class JobRunner:
    """Runs the jobs of a pool that has no threads. dispatch/job_runner.pyx implements it."""

    cdef int host_body(self, object task) except -1:
        raise NotImplementedError

    cdef object intercept_error(self, object task, object error):
        """Return the error with which `task` ends, after its code has raised `error`."""
        return error

    cdef bint needs_current_thread(self) except -1:
        """Return True if no job can run while the current thread is blocked."""
        return False

    cdef void update_timer(self) noexcept:
        pass


@cython.final
@cython.no_gc_clear
cdef class Pool:
    def __cinit__(
        self, int parallelism, str name not None, prepare_thread, bint allows_spare_threads=True
    ):
        if not 0 < parallelism <= 0xFFFF:
            raise ValueError(f"threads must be from 1 to 65535, not {parallelism}")
        ccr_timers_init(&self.timers)
        self.sched = ccr_sched_create(
            &python_host, parallelism, MAX_SPARE_THREADS if allows_spare_threads else 0
        )
        if self.sched == NULL:
            raise MemoryError
        self.name = name
        self.prepare_thread = prepare_thread
        self.threads = set()
        self.worker_mains = set()
        self.is_deadlocked = bool
        self.generation = ccr_generation

    def __dealloc__(self):
        if self.sched != NULL:
            ccr_sched_destroy(self.sched)
        ccr_timers_destroy(&self.timers)

    def start(self, on_stop):
        """Start the timer thread and the workers. The timer thread calls `on_stop` as it exits."""
        self.start_thread("clock", lambda: (self._run_timers(), on_stop()))
        started_pools.add(self)
        while self.start_worker():
            pass

    def start_thread(self, str role not None, body):
        # A daemon thread: the interpreter joins non-daemon threads before it runs exit hooks.
        thread = create_thread(lambda: self._run_thread(body), f"{self.name}-{role}")
        self.threads.add(thread)
        try:
            start_new_thread(thread)
        except RuntimeError:
            self.threads.discard(thread)
            raise

    def _run_thread(self, body):
        thread = threading.current_thread()
        ccr_os_name_thread(truncate_thread_name(thread.name))
        self.prepare_thread()
        body()
        if not self.sched.stopped:
            self.threads.discard(thread)

    cdef int start_worker(self, object start_thread=None) except -1:
        """Start a worker if fewer than `parallelism` are unblocked. Return True if one started."""
        cdef WorkerMain worker_main = WorkerMain.__new__(WorkerMain)
        cdef ccr_reserve_status status = ccr_idle_reserve_worker(self.sched, &worker_main.worker)
        if status == CCR_POOL_FULL or status == CCR_TOO_MANY_THREADS:
            return False
        if status == CCR_RESERVE_NO_MEMORY:
            raise MemoryError
        worker_main.pool = self
        try:
            (start_thread or self.start_thread)(str(worker_main.worker.index), worker_main)
        except BaseException:
            if ccr_flag_acquire(&worker_main.has_started):
                ccr_idle_cancel_reservation(worker_main.worker)
            raise
        return True

    def _run_timers(self):
        cdef PyThreadState* state
        while not self.sched.stopped:
            state = ccr_detach()
            ccr_timers_sleep(&self.timers)
            ccr_attach(state)
            if self.timers_paused:
                time.sleep(0.001)
            self.fire_timers()

    cdef ccr_time get_time(self) noexcept:
        return ccr_now() if self.clock is None else self.clock.time

    def monotonic(self):
        return time.monotonic() if self.clock is None else self.clock.now / 1e9

    cdef int fire_timers(self) except -1:
        cdef ccr_time now = self.get_time()
        cdef ccr_timer* timer
        while not self.timers_paused:
            timer = ccr_timers_pop_due(&self.timers, now)
            if timer == NULL:
                break
            run_timer_callback(timer, now)
        return 0

    cdef int set_timer(self, ccr_timer* timer, ccr_time deadline) except -1:
        cdef ccr_status status = ccr_timers_arm(&self.timers, timer, deadline)
        if status == CCR_NO_MEMORY:
            raise MemoryError
        if status == CCR_CLOSED:
            raise self.create_closed_error()
        return 0

    cdef object create_closed_error(self):
        if self.generation != ccr_generation:
            return RuntimeError(
                f"dispatcher {self.name!r} was inherited through fork and has no threads; "
                "create a new dispatcher in this process"
            )
        reason = "" if self.runner is None else getattr(self.runner, "closed_reason", "")
        return RuntimeError(f"dispatcher {self.name!r} is closed{reason}")

    def check_open(self):
        if self.sched.stopped:
            raise self.create_closed_error()

    @property
    def closed(self):
        return self.sched.stopped

    def mark_closing(self):
        ccr_flag_set(&self.is_closing, True)

    def cancel_new_tasks(self):
        ccr_flag_set(&self.is_cancelling, True)

    def is_running_foreground_task(self):
        return any([(<WorkerMain>main).runs_task for main in self.worker_mains.copy()])

    def get_seconds_to_next_timer(self):
        cdef ccr_time deadline = ccr_timers_get_next_deadline(&self.timers)
        return float("inf") if deadline == CCR_NEVER else (deadline - self.get_time()) / 1e9

    def pause_timers(self, bint paused):
        ccr_flag_set(&self.timers_paused, paused)
        if self.runner is not None:
            self.runner.update_timer()

    def get_quiescence(self):
        """Return whether no job is running or queued, and the epoch of that observation."""
        cdef uint32_t epoch
        is_quiescent = ccr_idle_is_quiescent(self.sched, &epoch)
        return is_quiescent, epoch

    def wait_for_epoch_change(self, uint32_t epoch):
        """Block until the pool next becomes quiescent, for at most SHUTDOWN_POLL_INTERVAL."""
        cdef ccr_worker* worker = enter_blocking()
        cdef PyThreadState* state = ccr_detach()
        ccr_idle_wait_until_quiescent(self.sched, epoch, ccr_now() + SHUTDOWN_POLL_INTERVAL)
        ccr_attach(state)
        if worker != NULL:
            ccr_idle_unblock(worker)

    def try_shutdown(self, bint force=False):
        """Stop the threads and timers if no work remains. Return True if the pool is stopped."""
        if not ccr_idle_try_shutdown(self.sched, force):
            return False
        started_pools.discard(self)
        ccr_timers_stop(&self.timers)
        cdef ccr_timer* timer
        while True:
            timer = ccr_timers_pop_due(&self.timers, CCR_NEVER)
            if timer == NULL:
                return True
            take_timer_callback(timer)

    def get_live_threads(self):
        return self.threads.copy()

    def abandon(self):
        """In the child of a fork, mark an inherited pool as stopped."""
        if self.generation != ccr_generation:
            ccr_sched_abandon(self.sched)
            ccr_timers_stop(&self.timers)
            ccr_timers_set_observer(&self.timers, NULL, NULL)  # the parent shares the timerfd
            self.threads.clear()

    def get_counts(self):
        cdef ccr_sched* sched = self.sched
        cdef uint64_t jobs_run = 0 if self.runner is None else self.runner.job_count
        cdef uint64_t jobs_stolen = 0
        cdef int64_t queued = 0, waiting = sched.task_list.count
        cdef int threads, blocked, index
        ccr_lock_acquire(&sched.lock)
        threads, blocked = sched.thread_count, sched.blocked_count
        queued = sched.ready.job_count
        for index in range(sched.worker_count):
            jobs_run += sched.workers[index].jobs_run
            jobs_stolen += sched.workers[index].jobs_stolen
            waiting += sched.workers[index].task_list.count
            queued += max(0, ccr_deque_size(&sched.workers[index].deque))
        ccr_lock_release(&sched.lock)
        return dict(
            threads=threads, blocked=blocked, queued=queued, waiting=waiting,
            run=jobs_run, stolen=jobs_stolen,
        )


@cython.no_gc_clear
cdef class RunQueue:
    """A FIFO of jobs that all the workers of one pool share."""

    @property
    def _pool(self):
        if self.pool is None:
            raise create_uninitialized_error(self)
        return self.pool

    def _has_pool(self):
        return self.pool is not None

    @property
    def _length(self):
        return self.native.length

    def _track_activations(self):
        if self.pool is None:
            self.activations = {}

    def _list_activations(self):
        return list(self.activations.copy())

    def _set_jobs_suspended(self, bint suspended):
        if suspended or not self._pool.closed:
            self._pool.check_open()
            ccr_sched_set_suspended(&self.native, suspended)

    @property
    def _is_suspended(self):
        return self.native.suspended

    def _bind_pool(self, Pool pool not None, limiter=None):
        with cython.critical_section(self):
            if self.pool is None:
                self.native.sched = pool.sched
                self.limiter = limiter
                ccr_flag_set(&self.native.fifo_only, limiter is not None)
                self.pool = pool
                return
        raise RuntimeError(f"this {type(self).__name__}'s __init__ has already run")

    cdef object activate_waitable(self, object waitable):
        raise TypeError(f"a {type(self).__name__} cannot activate arbiters")


cdef class TimerCallback:
    """A timer that calls `fire_timer`. While it is armed, the heap holds a reference to it."""

    cdef int fire_timer(self, ccr_time now) except -1:
        return 0


cdef TimerCallback sample_callback = TimerCallback()
cdef Py_ssize_t timer_offset = <char*>&sample_callback.timer - <char*><PyObject*>sample_callback


cdef TimerCallback take_timer_callback(ccr_timer* timer):
    """Steal the heap's reference to the callback that contains `timer`."""
    return <TimerCallback>ccr_steal(ccr_container(timer, timer_offset))


cdef void run_timer_callback(ccr_timer* timer, ccr_time now) noexcept:
    take_timer_callback(timer).fire_timer(now)


def reset_after_fork():
    """Run in the child, before the fork hooks of higher layers."""
    global main_thread_id
    main_thread_id = PyThread_get_thread_ident()
    ccr_this_thread().running_task = NULL
    started_pools.clear()
    ccr_run_state_reset_after_fork()
    ccr_os_after_fork()


os.register_at_fork(after_in_child=reset_after_fork)
