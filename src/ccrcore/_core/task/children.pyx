"""Task groups: a parent ends after its attached children, and a child's failure cancels the rest.

`unfinished_children` counts the children that have not ended, plus one for the parent's own body.
The thread that decrements it to zero completes the parent.
"""

from ..common.exceptions import Cancelled

from ..base.csrc cimport *
from ..base.run_state cimport ccr_lock_cancellation, ccr_unlock_cancellation
from .cancellation cimport CHILDREN_ONLY, FIRST_ONLY, FOR_FAILURE, cancel_tree
from .lifecycle cimport CANCELLED, FAULTED, WAITING_FOR_CHILDREN


cdef int attach_child(TaskBase child) except -1:
    """Attach `child`, which has not started, to the current task."""
    if ccr_this_thread().running_task == NULL:
        raise RuntimeError("attached=True needs a parent: use it inside a task or a handler")
    cdef TaskBase parent = <TaskBase>ccr_this_thread().running_task
    cdef TaskExtension group = parent.ensure_extension()
    if group.children is None:
        group.child_failures = []
        ccr_counter_add(&group.unfinished_children, 1)  # for the parent's own body
        children = {}
        ccr_lock_acquire_unless_gil(&parent.lock)
        group.children = children
        ccr_lock_release(&parent.lock)
    child.ensure_extension().parent = parent
    ccr_counter_add(&group.unfinished_children, 1)
    group.children[child] = None  # from here on, cancelling `parent` may end `child`
    if parent.cancel_requested and not child.extension.is_shielded:
        inherit_parent_cancellation(child, parent)
    return 0


cdef int inherit_parent_cancellation(TaskBase child, TaskBase parent) except -1:
    ccr_lock_cancellation()
    child.extension.is_late_child = not parent.cancel_pending
    cdef bint was_missed = (
        parent.cancel_pending and ccr_flag_acquire(&child.extension.cancelled_by_parent)
    )
    ccr_unlock_cancellation()
    return cancel_tree(child, FIRST_ONLY) if was_missed else 0


cdef int end_in_task_group(
    TaskBase task, TaskExtension group, object value, object error
) except -1:
    if group.children is None:
        task.route_outcome(value, error)
    else:
        wait_for_children(task, group, value, error)
    return notify_ancestors(task)


cdef int wait_for_children(
    TaskBase task, TaskExtension group, object value, object error
) except -1:
    task.outcome, group.error = value, error
    if task.task_node.task_list == NULL:
        task.register_task()
    task.state = WAITING_FOR_CHILDREN
    if error is not None:
        cancel_tree(task, CHILDREN_ONLY)
    if ccr_counter_add(&group.unfinished_children, -1) == 0:
        complete_task_group(task, group)
    return 0


cdef int complete_task_group(TaskBase task, TaskExtension group) except -1:
    error, group.error = group.error, None
    if group.child_failures:
        body_errors = [] if error is None or isinstance(error, Cancelled) else [error]
        distinct = {id(failure): failure for failure in body_errors + group.child_failures}
        error = BaseExceptionGroup("an attached child failed", list(distinct.values()))
        group.child_failures.clear()
    elif error is None and task.cancel_pending and group.child_was_cancelled:
        error = Cancelled()
    return task.route_outcome(task.outcome, error)


cdef int notify_ancestors(TaskBase task) except -1:
    """Notify the parent of an ended task, and repeat for each ancestor that ends as a result."""
    cdef TaskBase parent
    cdef TaskExtension group
    while ccr_latch_is_open(&task.latch):
        parent = take_parent(task)
        if parent is None:
            break
        group = parent.extension
        group.children.pop(task, None)
        if task.state == CANCELLED:
            ccr_flag_set(&group.child_was_cancelled, True)
        if task.state == FAULTED and not task.extension.cancelled_by_parent:
            cancel_tree(parent, FOR_FAILURE if task.extension.is_late_child else FIRST_ONLY)
        if ccr_counter_add(&group.unfinished_children, -1) > 0:
            break
        complete_task_group(parent, group)
        task = parent
    return 0


cdef TaskBase take_parent(TaskBase task):
    ccr_lock_acquire_unless_gil(&task.lock)
    parent = task.extension.parent
    task.extension.parent = None
    ccr_lock_release(&task.lock)
    return parent
