"""The task state machine: starting a task, stepping its body on a worker, and completing it.

The thread that moves a task out of CREATED or WAITING_TO_RUN (a promise task: out of
WAITING_FOR_ACTIVATION) has the exclusive right to run or complete it. `outcome` and `state` are
final before `latch` opens. A queued start job holds a reference to its task, and the pool's task
list holds one from the task's first wait until it ends.
"""

cimport cython
from cpython.ref cimport Py_DECREF, Py_INCREF

from ..base.failures import report_failure
from ..common.exceptions import Cancelled

from ..base.failures cimport Failure, explain_if_missing_loop, new_failure, post_to_causalities
from ..base.interrupts cimport begin_deferring, call_with_retry, end_deferring, run_signal_handlers
from ..base.run_state cimport *
from ..base.tracing cimport record_step
from ..wait.awaiter cimport Awaiter, accept_suspension, await_if_arbiter, may_be_body, step_body
from ..wait.bodies cimport as_body
from ..wait.deadlocks cimport begin_untimed_wait, end_untimed_wait
from ..wait.expiry cimport get_scope_deadline, take_expiry
from ..wait.waiter cimport Envelope, cancel_timer, get_poll_deadline, send_replies
from .callbacks cimport run_done_callbacks
from .scope cimport find_context_queue, swap_context_queue

# Extra recursion depth for ending a task, which calls Python code even at the recursion limit.
cdef int COMPLETION_FRAMES = 50


@cython.final
@cython.trashcan(True)
cdef class TaskExtension:
    """The rarely used fields of a task."""

    def __cinit__(self):
        self.callbacks = []
        self.generation = ccr_generation


@cython.trashcan(True)
cdef class TaskBase(WaitOwner):
    """A task's state machine. `Task` adds the Python methods."""

    def __cinit__(self):
        # Freeing a task reports its failure, so the last decref must not be queued for a sleeping
        # owner thread.
        if ccr_is_external_thread():
            ccr_make_ref_shared(<PyObject*>self)

    cdef bint is_blocked_natively(self) noexcept:
        """Return True if the task is C code that is blocked on a port."""
        return False

    cdef list get_envelopes(self):
        """Return the envelopes of the handled items that still need a reply, or None."""
        return None

    cdef PyObject* get_scoped_queue(self) noexcept:
        if is_hosted(self) and (run_queue := find_context_queue()) is not None:
            return <PyObject*>run_queue  # the context keeps it alive
        if self.extension is None or self.extension.scope is None:
            return <PyObject*>self.run_queue
        return <PyObject*>self.extension.scope

    cdef RunQueue swap_scope(self, RunQueue run_queue):
        if is_hosted(self):  # the caller may be an eager asyncio task that this task has created
            return swap_context_queue(run_queue)
        extension = self.ensure_extension()
        previous, extension.scope = extension.scope, run_queue
        return previous

    cdef object value(self):
        if self.state == COMPLETED:
            return self.outcome
        if self.state == CANCELLED:
            raise Cancelled("the task was cancelled")
        raise (<Failure>self.outcome).receive_error()

    cdef int prepare(self, RunQueue run_queue, object context, Status state) except -1:
        cdef PyObject* spawner = ccr_this_thread().running_task
        self.run_queue = run_queue
        self.context = context
        self.start_job.run_queue = self.resume_job.run_queue = &run_queue.native
        if self.start_job.run == NULL:  # else a rate limit has postponed this task
            self.start_job.run = run_start_job
        self.resume_job.run = run_resume_job
        if spawner != NULL and ((<WaitOwner>spawner).shutdown_cancelled or ccr_closing_count > 0):
            self.inherit_from(<TaskBase>spawner)
        if self.state == UNINITIALIZED:
            self.state = state  # no other thread has a reference yet
        else:
            self.change_state(WAITING_FOR_ACTIVATION, state)
        return 0

    cdef int inherit_from(self, TaskBase spawner) except -1:
        if (spawner.shutdown_cancelled and not spawner.cancel_pending and self.run_queue is not None
                and self.run_queue.pool.is_cancelling):
            ccr_flag_set(&self.shutdown_cancelled, True)  # part of the spawner's cleanup
        if spawner.is_background():
            ccr_flag_set(&self.ensure_extension().is_background, True)
        return 0

    cdef bint is_background(self) noexcept:
        return self.extension is not None and self.extension.is_background

    cdef bint is_handler(self) noexcept:
        return False

    cdef object await_returned(self, object result):
        """Return the body to continue with after the task has returned `result`, or None."""
        return await_if_arbiter(result, self.is_handler())

    cdef bint change_state(self, Status old, Status new) noexcept:
        ccr_lock_acquire_unless_gil(&self.lock)
        cdef bint changed = self.state == old
        if changed:
            self.state = new
        ccr_lock_release(&self.lock)
        return changed

    cdef TaskExtension ensure_extension(self):
        cdef TaskExtension created = TaskExtension() if get_extension(self) is None else None
        ccr_lock_acquire_unless_gil(&self.lock)
        if self.extension is None:
            self.extension = created
        ccr_lock_release(&self.lock)
        return self.extension

    cdef int launch(self) except -1:
        if self.run_queue.limiter is not None:
            delay = self.run_queue.limiter.admit(self)
            if delay and self.change_state(WAITING_TO_RUN, CREATED):
                self.run_queue.limiter.start_later(self, delay)
                return 0
            if self.state != WAITING_TO_RUN:
                return 0
        Py_INCREF(self)
        if not ccr_sched_spawn(&self.start_job):
            Py_DECREF(self)
            raise self.run_queue.pool.create_closed_error()
        return 0

    cdef object call_function(self):
        arguments, self.outcome = self.outcome, None
        return ccr_call_with_tuple(<PyObject*>self.body, arguments)

    cdef int step(self, object thrown) except -1:
        """Run the body until it ends or suspends. Once suspended, it may resume on any worker."""
        cdef ccr_thread* thread = ccr_this_thread()
        cdef PyObject* outer = thread.running_task
        cdef bint done = True
        PyContext_Enter(<PyObject*>self.context)
        thread.running_task = <PyObject*>self
        thread.ready_await_count = thread.initial_ready_await_count
        cdef ccr_time start_time = ccr_now() if ccr_tracing else 0
        cdef PyObject* returned = (<UncheckedRun>run_body)(self, thrown, &done)
        result = ccr_take_error() if returned == NULL else ccr_steal(returned)
        ccr_clear_returned_value(thread)
        thread.running_task = outer
        PyContext_Exit(<PyObject*>self.context)
        if start_time != 0:
            trace_step(self, start_time)
        if returned == NULL:
            if self.run_queue.pool.runner is not None:
                result = self.run_queue.pool.runner.intercept_error(self, result)
            return self.end_body(None, result)
        if done:
            return self.end_body(result, None)
        return suspend_task(self, result)

    cdef int suspend_on(self, Waiter waiter) except -1:
        """Arm a registered waiter, so that its wake-up schedules `resume`."""
        cdef ccr_time deadline = get_poll_deadline(waiter)
        cdef ccr_status status
        if self.waiter is not waiter:
            self.swap_waiter(waiter)
        waiter.wait.wake = wake_task
        cancel_timer(waiter)
        if deadline != CCR_NEVER:
            waiter.storage.heap = &self.run_queue.pool.timers
            waiter.storage.timer.branch = waiter.storage.due_branch
            status = ccr_timers_arm(waiter.storage.heap, &waiter.storage.timer, deadline)
            if status == CCR_NO_MEMORY:
                ccr_wait_notify(&waiter.wait)  # poll until memory is available or `deadline` passes
        if self.cancel_pending or not ccr_wait_arm(&waiter.wait):
            ccr_sched_resume(&self.resume_job)
        return 0

    cdef int resume(self) except -1:
        cdef bint has_fired = False
        thrown = None
        if self.substate == SUSPENDED:
            self.substate = DEFAULT
            has_fired = self.waiter.wait.winner != NULL
            end_untimed_wait(self.waiter)
            ccr_flag_release(&(<Awaiter>self.waiter).in_use)
        if self.outcome is not None:
            thrown, self.outcome = self.outcome, None
        elif self.cancel_pending and not has_fired and not self.needs_call:  # deliver items first
            thrown = self.take_cancellation()
        elif self.timeout_scope is not None and not has_fired:
            thrown = take_expiry(self.timeout_scope)
        return self.step(thrown)

    cdef int end_body(self, object value, object error) except -1:
        self.body = self.outcome = None
        cdef TaskExtension group = get_extension(self)
        if group is None and error is None:
            if self.get_envelopes() is not None:
                send_replies(self.get_envelopes(), value, None)
            return self.store_outcome(value, None, False)
        ccr_add_recursion_depth(COMPLETION_FRAMES)
        try:
            if isinstance(error, Cancelled):
                error = fail_if_not_cancelled(self, group, error)
            if group is None:
                return self.route_outcome(value, error)
            return self.end_in_group(group, value, error)
        finally:
            ccr_add_recursion_depth(-COMPLETION_FRAMES)

    cdef int end_in_group(self, TaskExtension group, object value, object error) except -1:
        """End a task that may have a parent or attached children."""
        raise NotImplementedError

    cdef int route_outcome(self, object value, object error) except -1:
        """Pass the outcome to the requesters, the parent or the causalities, and then store it."""
        cdef TaskExtension extension = get_extension(self)
        explain_if_missing_loop(error)
        cdef bint retrieved = send_replies(self.get_envelopes(), value, error)
        if error is not None and not retrieved and not isinstance(error, Cancelled):
            if extension is not None and extension.parent is not None:
                ccr_append_with_retry(extension.parent.extension.child_failures, error)
                retrieved = True
            elif self.context is not None:
                retrieved = post_to_causalities(self.context, error)
        return self.store_outcome(value, error, retrieved)

    cdef int store_outcome(self, object value, object error, bint retrieved) except -1:
        cdef Status state = COMPLETED
        if error is None:
            self.outcome = value
        elif isinstance(error, Cancelled):
            state, self.outcome = CANCELLED, None
        else:
            state, self.outcome = FAULTED, self.create_failure(error, retrieved)
        ccr_make_field_ref_shared(self, <PyObject*>self.outcome)
        self.context = None
        if self.waiter is not None:
            self.swap_waiter(None)
        self.state = state  # no lock: other threads change only the states before RUNNING
        ccr_latch_open(&self.latch)
        if self.extension is not None:  # pairs with the latch check in add_done_callback
            run_done_callbacks(self, take_callbacks(get_extension(self)))
        if self.task_node.task_list != NULL:
            ccr_task_list_remove(&self.task_node)
            if (ccr_get_current_worker(self.run_queue.native.sched) == NULL
                    and self.run_queue.pool.runner is None):  # both notify after their jobs
                ccr_idle_notify_shutdown_waiter(self.run_queue.native.sched)
            Py_DECREF(self)
        return 0

    cdef object create_failure(self, object error, bint retrieved):
        return new_failure(error, self.run_queue, retrieved, None)

    cdef void mark_cancelled(self) noexcept:
        """The first phase of cancellation. The caller holds the cancellation lock."""
        ccr_flag_set(&self.cancel_requested, True)
        if not self.is_promise:
            ccr_flag_set(&self.cancel_pending, True)

    cdef list list_children(self):
        """Return the tasks to which this task's cancellation propagates."""
        return list_attached_tasks(self)

    cdef int request_cancel(self) except -1:
        """The second phase of cancellation: end or wake this task."""
        if is_work_in_progress(self):
            return call_on_cancel(self)
        if (self.change_state(CREATED, RUNNING) or self.change_state(WAITING_TO_RUN, RUNNING)
                or (self.is_promise and self.change_state(WAITING_FOR_ACTIVATION, RUNNING))):
            return end_unstarted(self)
        cdef TaskBase task = self
        while task is not None:
            task = notify_and_get_inline_task(task)
        return 0


cdef list take_callbacks(TaskExtension extension):
    with cython.critical_section(extension):
        callbacks, extension.callbacks = extension.callbacks, None
    return callbacks


cdef object fail_if_not_cancelled(TaskBase task, TaskExtension group, object error):
    """Convert a foreign Cancelled to a failure in a task whose outcome is never retrieved."""
    if not task.is_handler() and (group is None or group.parent is None):
        return error
    if task.run_queue is not None and task.run_queue.pool.is_cancelling:
        return error
    ccr_lock_cancellation()  # wait for a marking phase that may be about to reach `task`
    ccr_unlock_cancellation()
    if task.run_queue is not None:
        task.inherit_cancellation()
    if task.cancel_requested:
        return error
    role = "a handler" if task.is_handler() else "an attached child"
    failure = RuntimeError(f"Cancelled was raised in {role} that was not cancelled")
    failure.__cause__ = error
    return failure


cdef TaskBase notify_and_get_inline_task(TaskBase task):
    ccr_lock_acquire_unless_gil(&task.lock)
    if task.waiter is not None:
        ccr_wait_notify(&task.waiter.wait)
    inline_task = task.outcome if task.substate == RUNNING_INLINE else None
    ccr_lock_release(&task.lock)
    return <TaskBase>inline_task


cdef Waiter sample_waiter = Waiter()
cdef Py_ssize_t wait_offset = <char*>&sample_waiter.wait - <char*><PyObject*>sample_waiter
cdef TaskBase sample_task = TaskBase.__new__(TaskBase)
cdef Py_ssize_t start_job_offset = <char*>&sample_task.start_job - <char*><PyObject*>sample_task
cdef Py_ssize_t resume_job_offset = <char*>&sample_task.resume_job - <char*><PyObject*>sample_task
cdef Py_ssize_t task_node_offset = <char*>&sample_task.task_node - <char*><PyObject*>sample_task


cdef PyObject* get_task_of_node(ccr_task_node* task_node) noexcept:
    return ccr_container(task_node, task_node_offset)


cdef PyObject* peek_task_of_start_job(ccr_job* job) noexcept:
    return ccr_container(job, start_job_offset)


cdef PyObject* get_task_of_resume_job(ccr_job* job) noexcept:
    return ccr_container(job, resume_job_offset)


cdef TaskBase take_task_of_start_job(ccr_job* job):
    """Steal the job's reference to its task."""
    return <TaskBase>ccr_steal(ccr_container(job, start_job_offset))


cdef bint try_claim_start(TaskBase task) except -1:
    """Acquire the right to run a queued task. Return False if it has started or is cancelled."""
    if task.run_queue.pool.is_cancelling and task.state == WAITING_TO_RUN:
        task.inherit_cancellation()
    if not task.change_state(WAITING_TO_RUN, RUNNING):
        return False
    if task.run_queue.limiter is not None:
        task.run_queue.limiter.release_permit(task)
    if task.cancel_requested:  # cancelled while `start` was queueing it
        end_unstarted(task)
        return False
    return True


cdef void run_start_job(ccr_job* job) noexcept:
    cdef TaskBase task = take_task_of_start_job(job)
    cdef ccr_flag* runs_task = ccr_get_run_state().runs_task_flag
    if not try_claim_start(task):
        return
    if runs_task == NULL or (task.extension is not None and task.extension.is_background):
        task.step(None)
        return
    ccr_flag_mark(runs_task)
    task.step(None)
    ccr_flag_release(runs_task)


cdef void run_resume_job(ccr_job* job) noexcept:
    # A strong reference: the task list releases its own if the task ends during this step.
    cdef TaskBase task = <TaskBase>get_task_of_resume_job(job)
    task.resume()


# A call through these types skips Cython's error check, which avoids the cost of a `try`.
ctypedef PyObject* (*UncheckedRun)(TaskBase, object, bint*) noexcept
ctypedef int (*UncheckedAccept)(object) noexcept


cdef inline bint is_hosted(TaskBase task) noexcept:
    return task.resume_job.run != run_resume_job and ccr_this_thread().is_in_loop_dispatcher


cdef inline bint needs_host(TaskBase task) noexcept:
    """Return True if the body of `task` must first become an asyncio task."""
    return (ccr_this_thread().is_in_loop_dispatcher and task.run_queue.pool.runner is not None
            and task.run_queue.pool.runner.hosts_bodies and task.resume_job.run == run_resume_job)


cdef inline object run_body(TaskBase task, object thrown, bint* done):
    if task.needs_call:
        task.needs_call = False
        result = task.call_function()
        if task.body is None or not may_be_body(result):
            return result
        task.body = as_body(task.body, result)
        if task.body is None and not continue_with_returned(task, result):
            return result
    if needs_host(task):
        done[0] = False
        return None
    result = advance_body(task, thrown, done)
    return result if done[0] else accept_or_defer_error(task, result)


cdef inline object advance_body(TaskBase task, object thrown, bint* done):
    cdef PyObject* sent
    if thrown is None:
        done[0] = PyIter_Send(<PyObject*>task.body, None, &sent) == PYGEN_RETURN
        result = ccr_steal(sent)
    else:
        result = step_body(task.body, thrown, done)
    while done[0] and ccr_is_awaitable(result) and continue_with_returned(task, result):
        result = step_body(task.body, None, done)
    return result


cdef object step_task_body(TaskBase task, object thrown, bint* done):
    return advance_body(task, thrown, done)


cdef bint continue_with_returned(TaskBase task, object result) except -1:
    """Make the awaitable that the task's code has returned its body, unless it is a plain value."""
    body = task.await_returned(result) if ccr_is_awaitable(result) else None
    if body is not None:
        task.body = body
    return body is not None


cdef inline object accept_or_defer_error(TaskBase task, object suspension):
    if suspension is not None and (<UncheckedAccept>accept_suspension)(suspension) < 0:
        task.outcome = ccr_take_error()  # raised in the task at its next step
        return None
    return suspension


cdef void trace_step(TaskBase task, ccr_time start_time) noexcept:
    record_step(
        start_time, task.body, [(<Envelope>each).trace_id for each in task.get_envelopes() or ()]
    )


cdef void wake_task(ccr_wait* wait) noexcept:
    ccr_sched_resume(&(<TaskBase>(<Waiter>ccr_container(wait, wait_offset)).owner).resume_job)


cdef inline int suspend_task(TaskBase task, object suspension) except -1:
    if needs_host(task):
        return task.run_queue.pool.runner.host_body(task)
    if task.task_node.task_list == NULL:
        task.register_task()
    if suspension is None:
        ccr_sched_yield(&task.resume_job)
        return 0
    task.substate = SUSPENDED
    (<Awaiter>suspension).owner = <void*>task
    (<Awaiter>suspension).wait.owner_takes = False
    if task.timeout_scope is not None and get_scope_deadline(task.timeout_scope) != CCR_NEVER:
        (<Awaiter>suspension).set_poll_deadline(get_scope_deadline(task.timeout_scope), NULL)
        return task.suspend_on(<Awaiter>suspension)
    deadlock = begin_untimed_wait(task, <Awaiter>suspension)
    if deadlock is not None:
        task.outcome = deadlock
        ccr_wait_notify(&(<Awaiter>suspension).wait)
    return task.suspend_on(<Awaiter>suspension)


cdef int call_on_cancel(TaskBase task) except -1:
    if task.state != WAITING_FOR_ACTIVATION or not ccr_flag_acquire(&task.cancel_pending):
        return 0
    cdef bint is_deferring = begin_deferring()
    try:
        run_signal_handlers()
        task.extension.on_cancel()
    except BaseException as error:
        report_failure(error, task.run_queue)
    finally:
        end_deferring(is_deferring)
    return 0


cdef int end_unstarted(TaskBase task) except -1:
    if task.run_queue is not None and task.run_queue.limiter is not None and not task.is_promise:
        call_with_retry(task.run_queue.limiter.release_permit, (task,))
        if ccr_sched_withdraw(&task.start_job):
            Py_DECREF(task)
    if PyCoro_CheckExact(task.body):
        task.body.close()
    return task.end_body(None, Cancelled())


cdef list list_attached_tasks(TaskBase task):
    cdef TaskExtension group = get_extension(task)
    return [] if group is None or group.children is None else list(group.children.copy())
