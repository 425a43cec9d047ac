"""The chain of nested timeout scopes of a task or a thread, as the drivers see it.

No timer belongs to the chain: a driver limits each sleep to the earliest deadline, and raises the
result of `take_expiry` wherever it would raise a task's cancellation. A scope does that only once,
so cleanup may wait. Only a scope's owner uses its fields, except that any thread may set EXITED.
"""

cimport cython

from ..common.exceptions import Cancelled

from ..base.clock cimport get_thread_time


@cython.trashcan(True)
cdef class DeadlineScope:
    cdef object create_interruption(self):
        return Cancelled("a timeout() scope has expired")


cdef bint is_same_owner(ScopeOwner* first, ScopeOwner* second) noexcept:
    return (
        first.task == second.task and first.thread_id == second.thread_id
        and first.clock == second.clock and first.callback_depth == second.callback_depth
    )


cdef inline DeadlineScope get_enclosing_scope(DeadlineScope scope):
    if scope.outer is not None and is_same_owner(&scope.owner, &scope.outer.owner):
        return scope.outer
    return None


cdef ccr_time get_scope_deadline(DeadlineScope scope) noexcept:
    """Return the earliest deadline of `scope`, which may be None, and the scopes around it."""
    cdef ccr_time deadline = CCR_NEVER
    while scope is not None:
        if scope.state == ACTIVE:
            deadline = min(deadline, scope.deadline)
        scope = get_enclosing_scope(scope)
    return deadline


cdef bint is_expiry_due(DeadlineScope scope) noexcept:
    cdef ccr_time deadline = get_scope_deadline(scope)
    return deadline != CCR_NEVER and deadline <= get_thread_time()


cdef object take_expiry(DeadlineScope scope):
    """Expire the outermost scope that is due, and return the exception to raise. Else None."""
    cdef DeadlineScope innermost = scope, due_scope = None
    cdef ccr_time now = get_thread_time()
    while scope is not None:
        if scope.state == ACTIVE and scope.deadline <= now:
            due_scope = scope
        scope = get_enclosing_scope(scope)
    if due_scope is None:
        return None
    error = due_scope.create_interruption()
    due_scope.state, due_scope.has_interrupted = EXPIRED, True
    record_cancellation(innermost, due_scope, error)
    return error


cdef void record_cancellation(DeadlineScope scope, DeadlineScope end, object error) noexcept:
    """Keep the scopes from `scope` up to, but excluding, `end` from converting `error`."""
    cdef ccr_time now = get_thread_time()
    while scope is not None and scope is not end:
        if scope.state != EXITED:
            scope.cancellation = error
        if scope.state == ACTIVE and scope.deadline <= now:
            scope.state = EXPIRED  # `error` also stands for this expiry
        scope = get_enclosing_scope(scope)
