from ..base.csrc cimport *


cdef enum ScopeState:
    NOT_ENTERED
    ACTIVE
    EXPIRED  # it interrupts no further wait
    EXITED


# Identifies the code whose waits a scope covers. The pointers are only compared.
ctypedef struct ScopeOwner:
    void* task  # a ccrcore task or an asyncio task, or NULL for a plain thread
    unsigned long thread_id  # 0 for a ccrcore task, which may change threads
    void* clock
    unsigned callback_depth  # a done callback is not part of the code that ends its task


cdef class DeadlineScope:
    cdef DeadlineScope outer
    cdef ScopeOwner owner
    cdef ccr_time deadline
    cdef object cancellation  # raised in the block for the task itself, or for an outer scope
    cdef ccr_counter state  # a ScopeState
    cdef bint has_interrupted

    cdef object create_interruption(self)


cdef bint is_same_owner(ScopeOwner* first, ScopeOwner* second) noexcept
cdef ccr_time get_scope_deadline(DeadlineScope scope) noexcept
cdef bint is_expiry_due(DeadlineScope scope) noexcept
cdef object take_expiry(DeadlineScope scope)
cdef void record_cancellation(DeadlineScope scope, DeadlineScope end, object error) noexcept
