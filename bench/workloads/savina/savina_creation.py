"""Create many actors that each handle one message and exit. Each actor is a task.

An eager asyncio task runs to completion inside the call that creates it, so no task is queued.
"""

from bench.harness.meter import Meter
from bench.workloads.core._tasks import add_task_implementations
from bench.workloads.savina._actors import create_workload

workload = create_workload(
    "Fork-join creation, per actor", 20_000, lambda size: sum(n * n % 7 for n in range(size))
)


@workload.add_implementation("ccrcore")
async def run_with_tasks(size: int, meter: Meter) -> int:
    from ccrcore import spawn

    def handle(number: int) -> int:
        return number * number % 7

    with meter.measure_time(size):
        tasks = [spawn(handle, number) for number in range(size)]
        return sum([await task for task in tasks])


@add_task_implementations(workload)
async def run_with_asyncio(size: int, meter: Meter, eager: bool) -> int:
    from asyncio import Task, get_running_loop

    loop = get_running_loop()

    async def handle(number: int) -> int:
        return number * number % 7

    with meter.measure_time(size):
        if eager:
            tasks = [Task(handle(number), loop=loop, eager_start=True) for number in range(size)]
        else:
            tasks = [Task(handle(number), loop=loop) for number in range(size)]
        return sum([await task for task in tasks])
