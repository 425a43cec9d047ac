"""Each message starts a coroutine that waits once for asyncio, with at most 16 at a time."""

import asyncio

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload, sum_range

CONCURRENCY = 16

workload = Workload(
    "Coroutine handler on an event loop, per message",
    size=30_000,
    expected_result=sum_range,
    speedup=Speedup(1, 1),
    uses_workers=False,
    busy_size=1000,
)


class Accumulator:
    total = 0

    async def handle(self, item: int) -> None:
        await asyncio.sleep(0)
        self.total += item


@workload.add_implementation("ccrcore")
def run_with_loop_dispatcher(size: int, meter: Meter) -> int:
    import ccrcore as ccr

    accumulator = Accumulator()

    async def main() -> None:
        port: ccr.Port[int] = ccr.Port()
        async with ccr.LoopDispatcher():
            receiver = ccr.receive(port, accumulator.handle, persist=True, concurrency=CONCURRENCY)
            activation = ccr.activate(receiver)
            with meter.measure_time(size):
                for item in range(size):
                    port.post(item)
                port.close()
                await activation

    asyncio.run(main())
    return accumulator.total


@workload.add_implementation("asyncio", like_for_like=True)
async def run_with_tasks(size: int, meter: Meter) -> int:
    """Like a handler, each message has a task of its own. Both sides use asyncio's default loop."""
    accumulator, permits = Accumulator(), asyncio.Semaphore(CONCURRENCY)
    with meter.measure_time(size):
        async with asyncio.TaskGroup() as group:
            for item in range(size):
                await permits.acquire()
                task = group.create_task(accumulator.handle(item), eager_start=True)
                task.add_done_callback(lambda _: permits.release())
    return accumulator.total
