"""Task primitives for the workers, service and testing packages, which Python cannot express."""

cimport cython

from ..base.csrc cimport PyThread_get_thread_ident
from ..base.failures cimport Failure
from .cancellation cimport FIRST_ONLY, cancel_tree
from .lifecycle cimport WAITING_FOR_ACTIVATION
from .promise cimport try_complete
from .scope cimport capture_context, find_current_queue
from .task cimport Task


def create_pending_task(type task_type not None, /):
    """Return a promise task of type `task_type`. Dropping it unresolved is not a failure."""
    cdef Task task
    if task_type is Task:
        task = Task.__new__(Task)
    else:
        task = <Task?>task_type.__new__(task_type)
    task.run_queue = find_current_queue()
    task.context = capture_context()  # for its causality
    task.is_promise = True
    task.state = WAITING_FOR_ACTIVATION
    return task


def resolve_task(Task task not None, value, BaseException error, /):
    """Complete a task from `create_pending_task`. Return False if it has already ended."""
    return task.is_promise and try_complete(task, value, error)


def cancel_once(Task task not None, /):
    """Cancel `task` unless it is already cancelled: a second Cancelled would interrupt cleanup."""
    if not task.done():
        cancel_tree(task, FIRST_ONLY)


def list_attached_children(Task task not None, /):
    """Return the children that have not yet notified `task` of their end."""
    return task.list_children()


def has_failed_child(Task task not None, /):
    """A child's failure is recorded before the child ends, and before `task` is cancelled."""
    return task.extension is not None and bool(task.extension.child_failures)


cdef extern from *:
    """
    static _Thread_local void *ccr_outermost_state; /* a NestingState, only compared; or NULL */
    static _Thread_local Py_ssize_t ccr_outermost_depth;
    """
    void* ccr_outermost_state
    Py_ssize_t ccr_outermost_depth


@cython.final
cdef class NestingState:
    """A per-thread count of nested calls that have not returned, faster than `threading.local`.

    No signal handler runs between `state += 1` and a `try` that follows it directly, nor between
    the start of a `finally` and its `state -= 1`.
    """

    # A thread's nonzero depth is in `ccr_outermost_depth` if that was free, and otherwise here, by
    # thread id. Only that thread uses its entry.
    cdef dict other_depths

    def __cinit__(self):
        self.other_depths = {}

    @property
    def depth(self):
        return self.add_depth(0)

    def __iadd__(self, Py_ssize_t amount):
        self.add_depth(amount)
        return self

    def __isub__(self, Py_ssize_t amount):
        self.add_depth(-amount)
        return self

    cdef Py_ssize_t add_depth(self, Py_ssize_t amount) except? -1:
        global ccr_outermost_state, ccr_outermost_depth
        cdef Py_ssize_t depth = amount
        cdef bint is_outermost = ccr_outermost_state == <void*>self
        if is_outermost:
            depth += ccr_outermost_depth
        elif self.other_depths:
            depth += self.other_depths.pop(PyThread_get_thread_ident(), 0)
        if is_outermost or ccr_outermost_state == NULL:
            ccr_outermost_state, ccr_outermost_depth = <void*>self if depth else NULL, depth
        elif depth:
            self.other_depths[PyThread_get_thread_ident()] = depth
        return depth


def call_nested(NestingState state not None, function, /, *args):
    """Call `function` with `state.depth` incremented, even during its first instruction."""
    state.add_depth(1)
    try:
        return function(*args)
    finally:
        state.add_depth(-1)


def peek_error(Failure failure not None, /):
    """Return the exception without marking it as retrieved."""
    return failure.error
