"""Cancelling a task and its descendants.

Every affected task is marked under the cancellation lock before any is woken. No Python code runs
and no task is freed under that lock.
"""

from ..base.interrupts cimport begin_deferring, end_deferring
from ..base.run_state cimport *
from .lifecycle cimport TaskExtension, get_extension


cdef int cancel_tree(TaskBase root, CancelMode mode) except -1:
    """Cancel `root` and its descendants iteratively: the tree may be too deep for recursion."""
    cdef list marked = [], visited = []  # `visited` keeps tasks from being freed under the lock
    cdef TaskBase task
    cdef bint is_deferring = begin_deferring()
    ccr_lock_cancellation()
    try:
        mark_tree(root, mode, marked, visited)
    finally:
        ccr_unlock_cancellation()
        try:
            for task in marked:
                task.request_cancel()
        finally:
            end_deferring(is_deferring)
    return 0


cdef int mark_tree(TaskBase root, CancelMode mode, list marked, list visited) except -1:
    cdef bint is_repeated = mode == EXPLICIT and root.cancel_requested
    cdef Py_ssize_t index = 0
    cdef TaskBase task
    if ((mode == FIRST_ONLY and root.cancel_requested)
            or (mode == POOL_SHUTDOWN and root.shutdown_cancelled)):
        return 0
    if mode == POOL_SHUTDOWN and root.extension is not None and root.extension.is_shielded:
        ccr_flag_set(&root.shutdown_cancelled, True)
    elif mode == CHILDREN_ONLY:
        visited += root.list_children()
    else:
        mark_task(root, marked, visited)
    while index < len(visited):
        task = <TaskBase>visited[index]
        index += 1
        if is_reached_by_parent(task, mode, is_repeated):
            mark_task(task, marked, visited)
    return 0


cdef int mark_task(TaskBase task, list marked, list visited) except -1:
    if not ccr_latch_is_open(&task.latch):
        marked.append(task)
        task.mark_cancelled()
        if task.run_queue is not None and task.run_queue.pool.is_cancelling:
            ccr_flag_set(&task.shutdown_cancelled, True)
        visited += task.list_children()
    return 0


cdef bint is_reached_by_parent(TaskBase task, CancelMode mode, bint is_repeated) noexcept:
    cdef bint is_first = not task.cancel_requested  # the value for a handler call
    cdef TaskExtension extension = get_extension(task)
    if extension is not None and not task.is_handler():
        if extension.is_shielded:
            return is_repeated
        is_first = ccr_flag_acquire(&extension.cancelled_by_parent)
    return not task.shutdown_cancelled if mode == POOL_SHUTDOWN else is_first or mode == EXPLICIT
