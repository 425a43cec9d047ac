from typing import Any

from ..base.pool import Pool
from ..port.port import Port
from ..task.task import Task
from .activation import Activation

class ActivationState:
    pattern: object
    ports: list[Port[Any]]
    handler_count: int
    listening: bool
    saturated: bool
    suspended: bool
    throttled: bool
    stopping: bool

def describe_activations(activations: list[Activation[Any]]) -> list[ActivationState]: ...
def get_latch_address(task: Task[Any]) -> int: ...
def get_task_queue(task: Task[Any]) -> Any: ...
def list_children(task: Task[Any]) -> list[Task[Any]]: ...
def describe_wait(
    task: Task[Any],
) -> tuple[str | None, tuple[str, int] | None, object, list[Port[Any]], list[int]] | None: ...
def list_registered_tasks(pool: Pool) -> list[Task[Any]]: ...
def is_listening(task: Task[Any]) -> bool: ...
def is_suspended(task: Task[Any]) -> bool: ...
