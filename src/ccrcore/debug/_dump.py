"""A snapshot of dispatchers, as text or as a Graphviz graph."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from .._core.base.clock import get_current_clock
from .._core.common.signals import is_from_signal_handler
from .._core.dispatch.activation import Activation
from .._core.dispatch.inspection import (
    ActivationState,
    describe_activations,
    get_task_queue,
    list_registered_tasks,
)
from .._core.task.task import Task
from .._support.wait_report import Wait, describe_waits, escape_text, format_repr, format_waits
from ..dispatcher import Dispatcher, DispatcherQueue, list_open_dispatchers
from ..ports import Port


class Snapshot(NamedTuple):
    queues: dict[int, str]  # each dispatcher, followed by its queues; by id
    waits: list[Wait]
    ports: dict[int, str]


def dump(dispatcher: Dispatcher | None = None, *, format: Literal["text", "dot"] = "text") -> str:
    """Describes the waiting tasks, activations, ports and queues of one dispatcher, or of all."""
    if format not in ("text", "dot"):
        raise ValueError(f"format must be 'text' or 'dot', not {format!r}")
    if dispatcher is None:
        dispatchers = list_open_dispatchers()
        if (clock := get_current_clock()) is not None:
            dispatchers.append(clock.dispatcher)
    elif isinstance(dispatcher, Dispatcher):
        dispatchers = [] if dispatcher.closed else [dispatcher]
    else:
        raise TypeError(f"dispatcher must be a Dispatcher, not {type(dispatcher).__name__}")
    snapshot = _take_snapshot(dispatchers)
    return "\n".join(_format_text(snapshot) if format == "text" else _format_graph(snapshot))


def _take_snapshot(dispatchers: list[Dispatcher]) -> Snapshot:
    queues = {}
    tasks = [task for dispatcher in dispatchers for task in list_registered_tasks(dispatcher._pool)]
    waits = _describe_tasks(tasks)
    waiting = [wait.task for wait in waits if wait.verb == "waits on"]
    waiting_counts = Counter([id(get_task_queue(task)._pool) for task in waiting])
    for dispatcher in dispatchers:
        counts = dispatcher.stats()
        queues[id(dispatcher)] = (
            f"{format_repr(dispatcher)}: {counts['queued']} queued, "
            f"{waiting_counts[id(dispatcher._pool)]} waiting, "
            f"{counts['threads']} thread(s), {counts['blocked']} blocked"
        )
        for reference in dispatcher._queues.copy():
            if (queue := reference()) is not None:
                queues[id(queue)] = _describe_queue(queue)
    ports = {id(port): port for wait in waits for port in wait.ports}
    return Snapshot(queues, waits, {key: _describe_port(port) for key, port in ports.items()})


def _describe_tasks(tasks: list[Task[Any]]) -> list[Wait]:
    """Describes the waiting tasks and every activation, in the order of `tasks`."""
    activations = [task for task in tasks if isinstance(task, Activation)]
    states = describe_activations(activations)
    waits = {id(wait.task): wait for wait in describe_waits(tasks)}
    for activation, state in zip(activations, states, strict=True):
        wait, text = waits.get(id(activation)), _format_state(state)
        if wait is not None and (state.listening or wait.task_name != "an activation"):
            waits[id(activation)] = wait._replace(state=text)  # the wait may be its handler's
        elif not activation.done():
            waitable_text = "an arbiter" if state.pattern is None else format_repr(state.pattern)
            awaited = [] if wait is None else wait.tasks
            waits[id(activation)] = Wait(
                activation,
                "an activation",
                waitable_text,
                state.ports,
                awaited,
                "of",
                text or "queued",
            )
    return [waits[id(task)] for task in tasks if id(task) in waits]


def _format_state(state: ActivationState) -> str:
    flags = ("listening", "saturated", "suspended", "throttled", "stopping")
    parts = [flag for flag in flags if getattr(state, flag)]
    if state.handler_count:
        parts.append(f"running {state.handler_count} handler(s)")
    return ", ".join(parts)


def _describe_queue(queue: DispatcherQueue) -> str:
    state = ", suspended" if queue.suspended else ""
    dispatcher_name = escape_text(repr(queue.dispatcher.name))
    return f"{format_repr(queue)} of {dispatcher_name}: {queue._length} queued{state}"


def _describe_port(port: Port[Any]) -> str:
    try:
        capacity = "" if port.capacity is None else f" of {port.capacity}"
        length = f"{Port.__len__(port)}{capacity}"
        return f"{format_repr(port)}: {length} item(s){', closed' * port.closed}"
    except RuntimeError as error:  # from a drop-in queue whose __init__ has not run
        if is_from_signal_handler(error):
            raise
        return format_repr(port)


def _format_text(snapshot: Snapshot) -> Iterator[str]:
    if not snapshot.queues:
        yield "no dispatcher is open"
    by_queue: dict[int, list[str]] = {}
    for wait, line in zip(snapshot.waits, format_waits(snapshot.waits), strict=True):
        lines = by_queue.setdefault(id(get_task_queue(wait.task)), [])
        lines.append(f"  {line}")
        lines += [f"    {snapshot.ports[id(port)]}" for port in wait.ports]
    for key, heading in snapshot.queues.items():
        yield heading
        yield from by_queue.get(key, ())


def _quote_label(text: str) -> str:
    """Graphviz interprets both escapes and entities in a quoted label."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
    return f'"{escaped}"'


def _format_graph(snapshot: Snapshot) -> Iterator[str]:
    tasks = {id(wait.task): f"task{number}" for number, wait in enumerate(snapshot.waits, 1)}
    ports = {key: f"port{number}" for number, key in enumerate(snapshot.ports, 1)}
    queues = {key: f"queue{number}" for number, key in enumerate(snapshot.queues, 1)}
    yield "digraph waits {"
    yield "  rankdir=LR;"
    for key, node in queues.items():
        yield f"  {node} [shape=folder, label={_quote_label(snapshot.queues[key])}];"
    for key, node in ports.items():
        yield f"  {node} [shape=ellipse, label={_quote_label(snapshot.ports[key])}];"
    for wait, line in zip(snapshot.waits, format_waits(snapshot.waits), strict=True):
        node = tasks[id(wait.task)]
        yield f"  {node} [shape=box, label={_quote_label(line)}];"
        if (queue := queues.get(id(get_task_queue(wait.task)))) is not None:
            yield f"  {queue} -> {node} [style=dotted, arrowhead=none];"
        yield from (f"  {node} -> {ports[id(port)]};" for port in wait.ports)
        yield from (f"  {node} -> {tasks[id(task)]};" for task in wait.tasks if id(task) in tasks)
    yield "}"
