from ..base.csrc cimport *
from .awaiter cimport WaitOwner
from .expiry cimport DeadlineScope


cdef DeadlineScope find_current_scope()


cdef inline bint may_be_in_scope(ccr_thread* thread) noexcept:
    return thread.timeout_scope_count > 0 or (
        thread.running_task != NULL and (<WaitOwner>thread.running_task).timeout_scope is not None
    )


cdef inline bint is_in_timeout_scope() except -1:
    return may_be_in_scope(ccr_this_thread()) and find_current_scope() is not None
