"""Runs the jobs of a pool that has no threads, on the thread of an event loop or a GUI.

Outside `run_jobs`, an eventfd is readable exactly while a job is ready or the pool has shut down,
and a timerfd exactly while a timer is due. One epoll descriptor combines them. During `run_jobs`
neither is updated, so a burst of messages costs no system call.
"""

cimport cython
from cpython.ref cimport Py_INCREF
from posix.unistd cimport close, read, write

import os
import threading
import time

from ..common.exceptions import Cancelled
from ..common.signals import is_from_signal_handler

from ..base.arguments cimport create_uninitialized_error, to_timeout
from ..base.csrc cimport *
from ..base.interrupts cimport call_with_retry
from ..base.pool cimport Pool, is_main_thread
from ..task.lifecycle cimport TaskBase
from .hosted_body cimport BodyHost, ccr_swap_asyncgen_hooks


cdef extern from "<poll.h>":
    cdef struct pollfd:
        int fd
        short events
        short revents
    short POLLIN
    int poll(pollfd* requests, unsigned long count, int milliseconds)

cdef Py_ssize_t TIMER_CHECK_PERIOD = 64  # in jobs
# How long a thread that has just started may take to begin running the loop or the dispatcher.
cdef ccr_time HANDOVER_TIMEOUT = 500 * CCR_MILLISECOND


@cython.final
cdef class PollableRunner(BodyHost):
    """Its critical section guards `poller`, `thread_id`, and attaching the observers."""

    cdef Pool pool
    cdef object poller  # None once it is closed
    cdef int event_fd
    cdef int timer_fd
    cdef bint owns_descriptors
    cdef bint is_event_set  # guarded by the scheduler's lock
    cdef ccr_time timer_deadline  # guarded by the timer heap's lock
    cdef unsigned long creator_id
    cdef readonly unsigned long thread_id  # that last ran the jobs or the loop, or 0
    cdef readonly ccr_flag is_running
    cdef object interruption  # a signal handler's exception, for `run_jobs` to raise

    def __cinit__(self, Pool pool not None, tuple hooks not None, loop, cancelled_type):
        import select

        first_iteration_hook, finalizer = hooks
        Py_INCREF(first_iteration_hook)
        Py_INCREF(finalizer)
        self.generator_hooks[0] = <PyObject*>first_iteration_hook
        self.generator_hooks[1] = <PyObject*>finalizer
        self.timer_deadline = CCR_NEVER
        self.creator_id = PyThread_get_thread_ident()
        if loop is not None:
            self.bind_loop(loop, cancelled_type)
            if self.get_running_loop() is loop:
                self.thread_id = self.creator_id
        self.event_fd, self.timer_fd, self.owns_descriptors = -1, -1, True
        self.event_fd = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self.timer_fd = os.timerfd_create(time.CLOCK_MONOTONIC, flags=os.TFD_CLOEXEC)
        poller = select.epoll()
        poller.register(self.event_fd, select.EPOLLIN)
        poller.register(self.timer_fd, select.EPOLLIN)
        with cython.critical_section(self, pool):
            if pool.runner is not None or pool.clock is not None or pool.threads:
                raise RuntimeError("pool must be unused")
            self.pool, self.poller, pool.runner = pool, poller, self
            ccr_sched_set_observer(pool.sched, set_event, <void*>self)
            self.update_timer()

    def __dealloc__(self):
        close_descriptors(self)

    def fileno(self):
        with cython.critical_section(self):
            poller = self.poller
        if poller is None:
            raise get_pool(self).create_closed_error()
        return poller.fileno()

    def wait_until_ready(self, double timeout):
        cdef pollfd request = pollfd(self.fileno(), POLLIN, 0)
        cdef PyThreadState* state = ccr_detach()
        poll(&request, 1, <int>min(max(timeout, 0) * 1000, 1000))
        ccr_attach(state)

    def close(self):
        """Closes the descriptors. Call it after the pool has shut down."""
        cdef Pool pool = get_pool(self)
        with cython.critical_section(self):
            poller, self.poller = self.poller, None
            if pool.generation == ccr_generation:  # else `abandon` has removed the observers
                ccr_sched_set_observer(pool.sched, NULL, NULL)
                ccr_timers_set_observer(&pool.timers, NULL, NULL)
            close_descriptors(self)
        if poller is not None:
            poller.close()

    def set_task_type(self, type task_type not None):
        """Sets the subclass of asyncio.Task that runs each body. Call it before the first job."""
        if self.job_count != 0:
            raise RuntimeError("task_type cannot change once a job has run")
        with cython.critical_section(self):
            self.task_type = task_type

    def mark_loop_closed(self):
        self.closed_reason = ", because its event loop is closed"

    def is_current_thread(self):
        """Returns True if this thread runs the jobs, or is the most likely to run them next."""
        if self.hosts_bodies:
            if self.get_running_loop() is self.loop:
                return True
            if self.loop.is_running():
                return False
        if self.hosts_bodies or self.thread_id != 0:
            return self.thread_id == PyThread_get_thread_ident()
        # Until the first run, any other thread of the program may yet become the one that runs it.
        return self.creator_id == PyThread_get_thread_ident() and not any([
            not (thread.daemon or thread.ident == self.creator_id)
            for thread in threading.enumerate()
        ])

    def would_deadlock(self):
        return self.needs_current_thread()

    def run_jobs(self, max_seconds, bint runs_all_ready):
        """Runs jobs until none is ready or `max_seconds` have passed, and returns their count.

        With `runs_all_ready`, it runs at least as many jobs as are ready at the start.
        """
        cdef Pool pool = get_pool(self)
        cdef ccr_time deadline = ccr_time_add(ccr_now(), to_timeout(max_seconds))
        cdef ccr_thread* thread = ccr_this_thread()
        cdef PyObject* outer_task = thread.running_task
        cdef bint was_in_loop_dispatcher = thread.is_in_loop_dispatcher
        if pool.sched.stopped:
            return 0
        if not ccr_flag_acquire(&self.is_running):
            raise RuntimeError(f"the jobs of dispatcher {pool.name!r} are already running")
        cdef Py_ssize_t initial_count = self.job_count
        self.thread_id = PyThread_get_thread_ident()
        thread.running_task, thread.is_in_loop_dispatcher = NULL, self.hosts_bodies
        pool.sched.yield_deadline = deadline
        ccr_idle_begin_external_run(pool.sched)
        ccr_timers_set_observer(&pool.timers, NULL, NULL)
        ccr_swap_asyncgen_hooks(self.generator_hooks)
        try:
            run_until(self, deadline, runs_all_ready)
        finally:
            ccr_swap_asyncgen_hooks(self.generator_hooks)
            thread.running_task, thread.is_in_loop_dispatcher = outer_task, was_in_loop_dispatcher
            interruption, self.interruption = self.interruption, None
            ccr_flag_set(&self.is_running, False)
            if pool.generation == ccr_generation:  # else a job has forked, and this is the child
                self.update_timer()
                ccr_idle_end_external_run(pool.sched)
        if interruption is not None:
            raise interruption
        return self.job_count - initial_count

    cdef void update_timer(self) noexcept:
        with cython.critical_section(self):
            if self.poller is not None and self.pool.generation == ccr_generation:
                ccr_timers_set_observer(&self.pool.timers, set_timer, <void*>self)

    cdef bint needs_current_thread(self) except -1:
        cdef ccr_time deadline = ccr_now() + HANDOVER_TIMEOUT
        while self.is_current_thread():
            if self.hosts_bodies:
                is_bound = self.get_running_loop() is self.loop
            else:
                is_bound = self.thread_id != 0
            if is_bound or threading.active_count() == 1 or ccr_now() >= deadline:
                return True
            time.sleep(0.001)
        return False

    cdef object intercept_error(self, object task, object error):
        """A signal handler's exception cancels the task that it interrupts, and then propagates."""
        if task is not None and not (
            is_main_thread() and self.is_running
            and call_with_retry(is_from_signal_handler, (error,))
        ):
            return error
        self.interruption = error
        if task is not None:
            ccr_flag_set(&(<TaskBase>task).cancel_requested, True)
        return Cancelled()


cdef Pool get_pool(PollableRunner self):
    if self.pool is None:
        raise create_uninitialized_error(self)
    return self.pool


cdef void close_descriptors(PollableRunner self) noexcept:
    if self.owns_descriptors:
        self.owns_descriptors = False
        close(self.event_fd)
        close(self.timer_fd)


cdef int run_until(PollableRunner self, ccr_time deadline, bint runs_all_ready) except -1:
    cdef ccr_sched* sched = self.pool.sched
    cdef ccr_job* job
    cdef Py_ssize_t count = 0, min_count = 1
    self.pool.fire_timers()
    if runs_all_ready:
        ccr_lock_acquire(&sched.lock)
        min_count = ccr_ready_list_count_jobs(&sched.ready)
        ccr_lock_release(&sched.lock)
    while not sched.stopped and self.interruption is None:
        job = ccr_sched_pop(sched) if count < min_count or ccr_now() < deadline else NULL
        if job == NULL:
            break
        count += 1
        ccr_counter_add(&self.job_count, 1)
        job.run(job)
        if count % TIMER_CHECK_PERIOD == 0:
            self.pool.fire_timers()
            PyErr_CheckSignals()
    return 0


cdef void set_event(void* runner, ccr_bool is_ready) noexcept:
    """May be called without the GIL, so it must not change a reference count."""
    cdef uint64_t counter = 1
    if is_ready != (<PollableRunner>runner).is_event_set:
        (<PollableRunner>runner).is_event_set = is_ready
        if is_ready:
            write((<PollableRunner>runner).event_fd, &counter, sizeof(counter))
        else:
            read((<PollableRunner>runner).event_fd, &counter, sizeof(counter))


cdef void set_timer(void* runner, ccr_time deadline) noexcept:
    if (<PollableRunner>runner).pool.timers_paused:
        deadline = CCR_NEVER
    if deadline != (<PollableRunner>runner).timer_deadline:
        (<PollableRunner>runner).timer_deadline = deadline
        ccr_os_set_timer_fd((<PollableRunner>runner).timer_fd, deadline)
