"""The `Task` class: the Python methods of a task, and waiting for one.

Every `TaskBase` that runs is a `Task`. Its outcome is read only after `latch` has opened.
"""

cimport cython
from cpython.ref cimport Py_INCREF

from ..common.exceptions import Deadlock
from ..common.task_status import TaskStatus
from .asyncio_interop import LoopCallback, retrieve_when_gathered

from ..base.arguments cimport check_callable, create_uninitialized_error, to_timeout
from ..base.failures cimport Failure
from ..base.pool cimport RunQueue, is_event_loop_running
from ..base.run_state cimport *
from ..wait.arbiter cimport Arbiter
from ..wait.awaiter cimport (
    FAST_PATH_FAILED, FIRED, NOT_READY, ONE_ARGUMENT, FastPathResult, Waitable, WaitOwner,
)
from ..wait.blocking cimport block_until, raise_if_cancelled
from ..wait.bodies cimport check_task_function
from ..wait.deadlocks cimport runners_by_reader
from ..wait.event_loop cimport get_running_loop
from ..wait.expiry cimport DeadlineScope
from ..wait.timeouts cimport is_in_timeout_scope
from ..wait.waiter cimport CALLER, Waiter
from .callbacks cimport run_done_callbacks
from .cancellation cimport EXPLICIT, FIRST_ONLY, POOL_SHUTDOWN, cancel_tree
from .children cimport end_in_task_group
from .inline_run cimport run_inline, set_calling_task
from .lifecycle cimport *
from .linked cimport new_linked_wait
from .scope cimport get_current_queue

cdef extern from "Python.h":
    bint PyFunction_Check(object)

cdef tuple STATUSES = (None, *TaskStatus)


def current_task():
    """Return the task or handler call that this thread is running, or None."""
    cdef PyObject* running_task = ccr_this_thread().running_task
    if running_task == NULL:
        return None
    (<Task>running_task).ensure_extension()  # a handler call with an extension is never reused
    return <Task>running_task


def cancelled():
    """Return True if the current task has been asked to cancel. False outside a task."""
    cdef PyObject* running_task = ccr_this_thread().running_task
    if running_task == NULL:
        return False
    (<WaitOwner>running_task).inherit_cancellation()
    return (<WaitOwner>running_task).cancel_requested


@cython.trashcan(True)
cdef class Task(TaskBase):
    """A unit of work and its outcome. `Task(fn, *args)` waits for `start()`."""

    def __init__(self, fn, /, *args):
        check_task_function(fn, "fn")
        if not self.is_constructible():
            raise TypeError(f"a {type(self).__name__} cannot be instantiated; call activate()")
        context = PyContext_CopyCurrent()
        with cython.critical_section(self):
            if self.state != UNINITIALIZED:
                raise RuntimeError("this Task's __init__ has already run")
            self.body, self.outcome, self.context, self.needs_call = fn, args, context, True
            self.change_state(UNINITIALIZED, CREATED)

    def start(self, RunQueue queue=None):
        """Schedule a CREATED task on `queue`, or on the current dispatcher.

        Do nothing if the task was cancelled first, which another thread may do at any time.
        """
        cdef RunQueue run_queue = get_current_queue() if queue is None else queue
        if run_queue.pool is None:
            raise create_uninitialized_error(run_queue)
        run_queue.pool.check_open()
        if not self.change_state(CREATED, WAITING_FOR_ACTIVATION):
            if self.cancel_requested and self.run_queue is None:
                return
            raise RuntimeError(f"only a task that is CREATED can start; this is {self.status.name}")
        try:
            self.prepare(run_queue, self.context, WAITING_TO_RUN)
            self.launch()
        except BaseException:
            self.cancel()
            raise

    @property
    def status(self):
        cdef int state = self.state
        # `state` becomes final just before `latch` opens; report RUNNING until then.
        return STATUSES[self.state if self.done() else RUNNING if state >= COMPLETED else state]

    def done(self):
        return ccr_latch_is_open(&self.latch) or not self.count_nodes()

    def cancelled(self):
        """Return True if the task has ended as cancelled."""
        return self.done() and self.state == CANCELLED

    def wait(self, timeout=None):
        """Block until the task has ended. Return False if `timeout` expires first."""
        return <bint>wait_until_ended(self, to_timeout(timeout))

    def ended(self):
        """Return a waitable that fires when the task has ended, whatever its outcome."""
        self.count_nodes()
        return new_task_end(self)

    def linked(self):
        """Return a wait for the task that, if interrupted, cancels it and waits for it to end."""
        self.count_nodes()
        return new_linked_wait(self)

    def result(self, timeout=None):
        """Block until the task has ended, and return its value or raise its exception."""
        wait_for_outcome(self, to_timeout(timeout))
        return self.value()

    def exception(self, timeout=None):
        """Block until the task has ended, and return its exception, or None."""
        wait_for_outcome(self, to_timeout(timeout))
        if self.state == FAULTED:
            return (<Failure>self.outcome).receive_error()
        self.value()

    def cancel(self):
        """Cancel the task and its attached children. Return False if it has already ended."""
        if self.done():
            return False
        cancel_tree(self, EXPLICIT)
        return True

    def _is_on(self, queue):
        return self.run_queue is queue

    def _cancel_unless_started(self):
        if not self.change_state(WAITING_TO_RUN, RUNNING):
            return False
        ccr_flag_set(&self.cancel_requested, True)
        end_unstarted(self)
        return True

    def _cancel_with_pool(self):
        if self.run_queue is not None and not self.done():
            self.inherit_cancellation()

    def add_done_callback(self, fn):
        """Call `fn(task)` on the thread that ends the task, or at once if it has ended."""
        check_callable(fn, "fn")
        if PyFunction_Check(fn) and fn.__module__ == "asyncio.tasks":  # from `asyncio.wait`
            fn = LoopCallback(fn, get_running_loop(), peek_task_error)
        if self.done():
            run_done_callbacks(self, [fn])
            return
        cdef TaskExtension extension = self.ensure_extension()
        with cython.critical_section(extension):
            # Pairs with `store_outcome`, which opens `latch` and then reads `extension`.
            if not ccr_latch_is_open(&self.latch):
                extension.callbacks.append(fn)
                return
        run_done_callbacks(self, [fn])

    def remove_done_callback(self, fn):
        """Remove the callbacks that equal `fn` and are not yet due, and return their count."""
        self.count_nodes()
        cdef TaskExtension extension = get_extension(self)
        if extension is None:
            return 0
        with cython.critical_section(extension):
            callbacks = tuple(extension.callbacks or ())
        # `==` may run Python code, which must not happen in the critical section.
        matches = [callback for callback in callbacks if callback is fn or callback == fn]
        return sum([remove_callback(extension, callback) for callback in matches])

    def then(self, fn):
        """Return a task that runs `fn(result)` if this one completes, or else ends as it did."""
        self.count_nodes()
        check_task_function(fn, "fn")
        cdef RunQueue run_queue = get_current_queue()
        cdef Continuation arbiter = Continuation.__new__(Continuation)
        arbiter.task = self
        arbiter.finish_init("then", 1, fn, ONE_ARGUMENT)
        return run_queue.activate_waitable(arbiter)

    def __repr__(self):
        if self.state == UNINITIALIZED:
            return object.__repr__(self)
        return f"<{type(self).__name__} {STATUSES[self.state].name}>"

    cdef bint is_constructible(self) noexcept:
        return True

    cdef Py_ssize_t count_nodes(self) except -1:
        if self.state == UNINITIALIZED:
            raise create_uninitialized_error(self)
        return 1

    cdef int init_wait_nodes(self, Waiter waiter, ccr_wait_node* nodes) except -1:
        if not ccr_latch_is_open(&self.latch):
            if ccr_this_thread().running_task == <PyObject*>self and waiter.role == CALLER:
                raise Deadlock("a task cannot wait for itself")
            if self.extension is not None and self.extension.responder != NULL:
                check_reply_deadlock(self, waiter)
            if is_work_in_progress(self) and self.extension.generation != ccr_generation:
                raise RuntimeError("this task was inherited through fork, and will never end here")
            if (self.state > CREATED and not self.is_promise and self.run_queue is not None
                    and self.run_queue.pool.generation != ccr_generation):
                raise self.run_queue.pool.create_closed_error()
        nodes.kind = CCR_NODE_LATCH
        nodes.source = &self.latch
        return 0

    cdef FastPathResult try_fast_path(self, PyObject** value) except FAST_PATH_FAILED:
        if not ccr_latch_is_open(&self.latch):
            return NOT_READY
        result = self.value() if self.state != FAULTED else raise_to_waiter(self)
        Py_INCREF(result)
        value[0] = <PyObject*>result
        return FIRED

    cdef object build_result(self, Waiter waiter, ccr_wait_node* nodes):
        if self.state == CANCELLED:
            consume_own_cancellation()
        return self.value() if self.state != FAULTED else raise_to_waiter(self)

    cdef PyObject* get_awaited_task(self) noexcept:
        return <PyObject*>self

    cdef object get_required_runner(self):
        if self.is_promise:
            runner = runners_by_reader.get(<size_t><void*>self) if runners_by_reader else None
            if runner is not None or self.extension is None:
                return runner
            return runners_by_reader.get(<size_t>self.extension.responder)
        return self.run_queue.pool.runner if self.start_job.run == run_start_job else None

    cdef int set_timeout_scope(self, DeadlineScope scope) except -1:
        self.ensure_extension()  # a handler call with an extension is never reused
        return WaitOwner.set_timeout_scope(self, scope)

    cdef bint may_run_asyncio_task(self) noexcept:
        if self.run_queue.pool.runner is None:
            return True
        return self.run_queue.pool.runner.hosts_bodies and self.resume_job.run != run_resume_job

    cdef bint may_be_waiting(self) noexcept:
        return self.state != WAITING_TO_RUN

    cdef int list_dependents(self, list tasks, int limit) except -1:
        cdef PyObject* waiting_tasks[64]
        cdef int count = ccr_latch_list_waiting_tasks(&self.latch, waiting_tasks, min(limit, 64))
        for index in range(count):
            tasks.append(ccr_steal(waiting_tasks[index]))
        if self.extension is not None:
            ccr_lock_acquire_unless_gil(&self.lock)
            parent, calling_task = self.extension.parent, self.extension.calling_task
            ccr_lock_release(&self.lock)
            tasks += [task for task in (parent, calling_task) if task is not None]
        return 0

    cdef int end_in_group(self, TaskExtension group, object value, object error) except -1:
        return end_in_task_group(self, group, value, error)

    cdef int inherit_cancellation(self) except -1:
        if self.run_queue.pool.is_cancelling and not self.shutdown_cancelled:
            cancel_tree(self, POOL_SHUTDOWN)
        return 0

    cdef int propagate_inline_cancellation(self) except -1:
        """Cancelled can be raised in a calling task only after its inline tasks have ended."""
        cdef PyObject* first_calling_task = ccr_get_run_state().first_calling_task
        cdef Task calling_task = None if first_calling_task == NULL else <Task>first_calling_task
        cdef Task task
        while calling_task is not None and calling_task.substate == RUNNING_INLINE:
            task = <Task>calling_task.outcome
            set_calling_task(task, calling_task)
            if calling_task.task_node.task_list == NULL:
                calling_task.register_task()
            calling_task.inherit_cancellation()
            if calling_task.cancel_pending:
                cancel_tree(task, FIRST_ONLY)
            calling_task = task
        return 0


def peek_task_error(Task task not None, /):
    """Return the exception of a task that has failed, without retrieving it. Else None."""
    return (<Failure>task.outcome).error if task.done() and task.state == FAULTED else None


cdef object raise_to_waiter(Task task):
    cdef Failure failure = <Failure>task.outcome
    if not failure.is_handled and is_event_loop_running() and retrieve_when_gathered(failure):
        raise failure.error.with_traceback(failure.traceback)
    return task.value()


cdef bint remove_callback(TaskExtension extension, object callback) except -1:
    """The caller's reference keeps `callback` from being freed in the critical section."""
    with cython.critical_section(extension):
        for index in range(len(extension.callbacks or ())):
            if extension.callbacks[index] is callback:
                del extension.callbacks[index]
                return True
    return False


cdef int consume_own_cancellation() except -1:
    """Consume the current task's pending cancellation: the awaited task's Cancelled replaces it."""
    cdef PyObject* running_task = ccr_this_thread().running_task
    if running_task != NULL:
        (<WaitOwner>running_task).inherit_cancellation()
        (<WaitOwner>running_task).take_cancellation()
    return 0


cdef int check_reply_deadlock(Task reply, Waiter waiter) except -1:
    cdef PyObject* running_task = ccr_this_thread().running_task
    if (running_task != NULL
            and (<WaitOwner>running_task).get_blocked_reader() == reply.extension.responder
            and waiter.role == CALLER and waiter.wait.node_count == 1):
        raise Deadlock("a serial handler is waiting for the reply to an ask of its own port")
    return 0


@cython.internal
@cython.final
@cython.no_gc_clear
cdef class TaskEnd(Waitable):
    """Fires when a task has ended, without retrieving its outcome."""

    cdef Task task

    def __repr__(self):
        return repr(self.task)

    cdef Py_ssize_t count_nodes(self) except -1:
        if self.task is None:
            raise create_uninitialized_error(self)
        return self.task.count_nodes()

    cdef int init_wait_nodes(self, Waiter waiter, ccr_wait_node* nodes) except -1:
        return self.task.init_wait_nodes(waiter, nodes)

    cdef PyObject* get_awaited_task(self) noexcept:
        return <PyObject*>self.task


@cython.internal
@cython.final
@cython.no_gc_clear
@cython.trashcan(True)
cdef class Continuation(Arbiter):
    cdef Task task

    def __repr__(self):
        return repr(self.task)

    cdef int init_wait_nodes(self, Waiter waiter, ccr_wait_node* nodes) except -1:
        return self.task.init_wait_nodes(waiter, nodes)

    cdef object build_result(self, Waiter waiter, ccr_wait_node* nodes):
        return self.task.value()


cdef TaskEnd new_task_end(Task task):
    cdef TaskEnd task_end = TaskEnd.__new__(TaskEnd)
    task_end.task = task
    return task_end


cdef int wait_until_ended(Task task, ccr_time timeout) except -1:
    """Return False if `timeout` expires first."""
    if ccr_latch_is_open(&task.latch):
        return True
    if timeout == CCR_NEVER and task.state == WAITING_TO_RUN and not is_in_timeout_scope():
        run_inline(task)
        if ccr_latch_is_open(&task.latch):
            if task.state == CANCELLED:  # possibly inherited from the current task
                raise_if_cancelled()
            return True
    return block_until(new_task_end(task), timeout)


cdef int wait_for_outcome(Task task, ccr_time timeout) except -1:
    if not ccr_latch_is_open(&task.latch):
        if not wait_until_ended(task, timeout):
            raise TimeoutError(f"timed out waiting for {task!r}")
        if task.state == CANCELLED:
            consume_own_cancellation()
    return 0
