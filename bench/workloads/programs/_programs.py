"""Helpers for the rows that run one unchanged program with and without `install()`."""

from collections.abc import Callable, Coroutine
from functools import partial
from inspect import iscoroutinefunction
from typing import Any

from bench.harness.meter import Meter
from bench.harness.runtimes import run_on_loop
from bench.harness.workload import Body, Implementation, Speedup, Workload, sum_range

CONCURRENT_TASKS = 40


def create_workload(title: str, target: float = 1, *, is_pinned_too: bool = True) -> Workload:
    """`target` is the minimum speedup on all cores. The program returns `sum(range(size))`."""
    return Workload(
        title,
        size=None,
        expected_result=sum_range,
        speedup=Speedup(target, target),
        has_contention_rows=is_pinned_too,
        group="programs",
    )


def add_program(workload: Workload, library: str = "") -> Callable[[Body], None]:
    """Return a decorator for a program. A coroutine function runs on asyncio's own loop."""

    def register(program: Body) -> None:
        body = _adapt_program(program)
        workload.implementations["ccrcore"] = Implementation("installed", body, library, False)
        workload.implementations["standard"] = Implementation("standard", body, library, False)

    return register


def add_loop_comparison(workload: Workload, program: Body) -> None:
    """Compare asyncio's own loop under `install()` with each faster loop without it."""
    body = _adapt_program(program)
    workload.implementations["ccrcore"] = Implementation("installed", body, "", False)
    workload.add_implementation("uvloop", "rloop", "zuvloop")(program)


def _adapt_program(program: Body) -> Body:
    if not iscoroutinefunction(program):
        return program
    return lambda size, meter: run_on_loop("asyncio", partial(program, size, meter))


def identity(value: int) -> int:
    return value


async def sum_calls(
    call: Callable[[int], Coroutine[Any, Any, int]], size: int, meter: Meter, task_count: int = 1
) -> int:
    """Await `call(item)` for each item of `range(size)`, from `task_count` tasks."""
    import asyncio

    async def sum_share(first_item: int) -> int:
        total = 0
        for item in range(first_item, size, task_count):
            total += await call(item)
        return total

    await asyncio.gather(*(call(0) for _ in range(task_count)))  # starts the threads
    with meter.measure_time(size):
        return sum(await asyncio.gather(*map(sum_share, range(task_count))))


async def call_to_thread(size: int, meter: Meter, task_count: int = 1) -> int:
    import asyncio

    return await sum_calls(partial(asyncio.to_thread, identity), size, meter, task_count)
