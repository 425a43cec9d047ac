"""The `await` protocol: a wait as a sequence of steps, which every driver uses.

A *body* is an object that can be stepped: a coroutine, an Awaiter or a GeneratorDriver. A step ends
the body or returns a *suspension*: None to yield to other tasks, or a registered Awaiter. The
driver (a task, a blocked thread or an asyncio task) arms it, sleeps, and steps the body again.

Only the holder of an Awaiter's `in_use` flag steps or arms it. An Awaiter with an `owner` is used
by that task alone. A FINISHED Awaiter references no pattern or item, and its task may reuse it.
"""

cimport cython

from ..common.exceptions import Cancelled

from ..base.run_state cimport ccr_lock_cancellation, ccr_unlock_cancellation
from .event_loop cimport get_running_loop, reject_in_simulation, suspend_in_loop
from .expiry cimport is_expiry_due, record_cancellation
from .waiter cimport (
    PENDING, UNSATISFIABLE, PollResult, adopt_causes, fail_taken_requests, get_winning_branch,
    have_causes, init_wait, poll_or_register, reset_wait, restore_cause, send_replies, unlink_wait,
)


# After this many consecutive ready awaits, a task yields its worker or its event loop.
cdef unsigned MAX_READY_AWAITS = 128


cdef class Waitable(Pattern):
    """A port, a task or an arbiter: an object that can be awaited, or be a branch of a choice."""

    cdef FastPathResult try_fast_path(self, PyObject** value) except FAST_PATH_FAILED:
        """Try to fire without a Waiter. On FIRED, `value` gets a new reference."""
        return NO_FAST_PATH

    cdef int claim_for_use(self, bint persistent_allowed) except -1:
        return 0

    cdef PyObject* get_awaited_task(self) noexcept:
        """Return the task whose completion is the only event that fires this waitable, or NULL."""
        return NULL

    cdef object get_required_runner(self):
        """Return the JobRunner that must run a job before this waitable can fire, or None."""
        cdef PyObject* task = self.get_awaited_task()
        return None if task == NULL else (<WaitOwner>task).get_required_runner()

    def __await__(self):
        return new_awaiter(self, UNSTARTED)

    @classmethod
    def __class_getitem__(cls, parameters):
        return type(list[int])(cls, parameters)


@cython.no_gc_clear
cdef class HandlerWaitable(Waitable):
    """A waitable that may pass its value to a handler."""

    cdef bint has_handler(self) noexcept:
        return self.handler is not None

    cdef bint is_awaited_when_returned(self, bint by_handler) noexcept:
        return False

    cdef object get_handler_body(self, object result):
        """Return the body to run after `handler` has returned `result`, or None for a value."""
        return None


cdef class WaitOwner(Waitable):
    """The part of a task that its waits use."""

    cdef Waiter swap_waiter(self, Waiter waiter):
        previous = self.waiter  # keeps the old waiter from being freed under the lock
        ccr_lock_acquire_unless_gil(&self.lock)
        self.waiter = waiter
        ccr_lock_release(&self.lock)
        return previous

    cdef int register_task(self) except -1:
        """Add the task to its pool's task list, which holds a reference and is read at shutdown."""
        cdef ccr_sched* sched = self.run_queue.native.sched
        cdef ccr_worker* worker = ccr_get_current_worker(sched)
        cdef bint is_active_worker = worker != NULL and not worker.blocked
        cdef ccr_task_list* task_list = &worker.task_list if is_active_worker else &sched.task_list
        ccr_incref_shared(self)
        if not ccr_task_list_add(task_list, &self.task_node):
            ccr_steal(<PyObject*>self)
            raise self.run_queue.pool.create_closed_error()
        return self.inherit_cancellation()

    cdef int inherit_cancellation(self) except -1:
        """Apply a dispatcher-wide cancellation that missed this task as it was not registered."""
        return 0

    cdef object take_cancellation(self):
        if not self.cancel_pending:
            return None
        ccr_lock_cancellation()
        ccr_flag_set(&self.cancel_pending, False)
        ccr_unlock_cancellation()
        error = Cancelled()
        if self.timeout_scope is not None:
            record_cancellation(self.timeout_scope, None, error)
        return error

    cdef PyObject* get_scoped_queue(self) noexcept:
        """Return the queue for work that this task starts without naming a queue."""
        return <PyObject*>self.run_queue

    cdef RunQueue swap_scope(self, RunQueue run_queue):
        """Set the scoped queue for a `with` block. Return the previous one, or None."""
        raise NotImplementedError

    cdef int set_timeout_scope(self, DeadlineScope scope) except -1:
        self.timeout_scope = scope
        return 0

    cdef bint may_run_asyncio_task(self) noexcept:
        """Return False if a current asyncio task is one that runs this task's dispatcher."""
        return False

    cdef void* get_blocked_reader(self) noexcept:
        """Return the persistent arbiter that takes no item until this task ends, or NULL."""
        return NULL

    cdef int propagate_inline_cancellation(self) except -1:
        """Inherit the cancellation of the tasks that run this one inline, before it blocks."""
        return 0

    cdef bint may_be_waiting(self) noexcept:
        return False

    cdef int list_dependents(self, list tasks, int limit) except -1:
        """Append up to about `limit` tasks that cannot end before this one."""
        return 0

    cdef int add_port(self, object port) except -1:
        """Record that the task of a persistent arbiter reads `port`."""
        return 0


cdef object create_unwaitable_error(object value):
    if type(value).__name__ == "LinkedWait":  # defined in a higher layer
        return TypeError(
            "task.linked() cannot be activated or be a branch of a choice; "
            "await it, or call its wait(), inside `with timeout(seconds):`"
        )
    if isinstance(value, (list, tuple)):
        hint = "use choice(*branches) or join(ports)"
    elif isinstance(value, (int, float)):
        hint = "use after(seconds) or sleep(seconds)"
    elif PyCoro_CheckExact(value):
        hint = "spawn() its function, or run asyncio code with ccrcore.io.submit()"
    else:
        hint = "run asyncio code with ccrcore.io.submit()"
    return TypeError(
        f"ccrcore cannot wait for {type(value).__name__} objects, only for its own ports, arbiters "
        f"and tasks; {hint}"
    )


cdef Awaiter new_awaiter(Waitable waitable, Phase phase):
    cdef ccr_thread* thread = ccr_this_thread()
    cdef PyObject* task = NULL if thread.is_in_loop_dispatcher else thread.running_task
    cdef PyObject* cached = <PyObject*>(<WaitOwner>task).waiter if task != NULL else NULL
    cdef Awaiter awaiter
    waitable.claim_for_use(False)
    if (cached != NULL and type(<object>cached) is Awaiter and ccr_is_uniquely_referenced(cached)
            and (<Awaiter>cached).phase == FINISHED):
        awaiter = <Awaiter>cached
    else:
        awaiter = Awaiter.__new__(Awaiter)
        if cached == <PyObject*>None:
            (<WaitOwner>task).swap_waiter(awaiter)
    awaiter.owner = task
    awaiter.pattern = waitable
    awaiter.phase = phase
    return awaiter


cdef inline bint try_acquire_awaiter(Awaiter awaiter, ccr_thread* thread) noexcept:
    """Acquire `in_use`. Any Python code can obtain an awaiter, so concurrent use must fail.

    An awaiter with an `owner` needs no atomic operation: its task runs on one thread at a time.
    """
    if awaiter.owner == NULL:
        return ccr_flag_acquire(&awaiter.in_use)
    if awaiter.owner != thread.running_task or awaiter.in_use:
        return False
    ccr_flag_mark(&awaiter.in_use)
    return True


cdef int accept_suspension(object suspension) except -1:
    """Acquire a waiting awaiter for its driver, which releases `in_use` before the next step."""
    if type(suspension) is not Awaiter:
        raise create_unwaitable_error(suspension)
    cdef ccr_thread* thread = ccr_this_thread()
    if (((<Awaiter>suspension).owner == thread.running_task or thread.is_in_loop_dispatcher)
            and try_acquire_awaiter(<Awaiter>suspension, thread)):
        if (<Awaiter>suspension).phase == WAITING:
            return 0
        ccr_flag_release(&(<Awaiter>suspension).in_use)
    raise RuntimeError("this wait is not in progress, or was started by another task")


cdef object await_if_arbiter(object result, bint by_handler):
    """Return an Awaiter if `result`, returned by a handler or a task, is awaited. Else None."""
    if (isinstance(result, HandlerWaitable)
            and (<HandlerWaitable>result).is_awaited_when_returned(by_handler)):
        return new_awaiter(<HandlerWaitable>result, UNSTARTED)
    return None


cdef object step_body(object body, object thrown, bint* done):
    """Run one step of `body`, throwing `thrown` into it unless that is None."""
    cdef PyObject* result
    if thrown is None:
        done[0] = PyIter_Send(<PyObject*>body, None, &result) == PYGEN_RETURN
        return ccr_steal(result)
    done[0] = False
    try:
        return body.throw(thrown)
    except StopIteration as stop:
        done[0] = True
        return stop.value


@cython.final
@cython.no_gc_clear
cdef class Awaiter(Waiter):
    """One wait for a waitable, followed by the call of its handler."""

    def __dealloc__(self):
        ccr_clear_returned_value(ccr_this_thread())  # in a task, `TaskBase.step` also does this

    def __iter__(self):
        return self

    def __next__(self):
        return self.send(None)

    def send(self, value):
        return step_for_python(self, None)

    def throw(self, error, value=None, traceback=None):
        return step_for_python(self, normalize_exception(error, value, traceback))

    def close(self):
        if self.in_use or (self.owner != NULL and self.owner != ccr_this_thread().running_task):
            return  # the collector is closing an abandoned coroutine, and frees this awaiter next
        try:
            step_for_python(self, GeneratorExit())
        except (GeneratorExit, StopIteration):
            pass

    # The remaining members are the subset of the Future protocol that asyncio.Task uses.

    @property
    def _asyncio_future_blocking(self):
        return True

    @_asyncio_future_blocking.setter
    def _asyncio_future_blocking(self, value):
        pass

    def get_loop(self):
        return get_running_loop()

    def add_done_callback(self, callback, *, context):
        if ccr_this_thread().clock != NULL:
            reject_in_simulation(callback, context)
        else:
            accept_suspension(self)
            suspend_in_loop(self, callback, context)

    def cancel(self, msg=None):
        """Wake the asyncio task. Given False, it raises CancelledError itself at its next step."""
        ccr_wait_notify(&self.wait)
        return False

    def result(self):
        return None


cdef inline bint is_interruption_due(PyObject* task) noexcept:
    return (<WaitOwner>task).cancel_pending or (
        (<WaitOwner>task).timeout_scope is not None
        and is_expiry_due((<WaitOwner>task).timeout_scope)
    )


cdef inline object step_awaiter(Awaiter self, object thrown, bint* done, ccr_thread* thread):
    cdef PyObject* value
    cdef FastPathResult fast_path = NO_FAST_PATH
    cdef PollResult poll_result
    if self.phase == DELEGATING:
        return run_handler(self, NULL, None, thrown, done)
    if thrown is not None:
        raise thrown
    if self.phase == FINISHED:
        raise RuntimeError("this wait has already ended")
    done[0] = False
    if self.phase == UNSTARTED:
        self.phase = UNPOLLED
        thread.ready_await_count += 1
        if thread.ready_await_count > MAX_READY_AWAITS or (
                thread.running_task != NULL and is_interruption_due(thread.running_task)):
            thread.ready_await_count = 0
            return None
        fast_path = (<Waitable>self.pattern).try_fast_path(&value)
        if fast_path == YIELD_FIRST:
            return None
        if fast_path == FIRED:
            done[0] = True
            return ccr_steal(value)
    if self.phase == UNPOLLED:
        self.phase = WAITING
        init_wait(self)
        if fast_path == NOT_READY:
            ccr_wait_link(&self.wait)
    if self.wait.winner == NULL:
        poll_result = poll_or_register(self)
        if poll_result == PENDING:
            if self.owner != NULL and (<WaitOwner>self.owner).timeout_scope is not None:
                self.ensure_storage()  # for the scope's timer: the driver cannot raise MemoryError
            return self
        if poll_result == UNSATISFIABLE:
            raise self.pattern.create_closed_error()
    done[0] = True
    return deliver_result(self, done)


cdef inline object deliver_result(Awaiter self, bint* done):
    cdef ccr_wait_node* nodes
    cdef PyObject* branch = get_winning_branch(self, &nodes)
    if (<Pattern>branch).has_handler():
        return run_handler(self, branch, (<Pattern>branch).build_result(self, nodes), None, done)
    if branch == <PyObject*>self.pattern:
        return (<Pattern>branch).build_result(self, nodes)
    return tag_with_branch(self, (<Pattern>branch).build_result(self, nodes))


cdef object run_handler(Awaiter self, PyObject* branch, object value, object thrown, bint* done):
    """Call the handler of `branch`. If `branch` is NULL, step the body that a handler returned."""
    try:
        if branch != NULL:
            value = start_handler(self, <HandlerWaitable>branch, value)
        while self.phase == DELEGATING:
            value = step_nested_body(self.extension.delegate, thrown, done)
            if not done[0]:
                return value
            thrown, self.extension.delegate = None, await_if_arbiter(value, True)
            if self.extension.delegate is None:
                break
    except BaseException as error:
        reply_to_requests(self, None, error)
        raise
    reply_to_requests(self, value, None)
    return tag_with_branch(self, value)


cdef object step_nested_body(object body, object thrown, bint* done):
    """Check the recursion limit: handlers that return arbiters nest without Python frames."""
    Py_EnterRecursiveCall(" in handlers that return arbiters")
    try:
        return step_body(body, thrown, done)
    finally:
        Py_LeaveRecursiveCall()


cdef object start_handler(Awaiter self, HandlerWaitable branch, object value):
    unlink_wait(self)
    if self.extension is not None and have_causes(self.extension.envelopes):
        self.extension.cause_token = adopt_causes(self.extension.envelopes, branch)
    value = call_handler(branch, value)
    body = branch.get_handler_body(value) if may_be_body(value) else None
    if body is not None:
        self.ensure_extension().delegate = body
        self.phase = DELEGATING
    return value


cdef inline object tag_with_branch(Awaiter self, object value):
    return self.pattern.add_branch_index(self.wait.winner - self.wait.nodes, value)


cdef int reply_to_requests(Awaiter self, object value, object error) except -1:
    if self.extension is not None and self.extension.envelopes:
        try:
            send_replies(self.take_envelopes(), value, error)
        finally:
            if self.extension.cause_token is not None:
                restore_cause(self.extension.cause_token)
    return 0


cdef inline void finish_awaiter(Awaiter self) noexcept:
    if self.extension is not None:
        send_replies(self.take_envelopes(), None, None)  # items taken without a handler
    reset_wait(self)
    self.pattern = None
    self.phase = FINISHED


cdef object fail_awaiter(Awaiter self):
    """Finish an awaiter whose step has raised, and re-raise the current exception."""
    error = ccr_take_error()
    try:
        fail_taken_requests(self, error)
    finally:
        finish_awaiter(self)
        ccr_flag_release(&self.in_use)
    if isinstance(error, StopIteration):  # `await` would treat it as a return value
        raise RuntimeError("a handler or task raised StopIteration") from error
    raise error


# A call through this type skips Cython's error check, which avoids the cost of a `try`.
ctypedef PyObject* (*UncheckedStep)(Awaiter, object, bint*, ccr_thread*) noexcept


cdef inline object acquire_and_step(object body, object thrown, bint* done):
    cdef ccr_thread* thread = ccr_this_thread()
    if not try_acquire_awaiter(<Awaiter>body, thread):
        raise RuntimeError("this wait is already being awaited, or was started by another task")
    cdef PyObject* result = (<UncheckedStep>step_awaiter)(<Awaiter>body, thrown, done, thread)
    if result == NULL:
        return fail_awaiter(<Awaiter>body)
    if done[0]:
        finish_awaiter(<Awaiter>body)
    ccr_flag_release(&(<Awaiter>body).in_use)
    return ccr_steal(result)


cdef object normalize_exception(object error, object value, object traceback):
    if isinstance(error, type):
        error = value if isinstance(value, error) else error() if value is None else error(value)
    if not isinstance(error, BaseException):
        raise TypeError(f"cannot throw {type(error).__name__}: it is not an exception")
    return error if traceback is None else error.with_traceback(traceback)


cdef object step_for_python(object body, object thrown):
    cdef bint done
    result = acquire_and_step(body, thrown, &done)
    if done:
        raise ccr_call_with_retry(StopIteration, <PyObject*>result, NULL, NULL)
    return result


ctypedef PyObject* (*UncheckedSend)(object, object, bint*) noexcept


cdef PySendResult send_slot(PyObject* body, PyObject* ignored, PyObject** result) noexcept:
    cdef bint done
    result[0] = (<UncheckedSend>acquire_and_step)(<object>body, None, &done)
    return PYGEN_ERROR if result[0] == NULL else PYGEN_RETURN if done else PYGEN_NEXT


cdef PyObject* next_slot(PyObject* body) noexcept:
    return ccr_next_from_send(send_slot, body)


ccr_set_stepping_slots(<PyTypeObject*>Awaiter, send_slot, next_slot)
