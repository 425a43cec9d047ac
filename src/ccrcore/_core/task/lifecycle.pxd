from ..base.csrc cimport *
from ..base.pool cimport RunQueue
from ..wait.awaiter cimport WaitOwner
from ..wait.waiter cimport Waiter


# The values of TaskStatus, after UNINITIALIZED. A task that has ended is at or above COMPLETED.
cdef enum Status:
    UNINITIALIZED
    CREATED
    WAITING_FOR_ACTIVATION
    WAITING_TO_RUN
    RUNNING
    WAITING_FOR_CHILDREN
    COMPLETED
    CANCELLED
    FAULTED


cdef enum Substate:
    DEFAULT
    HOLDS_PERMIT  # not started, and counted against its queue's `max_depth`
    SUSPENDED  # holds its awaiter's `in_use`
    RUNNING_INLINE  # the task that it waits for runs on its stack


cdef class TaskBase


cdef class TaskExtension:
    cdef list callbacks  # guarded by the critical section; None after `take_callbacks`
    cdef RunQueue scope  # the dispatcher of the task's innermost `with` block
    cdef TaskBase parent  # cleared under the task's lock
    cdef TaskBase calling_task  # runs this task inline; set under the lock when this task blocks
    cdef dict children  # ordered, so that a simulation is deterministic
    cdef list child_failures
    cdef object on_cancel  # of a promise task: cancellation calls it instead of ending the task
    cdef object error  # the body's exception, while the task waits for its children
    cdef void* responder  # for a handler's `ask`: the port's only reader, which that handler blocks
    cdef ccr_flag child_was_cancelled
    cdef ccr_flag cancelled_by_parent
    cdef ccr_flag is_background  # caused by a timer's or a daemon thread's post during shutdown
    cdef ccr_bool is_shielded  # a cleanup task: only a repeated `cancel` reaches it
    cdef ccr_bool is_late_child  # attached after Cancelled was raised in its parent
    cdef uint16_t generation
    cdef ccr_counter unfinished_children


cdef class TaskBase(WaitOwner):
    cdef ccr_latch latch
    cdef ccr_job start_job
    cdef ccr_job resume_job  # separate, because an inline run leaves `start_job` queued
    cdef object body  # the function, and then the body that it returned, if any
    cdef object context
    # In sequence: the arguments; an exception to throw at the next step or, under `lock`, the task
    # that this one runs inline; the result or Failure.
    cdef object outcome
    cdef TaskExtension extension  # assigned once, under `lock`
    cdef object __weakref__

    cdef bint is_blocked_natively(self) noexcept
    cdef list get_envelopes(self)
    cdef int prepare(self, RunQueue run_queue, object context, Status state) except -1
    cdef TaskExtension ensure_extension(self)
    cdef bint change_state(self, Status old, Status new) noexcept
    cdef int launch(self) except -1
    cdef object call_function(self)
    cdef int step(self, object thrown) except -1
    cdef int suspend_on(self, Waiter waiter) except -1
    cdef int resume(self) except -1
    cdef int end_body(self, object value, object error) except -1
    cdef int end_in_group(self, TaskExtension group, object value, object error) except -1
    cdef int route_outcome(self, object value, object error) except -1
    cdef int store_outcome(self, object value, object error, bint retrieved) except -1
    cdef object create_failure(self, object error, bint retrieved)
    cdef bint is_handler(self) noexcept
    cdef bint is_background(self) noexcept
    cdef int inherit_from(self, TaskBase spawner) except -1
    cdef object await_returned(self, object result)
    cdef void mark_cancelled(self) noexcept
    cdef list list_children(self)
    cdef int request_cancel(self) except -1
    cdef object value(self)


cdef list list_attached_tasks(TaskBase task)
cdef PyObject* get_task_of_node(ccr_task_node* task_node) noexcept
cdef PyObject* peek_task_of_start_job(ccr_job* job) noexcept
cdef TaskBase take_task_of_start_job(ccr_job* job)
cdef void run_start_job(ccr_job* job) noexcept
cdef void run_resume_job(ccr_job* job) noexcept
cdef PyObject* get_task_of_resume_job(ccr_job* job) noexcept
cdef object step_task_body(TaskBase task, object thrown, bint* done)
cdef void trace_step(TaskBase task, ccr_time start_time) noexcept
cdef bint try_claim_start(TaskBase task) except -1
cdef int end_unstarted(TaskBase task) except -1


cdef inline TaskExtension get_extension(TaskBase task):
    if task.extension is None:
        return None
    ccr_lock_acquire_unless_gil(&task.lock)  # pairs with the release in `ensure_extension`
    ccr_lock_release(&task.lock)
    return task.extension


cdef inline bint is_work_in_progress(TaskBase task) noexcept:
    return task.is_promise and task.extension is not None and task.extension.on_cancel is not None
