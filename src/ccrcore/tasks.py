"""Tasks, and starting work on the current dispatcher."""

from ._core.common.task_status import TaskStatus
from ._core.dispatch.activation import Activation
from ._core.dispatch.spawn import activate, run, spawn
from ._core.task.promise import Promise
from ._core.task.task import Task, cancelled, current_task

__all__ = [
    "Activation",
    "Promise",
    "Task",
    "TaskStatus",
    "activate",
    "cancelled",
    "current_task",
    "run",
    "spawn",
]
