"""Running a queued task on the stack of the task that blocks on it.

The calling task is RUNNING_INLINE for the duration, with the inline task in `outcome`. The inline
task's start job may stay queued; it does nothing later, because `try_claim_start` fails.
"""

from cpython.ref cimport Py_DECREF

from ..base.run_state cimport *
from ..wait.blocking cimport raise_if_cancelled
from .lifecycle cimport (
    DEFAULT, RUNNING_INLINE, WAITING_TO_RUN, TaskExtension, peek_task_of_start_job, run_start_job,
    try_claim_start,
)

# In Python frames: the stack that the calling tasks may use in total, and the cost of each run.
cdef int MAX_CALLER_FRAMES = 1000
cdef int INLINE_RUN_FRAMES = 10


cdef int set_calling_task(TaskBase task, TaskBase calling_task) except -1:
    cdef TaskExtension extension = task.ensure_extension()
    ccr_lock_acquire_unless_gil(&task.lock)
    extension.calling_task = calling_task  # the previous value is running, so it is not freed here
    ccr_lock_release(&task.lock)
    return 0


cdef inline void set_inline_task(TaskBase calling_task, TaskBase task) noexcept:
    ccr_lock_acquire_unless_gil(&calling_task.lock)
    calling_task.outcome = task  # the caller also references the task, so none is freed here
    calling_task.substate = DEFAULT if task is None else RUNNING_INLINE
    ccr_lock_release(&calling_task.lock)


cdef int run_inline(TaskBase task) except -1:
    cdef ccr_worker* worker = ccr_get_current_worker(task.run_queue.native.sched)
    cdef ccr_thread* thread = ccr_this_thread()
    cdef PyObject* calling_task = thread.running_task
    # `task` gets the full recursion limit, but the C stack must also hold the calling tasks.
    cdef int frames = ccr_get_recursion_depth() + INLINE_RUN_FRAMES
    if (worker == NULL or calling_task == NULL or worker.blocked or task.run_queue.native.suspended
            or task.start_job.run != run_start_job or thread.is_in_loop_dispatcher
            or thread.added_recursion_depth + frames
            > min(MAX_CALLER_FRAMES, Py_GetRecursionLimit())):
        return 0
    raise_if_cancelled()
    if not try_claim_start(task):
        return 0
    drop_stale_start_jobs(worker)
    cdef ccr_run_state* run_state = ccr_get_run_state()
    cdef bint is_outermost = run_state.first_calling_task == NULL
    cdef ccr_exception_scope exception_scope
    if is_outermost:
        run_state.first_calling_task = calling_task
    set_inline_task(<TaskBase>calling_task, task)
    thread.added_recursion_depth += frames
    ccr_add_recursion_depth(frames - INLINE_RUN_FRAMES)
    ccr_push_exception_scope(&exception_scope)
    cdef int status = (<UncheckedStep>run_first_step)(task)
    ccr_pop_exception_scope(&exception_scope)
    error = ccr_take_error() if status < 0 else None
    ccr_add_recursion_depth(INLINE_RUN_FRAMES - frames)
    thread.added_recursion_depth -= frames
    set_inline_task(<TaskBase>calling_task, None)
    if is_outermost:
        run_state.first_calling_task = NULL
    if task.extension is not None:
        set_calling_task(task, None)
    if error is not None:
        raise error
    return 0


ctypedef int (*UncheckedStep)(TaskBase) noexcept


cdef int run_first_step(TaskBase task) except -1:
    return task.step(None)


cdef void drop_stale_start_jobs(ccr_worker* worker) noexcept:
    """Pop the start jobs of tasks that have started, which recursion would accumulate."""
    cdef ccr_job* job
    cdef PyObject* task
    while True:
        job = <ccr_job*>ccr_deque_pop(&worker.deque)
        if job == NULL:
            return
        task = peek_task_of_start_job(job)
        if job.run != run_start_job or (<TaskBase>task).state == WAITING_TO_RUN:
            ccr_deque_push(&worker.deque, job)
            ccr_idle_notify(worker.sched)
            return
        Py_DECREF(<object>task)
