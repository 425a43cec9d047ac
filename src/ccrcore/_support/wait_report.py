"""Describes waiting tasks, for dumps, deadlock errors and the warning about a stalled close."""

from typing import Any, NamedTuple

from .._core.common.signals import is_from_signal_handler
from .._core.common.task_status import TaskStatus
from .._core.dispatch.activation import Activation
from .._core.dispatch.inspection import (
    describe_wait,
    get_latch_address,
    is_listening,
    list_children,
)
from .._core.port.port import Port
from .._core.task.task import Task

MAX_SUMMARIZED_WAITS = 20
MAX_TEXT_LENGTH = 500


class Wait(NamedTuple):
    task: Task[Any]
    task_name: str
    waitable_text: str
    ports: list[Port[Any]]
    tasks: list[Task[Any]]  # the awaited tasks, among those passed to `describe_waits`
    verb: str = "waits on"
    state: str = ""


def escape_text(text: str) -> str:
    """Returns `text` as one printable line, truncated to `MAX_TEXT_LENGTH` characters."""
    text = str.__str__(text)
    escaped = "".join([c if c.isprintable() else repr(c)[1:-1] for c in text[:MAX_TEXT_LENGTH]])
    return escaped if len(text) <= MAX_TEXT_LENGTH else f"{escaped}..."


def format_repr(value: object) -> str:
    try:
        return escape_text(repr(value))
    except Exception as error:  # a subclass's own __repr__
        if is_from_signal_handler(error):
            raise
        return escape_text(object.__repr__(value))


def describe_waits(tasks: list[Task[Any]]) -> list[Wait]:
    """Omits the tasks that are running or ready."""
    tasks_by_latch = {get_latch_address(task): task for task in tasks}
    waits = []
    for task in tasks:
        if (description := describe_wait(task)) is not None:
            name, location, pattern, ports, latches = description
            task_name = name or "an activation"
            task_name = (
                task_name if location is None else f"{task_name} ({location[0]}:{location[1]})"
            )
            awaited = [tasks_by_latch[latch] for latch in latches if latch in tasks_by_latch]
            waits.append(Wait(task, escape_text(task_name), format_repr(pattern), ports, awaited))
        elif task.status is TaskStatus.WAITING_FOR_CHILDREN:
            waits.append(Wait(task, "a parent", "its attached children", [], list_children(task)))
        elif task.status is TaskStatus.WAITING_FOR_ACTIVATION and not isinstance(task, Activation):
            waits.append(Wait(task, "a promise", "its producer", [], []))
    return waits


def format_waits(waits: list[Wait]) -> list[str]:
    """Returns one line for each wait. Tasks are numbered, since many may run the same function."""
    numbers = {id(wait.task): number for number, wait in enumerate(waits, 1)}
    lines = []
    for number, wait in enumerate(waits, 1):
        awaited_numbers = [f"#{numbers[id(task)]}" for task in wait.tasks if id(task) in numbers]
        references = f" ({', '.join(awaited_numbers)})" if awaited_numbers else ""
        state = f" [{wait.state}]" if wait.state else ""
        lines.append(
            f"#{number} {wait.task_name} {wait.verb} {wait.waitable_text}{references}{state}"
        )
    return lines


def summarize_waits(tasks: list[Task[Any]]) -> str:
    """Returns indented lines to follow a heading. Tasks precede idle activations."""
    tasks = sorted(tasks, key=is_listening)
    lines = format_waits(describe_waits(tasks[:MAX_SUMMARIZED_WAITS]))
    if len(tasks) > MAX_SUMMARIZED_WAITS:
        lines.append(f"and {len(tasks) - MAX_SUMMARIZED_WAITS} more")
    return "".join(f"\n  {line}" for line in lines)
