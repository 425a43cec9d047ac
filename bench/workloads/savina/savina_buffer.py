"""Many producers and many consumers share one bounded buffer."""

from collections.abc import Callable
from typing import Any

from bench.harness.meter import Meter
from bench.harness.runtimes import LOOPS
from bench.harness.workload import sum_range
from bench.workloads.savina._actors import create_workload

CAPACITY = 50
PAIR_COUNT = 40

workload = create_workload("Bounded buffer, per item", 60_000, sum_range)


async def run_pairs(start: Callable[..., Any], produce: Any, consume: Any, size: int) -> int:
    partitions = [range(first, size, PAIR_COUNT) for first in range(PAIR_COUNT)]
    tasks = [
        start(function, partition) for partition in partitions for function in (produce, consume)
    ]
    return sum([await task or 0 for task in tasks])


@workload.add_implementation("ccrcore")
async def run_with_port(size: int, meter: Meter) -> int:
    import ccrcore as ccr

    buffer: ccr.Port[int] = ccr.Port(CAPACITY)

    async def produce(partition: range) -> None:
        for item in partition:
            await buffer.send(item)

    async def consume(partition: range) -> int:
        return sum([await buffer for _ in partition])

    with meter.measure_time(size):
        return await run_pairs(ccr.spawn, produce, consume, size)


@workload.add_implementation(*LOOPS)
async def run_with_queue(size: int, meter: Meter) -> int:
    from asyncio import Queue, create_task

    buffer: Queue[int] = Queue(CAPACITY)

    async def produce(partition: range) -> None:
        for item in partition:
            await buffer.put(item)

    async def consume(partition: range) -> int:
        return sum([await buffer.get() for _ in partition])

    with meter.measure_time(size):
        return await run_pairs(
            lambda function, partition: create_task(function(partition)), produce, consume, size
        )
