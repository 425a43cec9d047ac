"""The daemon thread that checks for stopped or blocked event loops. It sleeps until a request.

It exists only while a loop retains it. It blocks signals and ends before each fork, so that a
single-threaded program still behaves as one.
"""

from libc.signal cimport SIGBUS, SIGFPE, SIGILL, SIGSEGV
from posix.signal cimport sigdelset, sigfillset, sigset_t

import os
from _thread import get_native_id, start_joinable_thread

from ..base.csrc cimport *

cdef extern from "<signal.h>":
    enum:
        SIG_BLOCK
        SIG_SETMASK
    int pthread_sigmask(int how, const sigset_t* mask, sigset_t* old_mask)

# The minimum time between two checks.
cdef ccr_time CHECK_PERIOD = 10 * CCR_MILLISECOND
# Without new requests, the time between repeated checks doubles up to this limit.
cdef ccr_time MAX_BACKOFF = 250 * CCR_MILLISECOND
cdef int EXIT_TIMEOUT_SECONDS = 1

cdef ccr_parker request_parker
cdef ccr_parker timer_parker  # unparked only to end the thread
cdef ccr_flag is_requested = False  # saves each later request of one period an unpark
cdef dict last_thread = {}  # the "handle" and "native_id" of the most recent thread

cdef ccr_lock state_lock  # guards changes of the variables below
cdef StallCheck check_for_stalls = NULL
cdef ccr_counter retain_count = 0
cdef ccr_counter pending_fork_count = 0
cdef ccr_flag is_running = False
cdef bint has_fork_hooks = False


cdef inline bint should_run() noexcept:
    return retain_count > 0 and pending_fork_count == 0


cdef void add_to_counter(ccr_counter* counter, int increment) noexcept:
    ccr_lock_acquire_unless_gil(&state_lock)
    ccr_counter_add(counter, increment)
    cdef bint must_exit = is_running and not should_run()
    ccr_lock_release(&state_lock)
    if must_exit:
        ccr_unpark(&request_parker)
        ccr_unpark(&timer_parker)


cdef void retain_stall_monitor(StallCheck check) noexcept:
    """Keep the thread, once started, until `release_stall_monitor`. A fork resets the count."""
    global check_for_stalls
    check_for_stalls = check
    add_to_counter(&retain_count, 1)


cdef void release_stall_monitor() noexcept:
    add_to_counter(&retain_count, -1)


cdef bint update_is_running(bint new_value) noexcept:
    """Set `is_running` to `new_value` if `should_run` agrees. Return True if that changed it."""
    ccr_lock_acquire_unless_gil(&state_lock)
    cdef bint is_changed = is_running != new_value and should_run() == new_value
    if is_changed:
        ccr_flag_set(&is_running, new_value)
    ccr_lock_release(&state_lock)
    return is_changed


cdef int start_stall_monitor() except -1:
    """Start the thread if it is retained. After a failure, the next call tries again."""
    global has_fork_hooks
    cdef sigset_t blocked_signals, previous_mask
    if is_running or not update_is_running(True):
        return 0
    sigfillset(&blocked_signals)
    for fault_signal in (SIGBUS, SIGFPE, SIGILL, SIGSEGV):
        sigdelset(&blocked_signals, fault_signal)
    pthread_sigmask(SIG_BLOCK, &blocked_signals, &previous_mask)  # the thread inherits the mask
    try:
        if not has_fork_hooks:
            os.register_at_fork(
                before=stop_before_fork,
                after_in_parent=restart_in_parent,
                after_in_child=reset_in_child,
            )
            has_fork_hooks = True
        last_thread["handle"] = start_joinable_thread(run_monitor, daemon=True)
    except BaseException as error:
        ccr_flag_set(&is_running, False)
        if not isinstance(error, RuntimeError):  # a wait on a running loop needs no monitor
            raise
    finally:
        pthread_sigmask(SIG_SETMASK, &previous_mask, NULL)
    return 0


cdef object stop_before_fork():
    """`os.fork` warns if the kernel counts a second thread."""
    cdef unsigned tries = 0
    cdef ccr_time deadline = ccr_now() + EXIT_TIMEOUT_SECONDS * CCR_SECOND
    add_to_counter(&pending_fork_count, 1)
    handle = last_thread.pop("handle", None)
    if handle is None:
        return
    handle.join(EXIT_TIMEOUT_SECONDS)
    # Linux still counts a thread for a short time after `pthread_join` returns.
    task_path = f"/proc/self/task/{last_thread.get('native_id')}"
    while os.access(task_path, os.F_OK) and ccr_now() < deadline:
        ccr_backoff(&tries)


cdef object restart_in_parent():
    if pending_fork_count > 0:  # another thread may have registered the hooks during this fork
        add_to_counter(&pending_fork_count, -1)
    start_stall_monitor()


cdef object reset_in_child():
    global retain_count, pending_fork_count
    retain_count = 0
    pending_fork_count = 0
    ccr_flag_set(&is_running, False)
    last_thread.clear()


cdef void request_stall_check() noexcept:
    """May be called without the GIL."""
    if not is_requested:
        ccr_flag_mark(&is_requested)
        ccr_unpark(&request_parker)


cdef void wait_for_next_check(ccr_time backoff) noexcept:
    cdef PyThreadState* state = ccr_detach()
    if not is_requested:  # it may be set without a token after a fork
        ccr_park(&request_parker, ccr_time_add(ccr_now(), backoff))
    cdef ccr_time deadline = ccr_now() + CHECK_PERIOD
    while should_run() and ccr_now() < deadline:
        ccr_park(&timer_parker, deadline)
    ccr_attach(state)


cdef object run_monitor():
    cdef ccr_time backoff = 0  # the previous thread may have ended with a check outstanding
    cdef bint has_new_request
    ccr_os_name_thread("ccr-loop-stalls")
    last_thread["native_id"] = get_native_id()
    while True:
        wait_for_next_check(backoff)
        if update_is_running(False):
            return
        # A requester that still reads True has already queued its wait, under a lock that the
        # check acquires after this store.
        has_new_request = is_requested
        ccr_flag_set(&is_requested, False)
        try:
            if not check_for_stalls():
                backoff = CCR_NEVER
                continue
        except MemoryError:
            pass
        if has_new_request or backoff == CCR_NEVER:
            backoff = 0
        else:
            backoff = min(2 * backoff + CHECK_PERIOD, MAX_BACKOFF)
