"""Many coroutines wait at once, each on a port of its own, and then each gets its item."""

from typing import Any

from bench.harness.meter import Meter
from bench.harness.runtimes import LOOPS
from bench.harness.workload import Speedup, Workload, sum_range

workload = Workload(
    "Waiting coroutine with its port",
    size=30_000,
    expected_result=sum_range,
    speedup=Speedup(6, 6),
    unit="B",
    has_tenfold_row=True,
)

POLL_INTERVAL = 0.001


@workload.add_implementation("ccrcore")
async def run_with_ports(size: int, meter: Meter) -> int:
    import ccrcore as ccr

    started: list[None] = []

    async def wait_for_item(port: ccr.Port[int]) -> int:
        started.append(None)
        return await port

    with meter.measure_memory(size):
        ports: list[ccr.Port[int]] = [ccr.Port() for _ in range(size)]
        tasks = [ccr.spawn(wait_for_item, port) for port in ports]
        while len(started) < size:
            await ccr.sleep(POLL_INTERVAL)
    for item, port in enumerate(ports):
        port.post(item)
    return sum([await task for task in tasks])


@workload.add_implementation(*LOOPS, like_for_like=True)
async def run_with_asyncio(size: int, meter: Meter) -> int:
    import asyncio

    started: list[None] = []
    loop = asyncio.get_running_loop()
    # An eager task never needs the handle that schedules a first step.

    async def wait_for_item(queue: asyncio.Queue[int]) -> int:
        started.append(None)
        return await queue.get()

    with meter.measure_memory(size):
        queues: list[asyncio.Queue[int]] = [asyncio.Queue() for _ in range(size)]
        tasks = [
            asyncio.Task(wait_for_item(queue), loop=loop, eager_start=True) for queue in queues
        ]
        while len(started) < size:
            await asyncio.sleep(POLL_INTERVAL)
    for item, queue in enumerate(queues):
        queue.put_nowait(item)
    return sum([await task for task in tasks])


@workload.add_implementation("gevent")
def run_with_gevent(size: int, meter: Meter) -> int:
    import gevent
    from gevent.queue import SimpleQueue

    started: list[None] = []

    def wait_for_item(queue: Any) -> Any:
        started.append(None)
        return queue.get()

    with meter.measure_memory(size):
        queues = [SimpleQueue() for _ in range(size)]
        tasks = [gevent.spawn(wait_for_item, queue) for queue in queues]
        while len(started) < size:
            gevent.sleep(POLL_INTERVAL)
    for item, queue in enumerate(queues):
        queue.put(item)
    return sum(task.get() for task in tasks)


@workload.add_implementation("tonio-1")
async def run_with_tonio(size: int, meter: Meter) -> int:
    import tonio.colored as tonio
    from tonio.colored.sync.channel import unbounded

    started: list[None] = []

    async def wait_for_item(receiver: Any) -> Any:
        started.append(None)
        return await receiver.receive()

    with meter.measure_memory(size):
        channels = [unbounded() for _ in range(size)]
        tasks = tonio.spawn(*(wait_for_item(receiver) for _, receiver in channels))
        while len(started) < size:
            await tonio.sleep(POLL_INTERVAL)
    for item, (sender, _) in enumerate(channels):
        sender.send(item)
    return sum(await tasks)
