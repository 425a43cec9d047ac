"""Promise tasks, which have no body. At most one `try_complete` or cancellation ends each."""

cimport cython

from ..common.exceptions import BrokenPromise, Cancelled

from ..base.arguments cimport check_callable, create_uninitialized_error
from ..base.csrc cimport *
from .children cimport attach_child
from .lifecycle cimport RUNNING, WAITING_FOR_ACTIVATION
from .scope cimport capture_context, find_current_queue


cdef Task create_promise_task(RunQueue run_queue):
    cdef Task task = Task.__new__(Task)
    task.run_queue = run_queue
    task.is_promise = True
    task.state = WAITING_FOR_ACTIVATION
    return task


cdef bint is_abandoned(Task task) noexcept:
    """Return True if `task` is still pending and the interpreter is not finalizing."""
    return task.state == WAITING_FOR_ACTIVATION and Py_IsInitialized()


cdef bint try_complete(Task task, object value, object error) except -1:
    """Complete a promise task. Return False if it has already ended or been cancelled."""
    if not task.change_state(WAITING_FOR_ACTIVATION, RUNNING):
        return False
    task.end_body(value, error)
    return True


@cython.final
@cython.no_gc_clear
cdef class Promise:
    """The producer's side of a task. If it is dropped unresolved, the task fails.

    With `on_cancel` it represents work in progress: cancelling the task calls `on_cancel` instead
    of ending the task, and the current dispatcher waits for the task when closing.
    """

    cdef Task promise_task
    cdef ccr_flag is_observed  # the task has been exposed through `task`, or attached to a parent

    def __cinit__(self):
        # It keeps its task's result alive, so the last decref must not be queued for a sleeping
        # owner thread.
        if ccr_is_external_thread():
            ccr_make_ref_shared(<PyObject*>self)

    def __init__(self, *, bint attached=False, on_cancel=None):
        if self.promise_task is not None:
            raise RuntimeError("this Promise's __init__ has already run")
        cdef Task task = create_promise_task(find_current_queue())
        cdef PyObject* spawner = ccr_this_thread().running_task
        task.context = capture_context()  # for its causality
        if on_cancel is not None:
            check_callable(on_cancel, "on_cancel")
            task.ensure_extension().on_cancel = on_cancel
            if spawner != NULL:
                task.inherit_from(<Task>spawner)
        if attached:
            ccr_flag_mark(&self.is_observed)
            attach_child(task)
        with cython.critical_section(self):
            if self.promise_task is None:
                self.promise_task = task
        if on_cancel is not None and task.run_queue is not None:
            task.register_task()

    def __del__(self):
        if self.promise_task is None or not is_abandoned(self.promise_task):
            return
        error = None
        if self.is_observed:
            error = BrokenPromise("the promise was dropped without a result")
        try_complete(self.promise_task, None, error)

    @property
    def task(self):
        if not self.is_observed:
            ccr_flag_mark(&self.is_observed)
        return get_promise_task(self)

    def set_result(self, value=None):
        """Complete the task. Do nothing if the task has been cancelled."""
        resolve_promise(get_promise_task(self), value, None)

    def set_exception(self, error):
        """Fail the task. Do nothing if the task has been cancelled."""
        if isinstance(error, type) and issubclass(error, BaseException):
            error = error()
        if not isinstance(error, BaseException):
            raise TypeError(f"error must be an exception, not {type(error).__name__}")
        if isinstance(error, Cancelled) and get_promise_task(self).state == WAITING_FOR_ACTIVATION:
            ccr_flag_set(&self.promise_task.cancel_requested, True)
        resolve_promise(get_promise_task(self), None, error)

    @classmethod
    def __class_getitem__(cls, parameters):
        return type(list[int])(cls, parameters)


cdef Task get_promise_task(Promise promise):
    if promise.promise_task is None:
        raise create_uninitialized_error(promise)
    return promise.promise_task


cdef int resolve_promise(Task task, object value, object error) except -1:
    if not try_complete(task, value, error) and not task.cancel_requested:
        raise RuntimeError("this promise has already been resolved")
    return 0
