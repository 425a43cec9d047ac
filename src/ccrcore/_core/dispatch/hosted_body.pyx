"""Runs a task's body as an asyncio task, for a LoopDispatcher.

A HostedBody is the coroutine of that asyncio task, and steps the body as the ccrcore task. While
the body is suspended, one of the task's waits is armed, or else its `resume_job` is queued:

- For an Awaiter, it is that wait. The asyncio task waits for the HostedBody as for a future, and
  `resume_job` wakes it. Only the owner takes items, since asyncio can cancel it before its step.
- For an asyncio future or a bare yield, it is the HostedBody's own wait, which has no source. Only
  cancellation notifies it.

A cancellation of the ccrcore task becomes one `cancel()` of the asyncio task. The ccrcore task ends
in a job, after the asyncio task has. Only the loop's thread uses a HostedBody.
"""

cimport cython
from cpython.ref cimport Py_XDECREF

from ..common.exceptions import Cancelled

from ..base.csrc cimport *
from ..task.lifecycle cimport (
    get_task_of_resume_job, run_resume_job, step_task_body, trace_step,
)
from ..task.scope cimport swap_context_queue
from ..wait.awaiter cimport Awaiter, accept_suspension, normalize_exception
from ..wait.deadlocks cimport begin_untimed_wait, end_untimed_wait
from ..wait.waiter cimport Pattern, Waiter


cdef class BodyHost(JobRunner):
    """The part of a JobRunner that knows the event loop."""

    def __cinit__(self):
        self.closed_reason = ""

    def __dealloc__(self):
        Py_XDECREF(self.generator_hooks[0])
        Py_XDECREF(self.generator_hooks[1])

    cdef int bind_loop(self, object loop, object cancelled_type) except -1:
        import asyncio

        self.asyncio, self.task_type = asyncio, asyncio.Task
        self.get_running_loop = asyncio._get_running_loop
        self.loop, self.cancelled_type, self.hosts_bodies = loop, cancelled_type, True
        return 0

    cdef int host_body(self, object task) except -1:
        cdef HostedBody hosted = HostedBody.__new__(HostedBody)
        hosted.host, hosted.task, hosted.owner = self, <TaskBase>task, <void*>task
        hosted.pattern, hosted.is_in_job = ASYNCIO_WAIT, True
        hosted.task.outcome, hosted.task.resume_job.run = hosted, run_hosted_job
        try:
            if self.closed_reason:
                abandon_body(hosted)
            else:
                self.task_type(
                    hosted, loop=self.loop, context=hosted.task.context, eager_start=True
                )
        except BaseException as error:
            if hosted.armed_waiter is None:
                record_outcome(hosted, None, error)
            else:
                self.intercept_error(None, error)
        hosted.is_in_job = False
        return end_task(hosted) if hosted.is_done else 0


@cython.internal
@cython.final
cdef class AsyncioWait(Pattern):
    def __repr__(self):
        return "asyncio"


cdef Pattern ASYNCIO_WAIT = AsyncioWait()


cdef bint is_waiting_in_loop(TaskBase task) noexcept:
    ccr_lock_acquire_unless_gil(&task.lock)
    cdef bint is_hosted_wait = type(task.waiter) is HostedBody
    ccr_lock_release(&task.lock)
    return is_hosted_wait


@cython.internal
@cython.final
cdef class HostedBody(Waiter):
    cdef BodyHost host
    cdef TaskBase task  # None once it has ended
    cdef object asyncio_task  # None until `get_asyncio_task` is first called
    cdef Waiter armed_waiter  # None while the body runs
    cdef object wakeup  # the asyncio task's callback, while it waits for this object
    cdef object wakeup_context
    cdef object value
    cdef object error  # the body's outcome; before that, an exception to throw at the next step
    cdef bint has_started
    cdef bint is_done
    cdef bint is_in_job  # the running job ends the task if the body ends
    cdef bint has_forwarded_cancel  # the next CancelledError is the ccrcore task's cancellation

    def __await__(self):
        raise RuntimeError("this coroutine belongs to a LoopDispatcher's task; await that task")

    def __iter__(self):
        return self

    def __next__(self):
        return self.send(None)

    def send(self, value):
        return step_for_asyncio(self, None)

    def throw(self, error, value=None, traceback=None):
        return step_for_asyncio(self, normalize_exception(error, value, traceback))

    def close(self):
        pass

    def __getattr__(self, name):
        """Debuggers and anyio inspect the coroutine of an asyncio task."""
        is_loop_thread = self.host is not None and self.host.get_running_loop() is self.host.loop
        if is_loop_thread and self.task is not None and PyCoro_CheckExact(self.task.body):
            if name.startswith("cr_") or name in ("__name__", "__qualname__"):
                return getattr(self.task.body, name)
        elif name == "cr_state":
            return "CORO_CLOSED" if self.is_done else "CORO_SUSPENDED"
        elif name in ("cr_running", "cr_suspended"):
            return name == "cr_suspended" and not self.is_done
        elif name in ("cr_frame", "cr_await"):
            return None
        raise AttributeError(name)

    # The remaining members are the subset of the Future protocol that asyncio.Task uses.

    @property
    def _asyncio_future_blocking(self):
        return True

    @_asyncio_future_blocking.setter
    def _asyncio_future_blocking(self, value):
        pass

    def get_loop(self):
        return check_loop_thread(self).loop

    def add_done_callback(self, callback, *, context):
        check_loop_thread(self)
        self.wakeup, self.wakeup_context = callback, context

    def cancel(self, msg=None):
        """Wake the asyncio task. Given False, it raises CancelledError itself at its next step."""
        with cython.critical_section(self):  # a stopped loop's tasks are cancelled from outside it
            waiter = self.armed_waiter
        if waiter is not None:
            ccr_wait_notify(&waiter.wait)
        return False

    def result(self):
        return None


cdef inline BodyHost check_loop_thread(HostedBody self):
    if self.host is None or self.host.get_running_loop() is not self.host.loop:
        raise RuntimeError("only its event loop can run a LoopDispatcher's task")
    return self.host


cdef object get_asyncio_task(HostedBody self):
    if self.asyncio_task is None:
        self.asyncio_task = self.host.asyncio.current_task()
    return self.asyncio_task


cdef object step_for_asyncio(HostedBody self, object thrown):
    check_loop_thread(self)
    if self.is_done or not ccr_flag_acquire(&self.in_use):
        raise RuntimeError("this task is already running, or has ended")
    try:
        if self.armed_waiter is not None:
            disarm_wait(self)
        try:
            suspension = run_step(self, thrown)
        except BaseException as error:
            record_outcome(self, None, error)
        if not self.is_done:
            return suspension
        if not self.is_in_job:
            ccr_sched_submit(&self.task.resume_job)
    finally:
        ccr_flag_release(&self.in_use)
    if isinstance(self.error, Cancelled):
        raise self.host.asyncio.CancelledError
    raise StopIteration(self.value)  # the ccrcore task reports any failure


cdef object run_step(HostedBody self, object thrown):
    """Step the body, and return what the asyncio task is to wait for."""
    cdef TaskBase task = self.task
    cdef ccr_thread* thread = ccr_this_thread()
    cdef PyObject* outer_task = thread.running_task
    cdef bint was_in_loop_dispatcher = thread.is_in_loop_dispatcher, done = False
    cdef ccr_time start_time = ccr_now() if ccr_tracing else 0
    if not self.has_started:
        self.has_started = True
        swap_context_queue(task.run_queue)  # the asyncio tasks that the body creates inherit it
    if thrown is None:
        thrown = self.error
    elif self.has_forwarded_cancel and isinstance(thrown, self.host.asyncio.CancelledError):
        thrown = self.host.cancelled_type()
    self.error, self.has_forwarded_cancel = None, False
    if task.run_queue.native.suspended:
        return suspend_body(self, postpone_step(self, thrown))
    thread.running_task, thread.is_in_loop_dispatcher = <PyObject*>task, True
    thread.ready_await_count = 0
    if not was_in_loop_dispatcher:
        ccr_swap_asyncgen_hooks(self.host.generator_hooks)
    try:
        result = step_task_body(task, thrown, &done)
        if done:
            record_outcome(self, result, None)
            return None
        if type(result) is Awaiter:
            try:
                accept_suspension(result)
            except RuntimeError as error:
                result = postpone_step(self, error)
    finally:
        thrown = None  # its traceback refers to the body's frame
        ccr_clear_returned_value(thread)
        if not was_in_loop_dispatcher:
            ccr_swap_asyncgen_hooks(self.host.generator_hooks)
        thread.running_task, thread.is_in_loop_dispatcher = outer_task, was_in_loop_dispatcher
        if start_time != 0:
            trace_step(task, start_time)
    return suspend_body(self, result)


cdef HostedBody postpone_step(HostedBody self, object thrown):
    """Return a suspension that lasts until the queue runs `resume_job`."""
    self.error = thrown
    return self


cdef object suspend_body(HostedBody self, object suspension):
    cdef TaskBase task = self.task
    cdef bint is_awaiter = type(suspension) is Awaiter
    cdef Waiter waiter = <Waiter>suspension if is_awaiter else self
    try:
        get_asyncio_task(self)
        if task.task_node.task_list == NULL:
            task.register_task()
        forward_cancellation(self)
        if is_awaiter:
            self.error = begin_untimed_wait(task, waiter)
    except BaseException:
        if is_awaiter:
            ccr_flag_release(&waiter.in_use)
        raise
    if is_awaiter:
        waiter.wait.owner_takes, waiter.owner = True, <void*>task
    else:
        ccr_wait_clear_notification(&self.wait)
    if suspension is self or self.error is not None:
        ccr_wait_notify(&waiter.wait)
    arm_wait(self, waiter)
    return self if is_awaiter else suspension


cdef int arm_wait(HostedBody self, Waiter waiter) except -1:
    with cython.critical_section(self):
        self.armed_waiter = waiter
    return self.task.suspend_on(waiter)


cdef int disarm_wait(HostedBody self) except -1:
    """Take back the armed wait, or else the job that its wake-up has queued."""
    cdef PyThreadState* state
    while not (
        ccr_wait_reclaim(&self.armed_waiter.wait) or ccr_sched_withdraw(&self.task.resume_job)
        or self.task.run_queue.native.sched.stopped
    ):
        state = ccr_detach()  # another thread is about to queue the job, or is inspecting the wait
        ccr_os_yield()
        ccr_attach(state)
    return release_wait(self)


cdef int release_wait(HostedBody self) except -1:
    with cython.critical_section(self):
        waiter, self.armed_waiter = self.armed_waiter, None
    if waiter is not None and waiter is not self:
        end_untimed_wait(waiter)
        waiter.owner = NULL
        ccr_flag_release(&waiter.in_use)
    return 0


cdef int forward_cancellation(HostedBody self) except -1:
    if self.task.cancel_pending:
        self.task.take_cancellation()
        self.has_forwarded_cancel = True
        self.asyncio_task.cancel()
    return 0


cdef int record_outcome(HostedBody self, object value, object error) except -1:
    if self.is_done:  # `error` interrupted asyncio itself
        return self.host.intercept_error(None, error) is not None
    self.value, self.error, self.is_done = value, error, True
    if isinstance(error, self.host.asyncio.CancelledError):
        if get_asyncio_task(self).cancelling():
            ccr_flag_set(&self.task.cancel_requested, True)
        if not isinstance(error, Cancelled):
            self.error = Cancelled()
            self.error.__cause__ = error
    return 0


cdef int abandon_body(HostedBody self) except -1:
    """End a body that its closed loop will never step again."""
    if self.asyncio_task is not None:
        self.asyncio_task._log_destroy_pending = False
    ccr_flag_set(&self.task.cancel_requested, True)
    try:
        self.task.context.run(self.task.body.throw, GeneratorExit())
    except (GeneratorExit, StopIteration):
        pass
    return record_outcome(self, None, Cancelled())


cdef void run_hosted_job(ccr_job* job) noexcept:
    cdef HostedBody self = <HostedBody>(<TaskBase>get_task_of_resume_job(job)).outcome
    release_wait(self)
    self.is_in_job = True
    if not self.is_done:
        try:
            resume_body(self)
        except BaseException as error:
            if self.armed_waiter is None:
                record_outcome(self, None, error)
            else:
                self.host.intercept_error(None, error)
    self.is_in_job = False
    if self.is_done:
        end_task(self)


cdef int resume_body(HostedBody self) except -1:
    if self.host.closed_reason:
        return abandon_body(self)
    forward_cancellation(self)
    wakeup, self.wakeup = self.wakeup, None
    if wakeup is not None:
        self.wakeup_context.run(wakeup, self)
    if not self.is_done and self.armed_waiter is None:  # it still waits for asyncio
        ccr_wait_clear_notification(&self.wait)
        arm_wait(self, self)
    return 0


cdef int end_task(HostedBody self) except -1:
    cdef TaskBase task = self.task
    value, error = self.value, self.error
    with cython.critical_section(self):
        self.task = self.asyncio_task = self.value = self.error = None
    self.wakeup = self.wakeup_context = None
    task.outcome, task.resume_job.run = None, run_resume_job
    if error is not None:
        error = self.host.intercept_error(task, error)
    return task.end_body(value, error)
