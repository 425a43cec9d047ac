"""Writes the events that the core recorded in Chrome's trace event format."""

import json
import os
import warnings
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import AbstractContextManager
from typing import Any, BinaryIO, NamedTuple

from .._core.base import arguments as _arguments
from .._core.base import tracing
from .._core.common.aliases import StrPath
from .._core.port.context_managers import TraceScope
from .._support.wait_report import escape_text

Record = dict[str, Any]

# Viewers attach a flow event to the enclosing slice, so a post or a take needs a duration.
MARKER_NANOSECONDS = 4


class Step(NamedTuple):
    start_time: int
    end_time: int
    name: str
    messages: Container[int]  # the ids of the messages that the step handles


def trace(path: StrPath, *, max_events: int = 1_000_000) -> AbstractContextManager[None]:
    """Records every thread's steps, posts and takes during the block, and writes them to `path`."""
    return TraceScope(path, _arguments.validate_count(max_events, "max_events"), _write_trace)


def _write_trace(file: BinaryIO, events: list[tracing.Event], origin: int, lost_count: int) -> None:
    process_id = os.getpid()
    file.write(b'{"displayTimeUnit": "ns", "traceEvents": [')
    for index, record in enumerate(_Timeline(events, origin).generate_records()):
        file.write(f"{',' if index else ''}\n{json.dumps({**record, 'pid': process_id})}".encode())
    file.write(b"\n]}\n")
    if lost_count:
        message = f"the trace lacks its last {lost_count} event(s); raise max_events"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


class _Timeline:
    def __init__(self, events: list[tracing.Event], origin: int) -> None:
        self._origin = origin
        self._threads: dict[int, str] = {}
        self._steps: defaultdict[int, list[Step]] = defaultdict(list)  # by thread, in start order
        self._posts: dict[int, tuple[int, int, str]] = {}  # by message: thread, time and port
        self._takes: list[tuple[int, int, int]] = []  # thread, time and message
        for kind, thread, time, details in events:
            if kind == "thread":
                self._threads[thread] = escape_text(details[0])
            elif (details[0] if kind == "step" else time) < origin:
                continue  # a late event of an earlier trace
            elif kind == "step":
                self._steps[thread].append(Step(max(time, origin), *details))
            elif kind == "take":
                self._takes.append((thread, time, details[0]))
            else:
                message, name, address = details
                port = escape_text(name) if isinstance(name, str) else f"port at {address:#x}"
                self._posts[message] = (thread, time, port)
        for steps in self._steps.values():
            steps.sort(key=lambda step: step.start_time)

    def generate_records(self) -> Iterator[Record]:
        for thread, name in self._threads.items():
            yield {"ph": "M", "name": "thread_name", "tid": thread, "args": {"name": name}}
        for thread, steps in self._steps.items():
            for step in steps:
                yield self._create_slice(
                    "step", escape_text(step.name), thread, step.start_time, step.end_time
                )
        for thread, time, port in self._posts.values():
            yield self._create_slice(
                "post", f"post to {port}", thread, time, time + MARKER_NANOSECONDS
            )
        for flow_id, (thread, time, message) in enumerate(self._takes, 1):
            if message in self._posts:
                yield from self._generate_flow(flow_id, thread, time, message)

    def _generate_flow(
        self, flow_id: int, thread: int, time: int, message: int
    ) -> Iterator[Record]:
        post_thread, post_time, port = self._posts[message]
        steps = self._steps.get(thread, [])
        next_index = bisect_right(steps, time, key=lambda step: step.start_time)
        if next_index == 0 or time >= steps[next_index - 1].end_time:  # taken between steps
            if next_index < len(steps) and message in steps[next_index].messages:
                time = steps[next_index].start_time  # an arbiter took it for this handler
            else:
                end_time = time + MARKER_NANOSECONDS
                yield self._create_slice("take", f"take from {port}", thread, time, end_time)
        flow = {"cat": "message", "name": port, "id": flow_id}
        yield {**flow, "ph": "s", "tid": post_thread, "ts": self._to_microseconds(post_time + 2)}
        yield {**flow, "ph": "f", "bp": "e", "tid": thread, "ts": self._to_microseconds(time + 2)}

    def _create_slice(
        self, category: str, name: str, thread: int, start_time: int, end_time: int
    ) -> Record:
        span = {"ts": self._to_microseconds(start_time), "dur": (end_time - start_time) / 1000}
        return {"ph": "X", "cat": category, "name": name, "tid": thread, **span}

    def _to_microseconds(self, time: int) -> float:
        return (time - self._origin) / 1000
