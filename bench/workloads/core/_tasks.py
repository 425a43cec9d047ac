"""Registers an asyncio body twice: with regular tasks and with eager tasks."""

from collections.abc import Callable
from functools import partial
from typing import Any

from bench.harness.runtimes import LOOPS
from bench.harness.workload import Workload


def add_task_implementations(workload: Workload) -> Callable[[Callable[..., Any]], None]:
    """Return a decorator for a body that takes the keyword argument `eager`."""

    def register(body: Callable[..., Any]) -> None:
        workload.add_implementation(*LOOPS)(partial(body, eager=False))
        workload.add_implementation(*LOOPS, idiom="eager")(partial(body, eager=True))

    return register
