from .lifecycle cimport TaskBase


# The tasks that a cancellation skips, so that one cause raises one Cancelled in each task.
cdef enum CancelMode:
    EXPLICIT  # none
    FOR_FAILURE  # descendants that their parent's cancellation has already reached
    CHILDREN_ONLY  # as FOR_FAILURE, and the root
    FIRST_ONLY  # as FOR_FAILURE, and a root that has already been cancelled
    POOL_SHUTDOWN  # as FOR_FAILURE, and any task that dispatcher-wide cancellation has reached


cdef int cancel_tree(TaskBase root, CancelMode mode) except -1
