"""A plain thread streams numbers to one asyncio task through an unbounded queue.

Every implementation takes one item per await. ccrcore uses asyncio's default loop; the peers also
run on the faster loops.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from threading import Thread

from bench.harness.meter import Meter
from bench.harness.runtimes import LOOPS
from bench.harness.workload import Speedup, Workload, sum_range

workload = Workload(
    "Thread to asyncio stream, per message",
    size=100_000,
    expected_result=sum_range,
    speedup=Speedup(5, 5),
    has_tenfold_row=True,
    uses_workers=False,
    busy_size=1000,
)


async def run_stream(
    size: int, meter: Meter, put: Callable[[int], object], get: Callable[[], Awaitable[int]]
) -> int:
    def produce() -> None:
        for item in range(size):
            put(item)

    thread, total = Thread(target=produce), 0
    with meter.measure_time(size):
        thread.start()
        for _ in range(size):
            total += await get()
    thread.join()
    return total


@workload.add_implementation("ccrcore")
def run_with_port(size: int, meter: Meter) -> int:
    import ccrcore as ccr

    port: ccr.Port[int] = ccr.Port()
    # The lambda adapts the port to the peers' interface, and its cost counts against ccrcore.
    return asyncio.run(run_stream(size, meter, port.post, lambda: port))


@workload.add_implementation(*LOOPS)
async def run_with_asyncio(size: int, meter: Meter) -> int:
    queue: asyncio.Queue[int] = asyncio.Queue()
    put = partial(asyncio.get_running_loop().call_soon_threadsafe, queue.put_nowait)
    return await run_stream(size, meter, put, queue.get)


@workload.add_implementation(*LOOPS, library="aiologic", like_for_like=True)
async def run_with_aiologic(size: int, meter: Meter) -> int:
    from aiologic import SimpleQueue

    queue: SimpleQueue[int] = SimpleQueue()
    return await run_stream(size, meter, queue.put, queue.async_get)


@workload.add_implementation("uvloop", library="culsans")
async def run_with_culsans(size: int, meter: Meter) -> int:
    from culsans import Queue

    queue: Queue[int] = Queue()
    return await run_stream(size, meter, queue.put_nowait, queue.async_get)


@workload.add_implementation("uvloop", library="janus")
async def run_with_janus(size: int, meter: Meter) -> int:
    from janus import Queue

    queue: Queue[int] = Queue()
    total = await run_stream(size, meter, queue.sync_q.put_nowait, queue.async_q.get)
    await queue.aclose()
    return total
