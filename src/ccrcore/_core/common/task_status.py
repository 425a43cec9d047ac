"""The states of a task, in the order of `Status` in task/lifecycle.pxd."""

import enum


class TaskStatus(enum.Enum):
    """The state of a task. The last three are final."""

    CREATED = enum.auto()
    WAITING_FOR_ACTIVATION = enum.auto()
    WAITING_TO_RUN = enum.auto()
    RUNNING = enum.auto()
    WAITING_FOR_CHILDREN = enum.auto()
    COMPLETED = enum.auto()
    CANCELLED = enum.auto()
    FAULTED = enum.auto()
