cdef bint begin_deferring() noexcept
cdef void end_deferring(bint is_deferring) noexcept
cdef void run_signal_handlers() noexcept
cdef bint defer_if_from_signal(object error) noexcept
cdef object call_with_retry(object function, tuple arguments)
