"""Runs a pool that has no threads, one job at a time, in the order that ccrcore.testing selects.

A stepper and its pool are bound once, to each other. Virtual time never decreases. A thread's
`clock` owns one reference to the stepper.
"""

cimport cython
from cpython.ref cimport Py_CLEAR, Py_INCREF

import os

from ..base.arguments cimport create_uninitialized_error
from ..base.clock cimport VirtualClock, generate_random_below
from ..base.csrc cimport *
from ..base.pool cimport Pool
from ..wait.waiter cimport Waiter

# Popping a job is linear in its index, so only this many jobs are candidates.
cdef size_t MAX_CANDIDATES = 1024
# This `initial_ready_await_count` makes every await yield, since real threads could switch there.
cdef unsigned ALWAYS_YIELD_COUNT = 1 << 30
# Virtual time starts above 0, which the core reserves for "not yet read".
cdef ccr_time EPOCH = CCR_SECOND


@cython.internal
@cython.final
@cython.no_gc_clear
cdef class BlockedCall:
    cdef Waiter awaiter  # owns `parker`
    cdef ccr_parker* parker
    cdef readonly object pattern
    cdef readonly object deadline

    @property
    def woken(self):
        return self.parker != NULL and ccr_has_token(self.parker)


cdef class Stepper(VirtualClock):
    """Times are nanoseconds since creation. Subclasses define `block` and `start_long_task`."""

    cdef Pool pool

    def __init__(self, Pool pool not None, uint64_t seed):
        with cython.critical_section(self, pool):
            if self.pool is not None or pool.clock is not None or pool.sched.worker_count:
                raise RuntimeError("pool must be unused, and a Stepper is initialized only once")
            self.time = EPOCH
            self.random_counter = seed >> 2  # so that the counter cannot overflow
            self.pool, pool.clock = pool, self

    @property
    def now(self):
        return self.time - EPOCH

    def generate_random_below(self, uint64_t bound):
        if bound == 0:
            raise ValueError("bound must be at least 1, not 0")
        return generate_random_below(&self.random_counter, bound)

    def attach_thread(self):
        """Makes the current thread's waits use this clock."""
        cdef ccr_thread* thread = ccr_this_thread()
        get_pool(self)
        if thread.clock != NULL:
            raise RuntimeError("this thread is already in a Simulation")
        if thread.running_task != NULL or ccr_this_worker != NULL:
            raise RuntimeError("a Simulation cannot be opened in a task or on a worker")
        Py_INCREF(self)
        thread.clock, thread.initial_ready_await_count = <PyObject*>self, ALWAYS_YIELD_COUNT

    def detach_thread(self):
        if ccr_this_thread().clock == <PyObject*>self:
            detach_thread_from_any_clock()

    def count_ready_jobs(self):
        cdef ccr_sched* sched = get_pool(self).sched
        if sched.stopped:
            return 0
        ccr_lock_acquire(&sched.lock)
        cdef size_t count = ccr_ready_list_count_jobs(&sched.ready)
        ccr_lock_release(&sched.lock)
        return min(count, MAX_CANDIDATES)

    def run_job(self, size_t index):
        cdef ccr_sched* sched = get_pool(self).sched
        cdef ccr_thread* thread = ccr_this_thread()
        cdef PyObject* running_task = thread.running_task
        if sched.stopped:
            return
        ccr_lock_acquire(&sched.lock)
        cdef ccr_job* job = ccr_ready_list_pop_at(&sched.ready, index)
        ccr_lock_release(&sched.lock)
        if job != NULL:
            thread.running_task = NULL
            job.run(job)
            thread.running_task = running_task

    def get_next_deadline(self):
        cdef ccr_time deadline = ccr_timers_get_next_deadline(&get_pool(self).timers)
        return to_elapsed_time(deadline)

    def advance_to(self, ccr_time elapsed_time):
        if elapsed_time > self.time - EPOCH:
            self.time = min(ccr_time_add(EPOCH, elapsed_time), CCR_NEVER - 2)

    def fire_timers(self):
        get_pool(self).fire_timers()

    cdef int park(self, object awaiter, ccr_parker* parker, ccr_time deadline) except -1:
        cdef BlockedCall call = BlockedCall.__new__(BlockedCall)
        call.awaiter, call.parker = <Waiter>awaiter, parker
        call.pattern, call.deadline = call.awaiter.pattern, to_elapsed_time(deadline)
        self.block(call)
        return 0


cdef Pool get_pool(Stepper stepper):
    if stepper.pool is None:
        raise create_uninitialized_error(stepper)
    return stepper.pool


cdef object to_elapsed_time(ccr_time deadline):
    """Returns None for CCR_NEVER, and for CCR_NEVER - 1, a suspended activation's deadline."""
    return None if deadline >= CCR_NEVER - 1 else deadline - EPOCH


def detach_thread_from_any_clock():
    cdef ccr_thread* thread = ccr_this_thread()
    thread.initial_ready_await_count = 0
    Py_CLEAR(thread.clock)


os.register_at_fork(after_in_child=detach_thread_from_any_clock)
