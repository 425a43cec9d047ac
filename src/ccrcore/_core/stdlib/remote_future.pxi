# The part of future.pyx for futures whose calls run in another process.

# The `worker_id` of a process pool's future. Such a future goes from PENDING straight to done, and
# its `function` is a RemoteCall, which knows whether the call has started.
cdef uint32_t REMOTE = 0xFFFFFFFF
REMOTE_WORKER_ID = REMOTE


cdef inline bint is_remote_and_pending(NativeFuture future) noexcept:
    return future.worker_id == REMOTE and future.state == PENDING


cdef object call_remote(NativeFuture future, str method_name, object default):
    """Calls a method of the future's RemoteCall. Returns `default` if that call has ended."""
    with cython.critical_section(future):
        call = future.function
    return default if call is None else getattr(call, method_name)()


cdef int get_visible_state(NativeFuture future) except -1:
    if is_remote_and_pending(future) and call_remote(future, "has_started", True):
        return max(<int>RUNNING, future.state)
    return future.state


cdef inline int announce_waiter(NativeFuture future) except -1:
    if is_remote_and_pending(future):
        call_remote(future, "expect_waiter", None)
    return 0


cdef int check_not_inherited(NativeFuture future) except -1:
    if future.job.run_queue != NULL and future.generation != ccr_generation:
        raise RuntimeError(
            "this future was inherited through fork, and its call runs only in the parent process"
        )
    return 0
