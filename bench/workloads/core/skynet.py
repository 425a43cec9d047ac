"""Every task spawns ten more and adds up their results. The size is the number of leaves."""

from bench.harness.meter import Meter
from bench.harness.runtimes import TONIO
from bench.harness.workload import Speedup, Workload, sum_range
from bench.workloads.core._go import add_go_implementation
from bench.workloads.core._tasks import add_task_implementations

workload = Workload(
    "Skynet, per task",
    size=100_000,
    expected_result=sum_range,
    speedup=Speedup(3, 2),
    has_tenfold_row=True,
)
add_go_implementation(workload, "skynet")


def count_tasks(leaf_count: int) -> int:
    if str(leaf_count).rstrip("0") != "1":
        raise ValueError(f"size must be a power of ten, got {leaf_count}")
    return (10 * leaf_count - 1) // 9


@workload.add_implementation("ccrcore")
async def run_with_tasks(size: int, meter: Meter) -> int:
    from ccrcore import spawn

    async def run_node(first: int, leaf_count: int) -> int:
        if leaf_count == 1:
            return first
        step = leaf_count // 10
        children = []
        for start in range(first, first + leaf_count, step):
            children.append(spawn(run_node, start, step))
        total = 0
        for child in children:
            total += await child
        return total

    with meter.measure_time(count_tasks(size)):
        return await spawn(run_node, 0, size)


@add_task_implementations(workload)
async def run_with_asyncio(size: int, meter: Meter, eager: bool) -> int:
    import asyncio
    from asyncio import Task

    loop = asyncio.get_running_loop()

    # Calling Task skips the Python layers of create_task and of the eager task factory, and
    # awaiting the children in order is cheaper than gather or a TaskGroup.
    async def run_node(first: int, leaf_count: int) -> int:
        if leaf_count == 1:
            return first
        step = leaf_count // 10
        children = []
        for start in range(first, first + leaf_count, step):
            if eager:
                children.append(Task(run_node(start, step), loop=loop, eager_start=True))
            else:
                children.append(Task(run_node(start, step), loop=loop))
        total = 0
        for child in children:
            total += await child
        return total

    with meter.measure_time(count_tasks(size)):
        return await Task(run_node(0, size), loop=loop)


@workload.add_implementation("gevent")
def run_with_gevent(size: int, meter: Meter) -> int:
    from gevent import spawn

    def run_node(first: int, leaf_count: int) -> int:
        if leaf_count == 1:
            return first
        step = leaf_count // 10
        children = []
        for start in range(first, first + leaf_count, step):
            children.append(spawn(run_node, start, step))
        total = 0
        for child in children:
            total += child.get()
        return total

    with meter.measure_time(count_tasks(size)):
        return int(spawn(run_node, 0, size).get())


@workload.add_implementation(*TONIO)
async def run_with_tonio(size: int, meter: Meter) -> int:
    from tonio.colored import spawn

    async def run_node(first: int, leaf_count: int) -> int:
        if leaf_count == 1:
            return first
        step = leaf_count // 10
        children = []
        for start in range(first, first + leaf_count, step):
            children.append(run_node(start, step))
        return sum(await spawn(*children))

    with meter.measure_time(count_tasks(size)):
        return int(await spawn(run_node(0, size)))
