"""The asyncio driver: each event loop has one WakeQueue of woken waits.

An asyncio task can be cancelled between its wake-up and its next step, so a poster never takes an
item on its behalf. The poster appends the wait to the WakeQueue, and writes to a pipe that the loop
polls. An awaiter's `in_use` is held for as long as the awaiter is in `WakeQueue.waiters`.

A woken wait hides its item or free slot from later waiters until it runs. If its loop is stopped or
blocked, the stall monitor forwards that notification on its behalf.

Under `install()`, a thread that adds a handle to the loop also wakes it through the WakeQueue.
"""

cimport cython
from posix.unistd cimport read, write

import os
import weakref
from _operator import call
from contextvars import Context
from types import SimpleNamespace

from ..base.csrc cimport *
from .selector_loop cimport SelectorLoop, create_selector_loop, may_run_iterations, run_iteration
from .stall_monitor cimport (
    release_stall_monitor, request_stall_check, retain_stall_monitor, start_stall_monitor
)
from .waiter cimport Waiter, get_poll_deadline, get_waiter

cdef extern from "port/port.h":
    """
    #define ccr_get_first_node(list) ccr_load(&(list)->first, relaxed)
    #define ccr_get_next_node(node) ((node)->next)
    #define ccr_unlock_wait_list(list) ccr_lock_release(&(list)->lock)
    """
    ccr_wait_list* ccr_wait_get_notified_list(ccr_wait* wait)
    ccr_wait_node* ccr_get_first_node(ccr_wait_list* wait_list)
    ccr_wait_node* ccr_get_next_node(ccr_wait_node* node)
    void ccr_wait_list_lock(ccr_wait_list* wait_list)
    void ccr_unlock_wait_list(ccr_wait_list* wait_list)

# The number of new wake-ups that one `drain` may handle before the loop polls for I/O again.
cdef Py_ssize_t MAX_EXTRA_WAKEUPS = 256
# A reply from another thread often arrives sooner than the loop could sleep and wake. So `drain`
# spins briefly each time that the queue is empty, until this much time has passed.
cdef ccr_time MAX_SPIN_TIME = 100 * CCR_MICROSECOND
# After a notification, the pipe stays readable for up to this many busy iterations of the loop. The
# loop thus calls `drain` before it next sleeps, and `drain` spins for the next notification.
cdef int MAX_LINGERING_ITERATIONS = 8

# Weak references by loop id. Only its loop keeps a WakeQueue alive, so closing the loop frees it.
cdef dict wake_queues = {}
cdef ccr_counter fork_count = 0


cdef object count_fork():
    ccr_counter_add(&fork_count, 1)


os.register_at_fork(before=count_fork)


@cython.internal
@cython.final
@cython.no_gc_clear
cdef class WakeQueue:
    # Guards the fields from `first` to `is_signalled`, and writes to the pipe.
    cdef ccr_lock lock
    cdef ccr_wait* first
    cdef ccr_wait* last
    cdef Py_ssize_t length
    cdef uint64_t popped_count
    cdef bint is_notified  # another thread has added a handle to the loop
    cdef ccr_flag has_wakeups  # `first != NULL or is_notified`, as a hint for spinning
    cdef bint is_signalled  # a call of `drain` is pending or in progress
    cdef ccr_flag is_draining  # a stale True is harmless: this process has just seen a byte
    # Guards removals, so the stall monitor owns the queued waits while it holds this. It is
    # acquired before any wait list's lock, and before `lock`.
    cdef ccr_lock removal_lock
    cdef uint64_t checked_count  # the number of waits pushed before the monitor's last check
    cdef uint16_t generation
    cdef Py_ssize_t initial_fork_count
    cdef bint retains_monitor
    cdef bint accepts_notifications
    cdef int lingering_iterations
    cdef SelectorLoop selector_loop  # None unless asyncio's own loop accepts notifications
    cdef object loop
    cdef int read_fd
    cdef int write_fd
    cdef dict waiters  # maps each armed or woken awaiter to its (callback, context, timer)
    cdef object __weakref__

    def __del__(self):
        """The loop's tasks will never resume, so forward their notifications to other waiters."""
        if self.waiters is None:
            return
        awaiters = list(self.waiters)
        cdef Py_ssize_t in_flight_count = len(awaiters)
        cdef unsigned tries = 0
        for awaiter in awaiters:
            in_flight_count -= ccr_wait_reclaim(&(<Waiter>awaiter).wait)
        while in_flight_count > 0:
            if pop_woken_wait(self) != NULL:
                in_flight_count -= 1
            else:
                ccr_backoff(&tries)  # a poster has fired the wait, and is about to append it
        for awaiter in awaiters:
            (<Waiter>awaiter).unregister_wait()
            ccr_flag_release(&(<Waiter>awaiter).in_use)
        self.waiters = None
        if find_wake_queue(self.loop) in (None, self):
            wake_queues.pop(id(self.loop), None)
        if self.retains_monitor and self.generation == ccr_generation:
            release_stall_monitor()
        # A weak reference resolves during `__del__`, so another thread may still be notifying.
        self.loop = None
        ccr_lock_acquire(&self.lock)
        cdef int write_fd = self.write_fd
        self.write_fd = -1
        ccr_lock_release(&self.lock)
        os.close(self.read_fd)
        os.close(write_fd)

    def drain(self):
        cdef char[1024] discarded
        cdef bint should_linger = False
        if self.waiters is None:
            return
        ccr_flag_mark(&self.is_draining)
        try:
            should_linger = run_wakeups(self)
        finally:
            ccr_flag_release(&self.is_draining)
            # The pipe is read last, so that a nested run of the loop also calls `drain`.
            if not should_linger and self.waiters is not None:
                read(self.read_fd, discarded, sizeof(discarded))
                ccr_lock_acquire(&self.lock)
                self.is_signalled = False
                signal_loop(self)
                ccr_lock_release(&self.lock)


cdef bint run_wakeups(WakeQueue queue) except -1:
    """Resume the woken tasks. Return True if the loop's next iteration should call `drain` too."""
    cdef ccr_wait* wait
    cdef ccr_time spin_deadline = 0
    cdef SelectorLoop selector_loop = queue.selector_loop
    cdef bint may_iterate = selector_loop is not None and may_run_iterations(selector_loop)
    for _ in range(queue.length + MAX_EXTRA_WAKEUPS):
        wait = pop_woken_wait(queue)
        if wait != NULL:
            resume_task(queue, <Waiter>get_waiter(wait))
            continue
        if take_notification(queue):
            queue.lingering_iterations = MAX_LINGERING_ITERATIONS
            if selector_loop is None:
                return True
        spin_deadline = spin_deadline or ccr_now() + MAX_SPIN_TIME
        if (queue.lingering_iterations > 0 and selector_loop is not None
                and selector_loop.loop._ready):
            if not (may_iterate and ccr_now() < spin_deadline
                    and run_iteration(selector_loop, queue.read_fd)):
                queue.lingering_iterations -= 1
                break
        elif not ((queue.waiters or queue.lingering_iterations > 0)
                  and ccr_spin_until_set(&queue.has_wakeups)):
            queue.lingering_iterations = 0
            break
        elif ccr_now() >= spin_deadline:
            break
    return queue.lingering_iterations > 0


cdef inline int resume_task(WakeQueue queue, Waiter awaiter) except -1:
    callback, context, timer = queue.waiters.pop(awaiter)
    ccr_flag_release(&awaiter.in_use)
    if timer is not None:
        timer.cancel()
    context.run(callback, awaiter)
    return 0


cdef inline void signal_loop(WakeQueue queue) noexcept:
    if queue.first == NULL and not queue.is_notified:
        return
    # After a fork, the other process may have read the byte that `is_signalled` records.
    if not queue.is_signalled or (queue.initial_fork_count != fork_count and not queue.is_draining):
        queue.is_signalled = True
        if write(queue.write_fd, b"!", 1) < 0:
            queue.is_signalled = False


cdef void push_woken_wait(ccr_wait* wait) noexcept:
    """May be called without the GIL."""
    cdef void* queue = (<Waiter>get_waiter(wait)).storage.wake_queue
    cdef bint hides_items = wait.notified_demand > 0
    wait.next_fired = NULL
    ccr_lock_acquire(&(<WakeQueue>queue).lock)
    if (<WakeQueue>queue).first == NULL:
        (<WakeQueue>queue).first = wait
    else:
        (<WakeQueue>queue).last.next_fired = wait
    (<WakeQueue>queue).last = wait
    ccr_flag_mark(&(<WakeQueue>queue).has_wakeups)
    (<WakeQueue>queue).length = (<WakeQueue>queue).length + 1  # += would change the refcount
    signal_loop(<WakeQueue>queue)
    ccr_lock_release(&(<WakeQueue>queue).lock)
    if hides_items:
        request_stall_check()


cdef ccr_wait* pop_woken_wait(WakeQueue queue) noexcept:
    if not queue.has_wakeups:
        return NULL
    ccr_lock_acquire_unless_gil(&queue.removal_lock)
    ccr_lock_acquire(&queue.lock)
    cdef ccr_wait* wait = queue.first
    if wait != NULL:
        queue.first = wait.next_fired
        queue.length -= 1
        queue.popped_count += 1
    if queue.first == NULL and not queue.is_notified:
        ccr_flag_release(&queue.has_wakeups)
    ccr_lock_release(&queue.lock)
    ccr_lock_release(&queue.removal_lock)
    return wait


cdef bint take_notification(WakeQueue queue) noexcept:
    if not queue.has_wakeups:
        return False
    ccr_lock_acquire(&queue.lock)
    cdef bint was_notified = queue.is_notified
    queue.is_notified = False
    if queue.first == NULL:
        ccr_flag_release(&queue.has_wakeups)
    ccr_lock_release(&queue.lock)
    return was_notified


cdef bint has_foreign_waiter(WakeQueue queue, ccr_wait_list* wait_list) noexcept:
    """Return True if `wait_list` has a waiter that is not a task of the queue's loop."""
    ccr_wait_list_lock(wait_list)
    cdef ccr_wait_node* node = ccr_get_first_node(wait_list)
    while (node != NULL and node.wait.wake == push_woken_wait
           and (<Waiter>get_waiter(node.wait)).storage.wake_queue == <void*>queue):
        node = ccr_get_next_node(node)
    ccr_unlock_wait_list(wait_list)
    return node != NULL


cdef bint forward_stalled_notifications(WakeQueue queue) except -1:
    """If a wait has been queued since the last check, forward each notification that it can use.

    Waiters on the same loop could not run either, so a list with no other waiter is skipped. Return
    True if a queued wait still has a notification.
    """
    cdef set skipped_lists = set()
    cdef bint has_notification = False
    cdef ccr_wait_list* wait_list
    ccr_lock_acquire_unless_gil(&queue.removal_lock)
    ccr_lock_acquire(&queue.lock)
    cdef ccr_wait* wait = queue.first
    cdef bint is_stalled = queue.popped_count < queue.checked_count
    queue.checked_count = queue.popped_count + queue.length
    ccr_lock_release(&queue.lock)
    try:
        if not is_stalled:
            return wait != NULL
        while wait != NULL:  # forwarding may append more waits
            wait_list = ccr_wait_get_notified_list(wait)
            if wait_list != NULL and <size_t>wait_list not in skipped_lists:
                if has_foreign_waiter(queue, wait_list):
                    ccr_wait_forward_notification(wait)
                else:
                    skipped_lists.add(<size_t>wait_list)
                    has_notification = True
            ccr_lock_acquire(&queue.lock)
            wait = wait.next_fired
            ccr_lock_release(&queue.lock)
    finally:
        ccr_lock_release(&queue.removal_lock)
    return has_notification


cdef bint check_wake_queues() except -1:
    cdef bint must_repeat = False
    for reference in wake_queues.copy().values():
        queue = reference()
        if queue is not None and (<WakeQueue>queue).generation == ccr_generation:
            must_repeat |= forward_stalled_notifications(<WakeQueue>queue)
    return must_repeat


cdef inline WakeQueue find_wake_queue(object loop):
    reference = wake_queues.get(<size_t><void*>loop)
    return None if reference is None else <WakeQueue>reference()


cdef WakeQueue get_wake_queue(object loop):
    cdef WakeQueue queue = find_wake_queue(loop)
    if queue is not None:
        return queue
    queue = WakeQueue.__new__(WakeQueue)
    queue.read_fd, queue.write_fd = os.pipe()
    queue.loop = loop  # keeps the loop's id from being reused while the queue exists
    queue.waiters = {}
    queue.generation = ccr_generation
    queue.initial_fork_count = fork_count
    os.set_blocking(queue.read_fd, False)
    os.set_blocking(queue.write_fd, False)
    # Use an empty context: the loop retains a copy of the context of `add_reader`.
    Context().run(loop.add_reader, queue.read_fd, queue.drain)
    wake_queues[id(loop)] = weakref.ref(queue)
    return queue


cdef bint enable_notifications(object loop) except -1:
    """Prepare the running `loop` for `notify_loop`. Return False if no descriptor is free."""
    cdef WakeQueue queue
    try:
        queue = get_wake_queue(loop)
    except OSError:
        return False
    if not queue.accepts_notifications:
        queue.selector_loop = create_selector_loop(loop)
        if queue.selector_loop is not None:
            # A nested run of the loop calls `drain` again, and a Context cannot be entered twice.
            reader_handle = loop._selector.get_key(queue.read_fd).data[0]
            reader_handle._context = SimpleNamespace(run=call)
        queue.accepts_notifications = True
    return True


cdef object get_ready_handles(object loop):
    """Return the deque of handles if `loop` is asyncio's own and accepts notifications, or None."""
    cdef WakeQueue queue = find_wake_queue(loop)
    return None if queue is None or queue.selector_loop is None else loop._ready


cdef bint notify_loop(object loop) except -1:
    """Wake `loop`, from any thread, after adding a handle. Return False if that is not enabled."""
    cdef WakeQueue queue = find_wake_queue(loop)
    if queue is None or not queue.accepts_notifications:
        return False
    ccr_lock_acquire(&queue.lock)
    queue.is_notified = True
    ccr_flag_mark(&queue.has_wakeups)
    signal_loop(queue)
    ccr_lock_release(&queue.lock)
    return True


cdef list loop_getter_cache = []  # holds asyncio.get_running_loop after the first call


cdef object get_running_loop():
    if not loop_getter_cache:
        import asyncio
        loop_getter_cache.append(asyncio.get_running_loop)
    return loop_getter_cache[0]()


cdef int fail_task(object callback, object context, object error) except -1:
    """Throw `error` into the asyncio task. If `add_done_callback` raised, it would never resume."""
    loop = get_running_loop()
    future = loop.create_future()
    future.set_exception(error)
    loop.call_soon(callback, future, context=context)
    return 0


cdef int reject_in_simulation(object callback, object context) except -1:
    error = RuntimeError("an asyncio task cannot wait in a Simulation; spawn it")
    return fail_task(callback, context, error)


cdef inline bint may_hide_items(ccr_wait* wait) noexcept:
    for index in range(wait.node_count):
        if wait.nodes[index].kind not in (CCR_NODE_NONE, CCR_NODE_LATCH):
            return True
    return False


cdef int suspend_in_loop(Waiter awaiter, object callback, object context) except -1:
    """The caller has acquired `awaiter.in_use`, which the wake-up or a failure releases."""
    cdef WakeQueue queue
    cdef ccr_time deadline
    try:
        loop = get_running_loop()
        queue = get_wake_queue(loop)
        if may_hide_items(&awaiter.wait):
            if not queue.retains_monitor and queue.generation == ccr_generation:
                queue.retains_monitor = True
                retain_stall_monitor(check_wake_queues)
            start_stall_monitor()
        awaiter.ensure_storage().wake_queue = <void*>queue
        deadline, timer = get_poll_deadline(awaiter), None
        if deadline != CCR_NEVER:
            delay = max(0, deadline - ccr_now())
            if delay >= CCR_MILLISECOND:  # uvloop rounds delays, and an early timer costs a poll
                delay += CCR_MILLISECOND // 2
            timer = loop.call_later(delay / <double>CCR_SECOND, awaiter.cancel)
        queue.waiters[awaiter] = (callback, context, timer)
    except BaseException as error:
        ccr_flag_release(&awaiter.in_use)
        return fail_task(callback, context, error)
    awaiter.wait.wake = push_woken_wait
    awaiter.wait.owner_takes = True
    if not ccr_wait_arm(&awaiter.wait):
        push_woken_wait(&awaiter.wait)
    return 0
