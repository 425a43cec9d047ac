"""Makes a condition of a shared queue a source for the matcher.

Another process cannot run this process's matcher, so a thread sleeps on the queue's futex while
there are waiters. As in a semaphore, each waiter is a sender on a port that never has an item. The
port's `capacity` is the number of waiters that the queue could satisfy when it was last read. Only
a waiter itself acts on the queue, so one that loses a choice or is cancelled takes nothing.
"""

cimport cython

from ..base.signal_safety import call_uninterrupted
from ..base.threads import create_thread, start_thread

from ..wait.blocking cimport block_until, raise_if_cancelled
from ..wait.timeouts cimport is_in_timeout_scope
from ..wait.waiter cimport FAILED, PENDING, READY, PollResult, Waiter
from .shm_csrc cimport *

# The thread outlives its last waiter by this long, so that a loop of waits starts only one.
cdef ccr_time IDLE_TIMEOUT = 50 * CCR_MILLISECOND
# While woken waiters have yet to run, the futex cannot report further items, so the thread polls.
cdef ccr_time POLL_INTERVAL = 5 * CCR_MILLISECOND


@cython.no_gc_clear
cdef class ChannelWatcher(Waitable):
    """Fires when the condition is met. Another process may change that before the waiter acts."""

    def __cinit__(self):
        self.port.queue.is_counter = True

    def __repr__(self):
        if self.condition == CCR_SHM_HAS_FREE_SLOT:
            return "put on a process queue"
        return f"{'join' if self.condition == CCR_SHM_IS_ALL_DONE else 'get'} on a process queue"

    cdef Py_ssize_t count_nodes(self) except -1:
        return 1 if self.channel is not None else Waitable.count_nodes(self)

    cdef int init_wait_nodes(self, Waiter waiter, ccr_wait_node* nodes) except -1:
        check_not_simulated()
        nodes.kind = CCR_NODE_SEND
        nodes.source = &self.port
        nodes.owner_takes = True
        ccr_wait_notify(&waiter.wait)  # an activation would otherwise link its node with no poll
        return 0

    cdef PollResult try_fire(self, Waiter waiter, ccr_wait_node* nodes) except FAILED:
        if ccr_shm_is_met(&self.channel.native, self.condition):
            waiter.wait.winner = nodes
            return READY
        self.update_after_poll()
        return PENDING

    cdef int update_after_poll(self) except -1:
        """Call after a poll that did not fire. A waiter polls again after linking its node."""
        cdef int generation = 1 + ccr_generation
        update_capacity(self)
        ccr_lock_acquire_unless_gil(&self.lock)
        cdef bint is_needed = has_waiters(self)
        cdef bint should_start = is_needed and self.thread_generation != generation
        if should_start:
            self.thread_generation = generation
        ccr_lock_release(&self.lock)
        if is_needed:
            ccr_unpark(&self.parker)
        if should_start:
            try:
                call_uninterrupted(_start_watcher_thread, self)
            except BaseException:
                abandon_start(self)
                raise
        return 0

    cdef bint wait(self, ccr_time deadline) except -1:
        """Blocks until the condition may be met. Returns False if `deadline` has passed."""
        if deadline == 0:
            return False
        check_not_simulated()
        if ccr_this_thread().running_task == NULL and not is_in_timeout_scope():
            return self.channel.wait(
                CCR_SHM_HAS_ITEM if self.condition == CCR_SHM_HAS_WATCHED_ITEM else self.condition,
                deadline,
            )
        raise_if_cancelled()  # the caller may be retrying a held lock, with the condition met
        if deadline == CCR_NEVER:
            return block_until(self, CCR_NEVER)
        cdef ccr_time timeout = deadline - ccr_now()
        return timeout > 0 and block_until(self, timeout)


cdef ChannelWatcher new_watcher(Channel channel, ccr_shm_condition condition):
    cdef ChannelWatcher watcher = ChannelWatcher.__new__(ChannelWatcher)
    watcher.channel, watcher.condition = channel, condition
    return watcher


cdef int check_not_simulated() except -1:
    if ccr_this_thread().clock != NULL:
        raise RuntimeError(
            "a Simulation cannot wait for a process queue, because it does not schedule other "
            "processes; use a Port or ccrcore.queue.Queue in the test"
        )
    return 0


cdef inline bint has_waiters(ChannelWatcher self) noexcept:
    return not ccr_wait_list_is_empty(&self.port.senders)


cdef bint update_capacity(ChannelWatcher self) noexcept:
    """Wakes as many waiters as the queue can satisfy. Returns True if the condition is met."""
    cdef ccr_shm_queue* queue = &self.channel.native
    cdef uint64_t count
    if self.condition == CCR_SHM_IS_ALL_DONE:
        count = UINT64_MAX if ccr_shm_is_met(queue, self.condition) else 0
    elif self.condition == CCR_SHM_HAS_FREE_SLOT:
        count = queue.shared.max_length - ccr_shm_get_length(queue)
    else:
        count = ccr_shm_get_length(queue)
    set_capacity(self, min(count, <uint64_t>CCR_UNBOUNDED))
    return count > 0


cdef void set_capacity(ChannelWatcher self, int64_t capacity) noexcept:
    ccr_lock_acquire_unless_gil(&self.lock)
    self.port.queue.capacity = capacity
    ccr_lock_release(&self.lock)
    if capacity > 0 and has_waiters(self):
        ccr_port_match_after_removal(&self.port)


cdef void abandon_start(ChannelWatcher self) noexcept:
    """Wakes the waiters that expect the thread, so that each tries to start it or raises."""
    ccr_lock_acquire_unless_gil(&self.lock)
    self.thread_generation = 0
    ccr_lock_release(&self.lock)
    set_capacity(self, CCR_UNBOUNDED)


cdef bint try_stop_thread(ChannelWatcher self) noexcept:
    """A waiter links its node and then takes `lock`, so it is seen here or starts a new thread."""
    ccr_lock_acquire_unless_gil(&self.lock)
    cdef bint should_stop = not has_waiters(self)
    if should_stop:
        self.thread_generation = 0
    ccr_lock_release(&self.lock)
    return should_stop


cdef void watch_channel(ChannelWatcher self) noexcept:
    cdef bint is_met, is_idle, was_unparked
    cdef PyThreadState* state
    while True:
        is_met = update_capacity(self)
        is_idle, was_unparked = not has_waiters(self), True
        state = ccr_detach()
        if is_idle:
            was_unparked = ccr_spin_then_park(&self.parker, ccr_now() + IDLE_TIMEOUT)
        elif is_met:
            ccr_park(&self.parker, ccr_now() + POLL_INTERVAL)
        else:
            ccr_shm_wait(&self.channel.native, self.condition, CCR_NEVER)
        ccr_attach(state)
        if not was_unparked and try_stop_thread(self):
            return


def _start_watcher_thread(ChannelWatcher watcher not None):
    watcher.count_nodes()  # raises for an uninitialized watcher
    start_thread(create_thread(lambda: watch_channel(watcher), "ccr-queue-watcher"))
