"""The blocking driver: it steps a body, and parks the calling thread at each suspension.

The thread owns the wait again whenever `park_thread` returns or raises. A wait that has taken items
delivers them: a timeout, a cancellation or a signal handler's exception never discards an item.
"""

from ..common.exceptions import Deadlock
from ..base.pool import MAX_SPARE_THREADS

from ..base.clock cimport SIGNAL_CHECK_INTERVAL_NS, VirtualClock, get_thread_time
from ..base.csrc cimport *
from ..base.pool cimport enter_blocking, get_starved_pool, is_main_thread
from .awaiter cimport UNPOLLED, Awaiter, WaitOwner, accept_suspension, new_awaiter, step_body
from .deadlocks cimport begin_untimed_wait, check_runner_deadlock, end_untimed_wait
from .expiry cimport get_scope_deadline, take_expiry
from .timeouts cimport find_current_scope, may_be_in_scope
from .waiter cimport Waiter, get_poll_deadline, get_waiter

cdef ccr_time STARVATION_CHECK_INTERVAL = 100 * CCR_MILLISECOND

cdef ccr_counter timed_wait_count = 0  # the number of threads parked with a deadline
# The wait that the main thread is parked on. It is published only once a starved pool has set
# `is_main_thread_monitored`, and `main_thread_wait_lock` guards it.
cdef ccr_wait* main_thread_wait = NULL
cdef ccr_lock main_thread_wait_lock
cdef ccr_flag is_main_thread_monitored = False


def get_sleep_state():
    """Return whether any thread is parked with a deadline, and whether the main one is parked."""
    ccr_flag_set(&is_main_thread_monitored, True)
    ccr_lock_acquire(&main_thread_wait_lock)
    cdef bint is_main_parked = main_thread_wait != NULL and main_thread_wait.state == CCR_ARMED
    ccr_lock_release(&main_thread_wait_lock)
    return timed_wait_count > 0, is_main_parked


cdef void set_main_thread_wait(ccr_wait* wait) noexcept:
    global main_thread_wait
    ccr_lock_acquire(&main_thread_wait_lock)
    main_thread_wait = wait
    ccr_lock_release(&main_thread_wait_lock)


cdef int raise_if_cancelled() except -1:
    """Raise the task's pending cancellation, or the expiry of a timeout scope."""
    cdef ccr_thread* thread = ccr_this_thread()
    cdef PyObject* running_task = thread.running_task
    if running_task != NULL:
        (<WaitOwner>running_task).inherit_cancellation()
        if (<WaitOwner>running_task).cancel_pending:
            raise (<WaitOwner>running_task).take_cancellation()
    return raise_if_expired() if may_be_in_scope(thread) else 0


cdef int raise_if_expired() except -1:
    error = take_expiry(find_current_scope())
    if error is not None:
        raise error
    return 0


class WaitTimeout(Exception):
    """A private timeout exception: unlike TimeoutError, no signal handler raises it."""


cdef inline ccr_time compute_deadline(ccr_time timeout) noexcept:
    return timeout if timeout == CCR_NEVER else ccr_time_add(get_thread_time(), timeout)


cdef extern from "base/parker.h":
    bint ccr_last_spin_succeeded()
    bint ccr_spin(Condition is_ready, void* argument)


cdef SpinResult spin_until(Condition is_ready, void* argument) noexcept:
    """Spin on `is_ready` before an untimed wait, which a fast reply then makes unnecessary.

    Only a thread outside tasks, workers and simulations spins: it has no cancellation to check and
    no jobs to hand off.
    """
    cdef ccr_thread* thread = ccr_this_thread()
    if thread.running_task != NULL or thread.clock != NULL or ccr_this_worker != NULL:
        return SPIN_SKIPPED
    if not ccr_last_spin_succeeded():  # a failed spin costs an extra acquisition of the GIL
        return SPIN_SKIPPED
    cdef PyThreadState* state = ccr_detach()
    cdef bint has_succeeded = ccr_spin(is_ready, argument)
    ccr_attach(state)
    return SPIN_SUCCEEDED if has_succeeded else SPIN_FAILED


cdef object block_after_spin(Waitable waitable, SpinResult spin):
    return drive_body(new_awaiter(waitable, UNPOLLED), CCR_NEVER, None, spin != SPIN_FAILED)


cdef object block_on(Waitable waitable, ccr_time timeout):
    """Return the value, or raise TimeoutError. `timeout` applies to the wait, not the handler."""
    return drive_body(
        new_awaiter(waitable, UNPOLLED), compute_deadline(timeout), TimeoutError, True
    )


cdef bint block_until(Waitable waitable, ccr_time timeout) except -1:
    """Return False on timeout. A signal handler's TimeoutError propagates."""
    try:
        drive_body(new_awaiter(waitable, UNPOLLED), compute_deadline(timeout), WaitTimeout, True)
    except WaitTimeout:
        return False
    return True


cdef object run_blocking(object body):
    return drive_body(body, CCR_NEVER, None, True)


cdef object drive_body(object body, ccr_time deadline, object timeout_type, bint should_spin):
    cdef bint done
    thrown = None
    while True:
        result = step_body(body, thrown, &done)
        if done:
            return result
        thrown = None
        try:
            if result is None:
                raise_if_cancelled()
            else:
                accept_suspension(result)
                if not block_on_awaiter(
                    <Awaiter>result, body, deadline if result is body else CCR_NEVER, should_spin
                ):
                    thrown = timeout_type(f"timed out waiting for {(<Awaiter>result).pattern!r}")
                should_spin = result is not body
        except BaseException as error:
            thrown = error
        result = None


cdef bint block_on_awaiter(
    Awaiter awaiter, object body, ccr_time deadline, bint should_spin
) except -1:
    """Block until the next poll is due. Return False, without blocking, if `deadline` has passed.

    Raise only if the wait has taken no item.
    """
    cdef PyObject* task = ccr_this_thread().running_task
    cdef Waiter outer = None if task == NULL else (<WaitOwner>task).swap_waiter(awaiter)
    try:
        if task != NULL and (<WaitOwner>task).task_node.task_list == NULL:
            (<WaitOwner>task).register_task()
        if task != NULL:
            awaiter.ensure_storage().blocking_site = (
                current_frame() if body is awaiter else <PyObject*>body
            )
            (<WaitOwner>task).propagate_inline_cancellation()
        raise_if_cancelled()
        if deadline != CCR_NEVER and get_thread_time() >= deadline:
            return False
        if may_be_in_scope(ccr_this_thread()):
            deadline = min(deadline, get_scope_deadline(find_current_scope()))
        if deadline == CCR_NEVER:
            check_runner_deadlock(<Waitable>awaiter.pattern)
        if task != NULL and deadline == CCR_NEVER:
            deadlock = begin_untimed_wait(<WaitOwner>task, awaiter)
            if deadlock is not None:
                raise deadlock
        # `anext(iterator, default)` drops its awaiter at each step, which would lose a handed item.
        awaiter.wait.owner_takes = body is not awaiter
        park_thread(awaiter, min(deadline, get_poll_deadline(awaiter)), should_spin)
        if awaiter.wait.winner == NULL:
            PyErr_CheckSignals()
            raise_if_cancelled()
    finally:
        if task != NULL:
            end_untimed_wait(awaiter)
            (<WaitOwner>task).swap_waiter(outer)
            if awaiter.storage != NULL:
                awaiter.storage.blocking_site = NULL
        ccr_flag_release(&awaiter.in_use)
    return True


cdef void unpark_thread(ccr_wait* wait) noexcept:
    ccr_unpark(&(<Awaiter>get_waiter(wait)).parker)


cdef int park_thread(
    Awaiter awaiter, ccr_time deadline, bint should_spin, bint detects_deadlock=True
) except -1:
    """Arm the wait, park, and reclaim the wait."""
    cdef ccr_parker* parker = &awaiter.parker
    cdef ccr_worker* worker
    awaiter.wait.wake = unpark_thread
    if not ccr_wait_arm(&awaiter.wait):
        return 0
    if ccr_this_thread().clock != NULL:
        return park_in_simulation(awaiter, deadline)
    try:
        worker = enter_blocking()  # after arming, so that a spare thread's tasks queue behind
    except BaseException:
        reclaim_wait(awaiter)
        if awaiter.wait.winner == NULL:
            raise
        return 0
    cdef bint is_timed = deadline != CCR_NEVER, is_monitored = False
    if is_timed:
        ccr_counter_add(&timed_wait_count, 1)
    elif detects_deadlock and worker != NULL and get_starved_pool(worker) is not None:
        return park_while_starved(awaiter, worker)
    if is_main_thread():
        deadline = min(deadline, ccr_now() + SIGNAL_CHECK_INTERVAL_NS)
        is_monitored = is_main_thread_monitored
    if is_monitored:
        set_main_thread_wait(&awaiter.wait)
    cdef PyThreadState* state = ccr_detach()
    cdef bint was_woken = (
        ccr_spin_then_park(parker, deadline) if should_spin else ccr_park(parker, deadline)
    )
    ccr_attach(state)
    if is_monitored:
        set_main_thread_wait(NULL)
    if not was_woken:
        reclaim_wait(awaiter)
    if worker != NULL:
        ccr_idle_unblock(worker)
    if is_timed:
        ccr_counter_add(&timed_wait_count, -1)
    return 0


cdef int park_while_starved(Awaiter awaiter, ccr_worker* worker) except -1:
    """Park the last unblocked thread of a pool, and check periodically for deadlock."""
    cdef PyThreadState* state
    cdef bint is_deadlocked = False, was_woken = False
    try:
        while not (was_woken or is_deadlocked):
            pool = get_starved_pool(worker)
            is_deadlocked = pool is not None and pool.is_deadlocked()
            if not is_deadlocked:
                state = ccr_detach()
                was_woken = ccr_park(&awaiter.parker, ccr_now() + STARVATION_CHECK_INTERVAL)
                ccr_attach(state)
    finally:
        if not was_woken:
            reclaim_wait(awaiter)
        ccr_idle_unblock(worker)
    if is_deadlocked and awaiter.wait.winner == NULL:
        raise Deadlock(
            f"all {MAX_SPARE_THREADS} spare threads of dispatcher {pool.name!r} are blocked, and "
            "only its queued tasks could wake one; wait with await or yield, which holds no thread"
        )
    return 0


cdef int park_in_simulation(Awaiter awaiter, ccr_time deadline) except -1:
    cdef VirtualClock clock = <VirtualClock>ccr_this_thread().clock
    try:
        return clock.park(awaiter, &awaiter.parker, deadline)
    finally:
        reclaim_wait(awaiter)


cdef void reclaim_wait(Awaiter awaiter) noexcept:
    cdef PyThreadState* state
    if not ccr_wait_reclaim(&awaiter.wait):
        state = ccr_detach()
        ccr_park_until_token(&awaiter.parker)  # the wait has fired: an unpark follows
        ccr_attach(state)
