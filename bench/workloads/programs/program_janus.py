"""A thread streams items to an asyncio task through a bounded janus queue."""

from bench.harness.meter import Meter
from bench.workloads.programs._programs import add_program, create_workload

workload = create_workload("janus, thread to asyncio")


@add_program(workload, "janus")
async def run_program(size: int, meter: Meter) -> int:
    import asyncio

    import janus

    queue: janus.Queue[int] = janus.Queue(100)

    def produce_items() -> None:
        for item in range(size):
            queue.sync_q.put(item)

    with meter.measure_time(size):
        producer = asyncio.get_running_loop().run_in_executor(None, produce_items)
        total = sum([await queue.async_q.get() for _ in range(size)])
        await producer
    await queue.aclose()
    return total
