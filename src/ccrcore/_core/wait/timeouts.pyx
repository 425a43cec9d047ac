"""`timeout()`: entering and leaving a scope, and converting its expiry to TimeoutError.

A ccrcore task stores its innermost scope. For a plain thread or an asyncio task a context variable
does, and the scope's `owner` keeps a copy of that context from inheriting it. In an asyncio task, a
loop timer also cancels the task, which interrupts any `await`.
"""

cimport cython
from cpython.contextvars cimport get_value

import sys
from contextvars import ContextVar

from ..common.exceptions import Cancelled

from ..base.arguments cimport to_duration
from ..base.clock cimport get_thread_time
from .expiry cimport (
    ACTIVE, EXITED, EXPIRED, NOT_ENTERED, ScopeOwner, is_same_owner, record_cancellation,
)

cdef extern from "Python.h":
    PyThreadState* PyThreadState_Get()
    uint64_t PyThreadState_GetID(PyThreadState* state)

cdef object context_scope = ContextVar("ccrcore.timeout", default=None)
cdef dict loaded_modules = sys.modules
cdef list asyncio_getters = []  # (`_get_running_loop`, `current_task`), once asyncio is loaded


cdef object get_current_asyncio_task():
    """Return None outside an asyncio task. It does not import asyncio."""
    if not asyncio_getters:
        get_current_task = getattr(loaded_modules.get("asyncio"), "current_task", None)
        if get_current_task is None:
            return None
        asyncio_getters.append((loaded_modules["asyncio"]._get_running_loop, get_current_task))
    get_running_loop, get_current_task = <tuple>asyncio_getters[0]
    return None if get_running_loop() is None else get_current_task()


cdef inline unsigned long get_unique_thread_id() noexcept:
    """A generator's scope can outlive its thread, whose ident a new thread may then reuse."""
    return PyThreadState_GetID(PyThreadState_Get())


cdef object identify_owner(ScopeOwner* owner):
    """Describe the calling code in `owner`. Return its asyncio task, if it is one, or None."""
    cdef ccr_thread* thread = ccr_this_thread()
    cdef PyObject* task = thread.running_task
    asyncio_task = None
    if thread.clock == NULL and (task == NULL or (<WaitOwner>task).may_run_asyncio_task()):
        asyncio_task = get_current_asyncio_task()
    if asyncio_task is None and task != NULL:
        owner[0] = ScopeOwner(task, 0, NULL, 0)
    else:
        owner[0] = ScopeOwner(
            NULL, get_unique_thread_id(), thread.clock, thread.callback_depth
        )
        if asyncio_task is not None:
            owner.task = <void*>asyncio_task
    return asyncio_task


cdef inline DeadlineScope get_innermost_scope(ScopeOwner* owner):
    """The result may belong to another owner. `owner` must describe the calling code."""
    if owner.thread_id == 0:
        return (<WaitOwner>owner.task).timeout_scope
    return get_value(context_scope)


cdef int set_innermost_scope(ScopeOwner* owner, DeadlineScope scope) except -1:
    if owner.thread_id == 0:
        (<WaitOwner>owner.task).set_timeout_scope(scope)
    else:
        context_scope.set(scope)
    return 0


cdef DeadlineScope find_current_scope():
    """Return the innermost scope that covers the calling code, or None."""
    cdef ScopeOwner owner
    identify_owner(&owner)
    cdef DeadlineScope scope = get_innermost_scope(&owner)
    return scope if scope is not None and is_same_owner(&scope.owner, &owner) else None


@cython.final
@cython.trashcan(True)
cdef class TimeoutScope(DeadlineScope):
    """The context manager that `timeout` returns."""

    # The critical section guards entering, leaving, `asyncio_task` and `timer`.
    cdef ccr_time duration
    cdef object asyncio_task
    cdef object timer
    cdef Py_ssize_t initial_cancel_count  # `asyncio_task.cancelling()` on entry
    cdef bint has_cancelled_task

    def __init__(self, *args, **kwargs):
        raise TypeError("a TimeoutScope cannot be instantiated; call timeout()")

    def expired(self):
        """Return True if the scope has interrupted a wait."""
        return self.has_interrupted

    def __enter__(self):
        cdef ScopeOwner owner
        asyncio_task = identify_owner(&owner)
        with cython.critical_section(self):
            if self.state != NOT_ENTERED:
                raise RuntimeError("this timeout() scope has already been entered; create another")
            self.owner, self.deadline = owner, CCR_NEVER
            self.state = ACTIVE
        if self.duration == CCR_NEVER:
            return self
        self.deadline = ccr_time_add(get_thread_time(), self.duration)
        self.outer = get_innermost_scope(&owner)
        try:
            if asyncio_task is not None:
                start_loop_timer(self, asyncio_task)
            set_innermost_scope(&owner, self)
        except BaseException:
            self.state = EXITED
            raise
        if owner.thread_id != 0:
            ccr_this_thread().timeout_scope_count += 1
        return self

    def __exit__(self, error_type, error, traceback):
        cdef ScopeOwner owner
        with cython.critical_section(self):
            if self.state == NOT_ENTERED or self.state == EXITED:
                raise RuntimeError("this timeout() scope is not active")
            self.state = EXITED
            asyncio_task, timer = self.asyncio_task, self.timer
            self.asyncio_task = self.timer = None
        if self.duration == CCR_NEVER:
            return
        if self.owner.thread_id == get_unique_thread_id():
            ccr_this_thread().timeout_scope_count -= 1
            if timer is not None:
                timer.cancel()
        identify_owner(&owner)
        if not is_same_owner(&self.owner, &owner):
            return  # the collector, or another task, is closing a generator
        cancellation, self.cancellation = self.cancellation, None
        pop_exited_scopes(&owner)
        if not self.has_interrupted:
            return
        if asyncio_task is not None:
            if not is_own_asyncio_cancellation(self, asyncio_task, error):
                return
        elif not isinstance(error, Cancelled):
            return
        if cancellation is None:
            cancellation = take_pending_cancellation(&owner)
        if cancellation is None:
            seconds = self.duration / <double>CCR_SECOND
            raise TimeoutError(f"the block did not end within timeout({seconds})") from error
        if cancellation is not error and asyncio_task is None:
            raise cancellation  # this scope's expiry has interrupted that cancellation's cleanup

    def _cancel_asyncio_task(self):
        with cython.critical_section(self):
            asyncio_task = self.asyncio_task
            if self.state != ACTIVE or asyncio_task is None:
                return
            self.state = EXPIRED
            self.has_interrupted = self.has_cancelled_task = True
        asyncio_task.cancel()

    cdef object create_interruption(self):
        if self.owner.task != NULL and self.owner.thread_id != 0:  # a blocking call in asyncio
            return sys.modules["asyncio.exceptions"].CancelledError()
        return DeadlineScope.create_interruption(self)


cdef int start_loop_timer(TimeoutScope self, object asyncio_task) except -1:
    self.initial_cancel_count = asyncio_task.cancelling()
    loop = asyncio_task.get_loop()
    deadline = loop.time() + self.duration / <double>CCR_SECOND
    timer = loop.call_at(deadline, self._cancel_asyncio_task)
    with cython.critical_section(self):
        self.asyncio_task, self.timer = asyncio_task, timer
    return 0


cdef int pop_exited_scopes(ScopeOwner* owner) except -1:
    """A generator can leave its scope before a scope that its caller has entered since."""
    cdef DeadlineScope innermost = get_innermost_scope(owner), scope = innermost, outer
    while scope is not None and scope.state == EXITED and is_same_owner(&scope.owner, owner):
        outer, scope.outer = scope.outer, None  # a copied context may retain `scope`
        scope = outer
    return 0 if scope is innermost else set_innermost_scope(owner, scope)


cdef bint is_own_asyncio_cancellation(
    TimeoutScope self, object asyncio_task, object error
) except -1:
    """Withdraw this scope's request to cancel. Return True if no other request explains `error`."""
    count = asyncio_task.uncancel() if self.has_cancelled_task else asyncio_task.cancelling()
    return (
        count <= self.initial_cancel_count
        and isinstance(error, sys.modules["asyncio.exceptions"].CancelledError)
    )


cdef object take_pending_cancellation(ScopeOwner* owner):
    """Consume a cancellation of the ccrcore task that has not yet been raised, or return None."""
    cdef PyObject* task = ccr_this_thread().running_task
    if task == NULL or (owner.task != task and (<WaitOwner>task).run_queue.pool.runner is None):
        return None  # a task that runs its own event loop is not cancelled through that loop
    cancellation = (<WaitOwner>task).take_cancellation()
    if cancellation is not None and owner.task != task:
        record_cancellation(find_current_scope(), None, cancellation)
    return cancellation


def timeout(seconds):
    """Return a context manager that cancels the waits in its block after `seconds`.

    The block then raises TimeoutError. With None, there is no limit.
    """
    cdef TimeoutScope scope = TimeoutScope.__new__(TimeoutScope)
    scope.duration = CCR_NEVER if seconds is None else to_duration(seconds, "seconds")
    return scope
