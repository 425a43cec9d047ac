from ..base.csrc cimport *
from ..base.pool cimport RunQueue
from ..base.run_state cimport PyAsyncGen_CheckExact
from .expiry cimport DeadlineScope
from .waiter cimport Pattern, Waiter


# The result of `Waitable.try_fast_path`.
cdef enum FastPathResult:
    FAST_PATH_FAILED = -1
    NO_FAST_PATH
    NOT_READY  # polled, and not ready
    FIRED
    YIELD_FIRST


# How the arbiter's value is passed to its handler.
cdef enum CallStyle:
    ONE_ARGUMENT
    SPREAD_ARGUMENTS
    NO_ARGUMENTS


cdef enum Phase:
    FINISHED
    UNSTARTED
    UNPOLLED  # past the fast path; the wait nodes are not yet initialized
    WAITING
    DELEGATING  # running the body that its handler returned


cdef class Waitable(Pattern):
    cdef FastPathResult try_fast_path(self, PyObject** value) except FAST_PATH_FAILED
    cdef int claim_for_use(self, bint persistent_allowed) except -1
    cdef PyObject* get_awaited_task(self) noexcept
    cdef object get_required_runner(self)


cdef class HandlerWaitable(Waitable):
    cdef object handler
    cdef CallStyle call_style

    cdef bint is_awaited_when_returned(self, bint by_handler) noexcept
    cdef object get_handler_body(self, object result)


cdef class Awaiter(Waiter):
    pass


cdef class WaitOwner(Waitable):
    cdef Waiter waiter  # the waiter that cancellation notifies; kept afterwards for reuse
    cdef ccr_task_node task_node
    cdef RunQueue run_queue
    cdef DeadlineScope timeout_scope  # the innermost, or None; only the task itself uses it
    # Guards `waiter`, and the fields that subclasses name. No object is freed while it is held.
    cdef ccr_lock lock
    cdef ccr_flag cancel_requested
    cdef ccr_flag cancel_pending  # requested, and Cancelled has not yet been raised in the task
    cdef ccr_flag shutdown_cancelled  # dispatcher-wide cancellation reached it or its spawner
    # These fields belong to TaskBase, and are declared here to fill the padding.
    cdef uint8_t state  # a Status; `lock` guards the transitions that can race
    cdef ccr_bool is_promise  # has no body, and is completed by `try_complete`
    cdef ccr_bool needs_call  # `body` is still the function to call
    cdef uint8_t substate  # a Substate

    cdef Waiter swap_waiter(self, Waiter waiter)
    cdef int register_task(self) except -1
    cdef int inherit_cancellation(self) except -1
    cdef object take_cancellation(self)
    cdef PyObject* get_scoped_queue(self) noexcept
    cdef RunQueue swap_scope(self, RunQueue run_queue)
    cdef int set_timeout_scope(self, DeadlineScope scope) except -1
    cdef bint may_run_asyncio_task(self) noexcept
    cdef void* get_blocked_reader(self) noexcept
    cdef int propagate_inline_cancellation(self) except -1
    cdef bint may_be_waiting(self) noexcept
    cdef int list_dependents(self, list tasks, int limit) except -1
    cdef int add_port(self, object port) except -1


cdef Awaiter new_awaiter(Waitable waitable, Phase phase)
cdef object create_unwaitable_error(object value)
cdef int accept_suspension(object suspension) except -1
cdef object await_if_arbiter(object result, bint by_handler)
cdef object normalize_exception(object error, object value, object traceback)
cdef object step_body(object body, object thrown, bint* done)


cdef inline object call_handler(HandlerWaitable arbiter, object value):
    cdef PyObject* argument = <PyObject*>value
    cdef PyObject* handler = <PyObject*>arbiter.handler
    if arbiter.call_style == SPREAD_ARGUMENTS:
        return ccr_call_with_tuple(handler, value)
    return PyObject_Vectorcall(handler, &argument, arbiter.call_style == ONE_ARGUMENT, NULL)


cdef inline bint may_be_body(object result) noexcept:
    return ccr_is_awaitable(result) or PyGen_CheckExact(result) or PyAsyncGen_CheckExact(result)
