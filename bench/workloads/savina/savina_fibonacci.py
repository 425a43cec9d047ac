"""Each task spawns two tasks for the preceding Fibonacci numbers. The size is the root's index.

An eager asyncio task runs to completion inside the call that creates it, so no task is queued.
"""

from bench.harness.meter import Meter
from bench.workloads.core._tasks import add_task_implementations
from bench.workloads.savina._actors import create_workload


def compute_fibonacci(index: int) -> int:
    current, following = 0, 1
    for _ in range(index):
        current, following = following, current + following
    return current


def count_tasks(index: int) -> int:
    return 2 * compute_fibonacci(index) - 1


workload = create_workload("Fibonacci, per task", 21, compute_fibonacci)


@workload.add_implementation("ccrcore")
async def run_with_tasks(size: int, meter: Meter) -> int:
    from ccrcore import spawn

    async def run_node(index: int) -> int:
        if index <= 2:
            return 1
        left, right = spawn(run_node, index - 1), spawn(run_node, index - 2)
        return await left + await right

    with meter.measure_time(count_tasks(size)):
        return await spawn(run_node, size)


@add_task_implementations(workload)
async def run_with_asyncio(size: int, meter: Meter, eager: bool) -> int:
    from asyncio import Task, get_running_loop

    loop = get_running_loop()

    async def run_node(index: int) -> int:
        if index <= 2:
            return 1
        if eager:
            left = Task(run_node(index - 1), loop=loop, eager_start=True)
            right = Task(run_node(index - 2), loop=loop, eager_start=True)
        else:
            left, right = Task(run_node(index - 1), loop=loop), Task(run_node(index - 2), loop=loop)
        return await left + await right

    with meter.measure_time(count_tasks(size)):
        return await Task(run_node(size), loop=loop)
