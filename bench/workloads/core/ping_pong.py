"""Two coroutines pass a counter back and forth, each adding one."""

from collections.abc import Generator
from typing import Any

from bench.harness.meter import Meter
from bench.harness.runtimes import LOOPS, TONIO
from bench.harness.workload import Speedup, Workload
from bench.workloads.core._go import add_go_implementation

workload = Workload(
    "Two coroutines ping-pong, per message",
    size=None,
    expected_result=lambda size: size // 2 * 2,
    speedup=Speedup(8, 4),
)
add_go_implementation(workload, "ping_pong")


@workload.add_implementation("ccrcore")
async def run_with_ports(size: int, meter: Meter) -> int:
    import ccrcore as ccr

    pings: ccr.Port[int] = ccr.Port()
    pongs: ccr.Port[int] = ccr.Port()

    async def echo() -> None:
        for _ in range(size // 2):
            pongs.post(await pings + 1)

    count = 0
    with meter.measure_time(size):
        task = ccr.spawn(echo)
        for _ in range(size // 2):
            pings.post(count + 1)
            count = await pongs
        await task
    return count


@workload.add_implementation(*LOOPS)
async def run_with_asyncio(size: int, meter: Meter) -> int:
    import asyncio

    pings: asyncio.Queue[int] = asyncio.Queue()
    pongs: asyncio.Queue[int] = asyncio.Queue()

    async def echo() -> None:
        for _ in range(size // 2):
            pongs.put_nowait(await pings.get() + 1)

    count = 0
    with meter.measure_time(size):
        task = asyncio.create_task(echo())
        for _ in range(size // 2):
            pings.put_nowait(count + 1)
            count = await pongs.get()
        await task
    return count


@workload.add_implementation("gevent")
def run_with_gevent(size: int, meter: Meter) -> int:
    import gevent
    from gevent.queue import SimpleQueue

    pings, pongs = SimpleQueue(), SimpleQueue()

    def echo() -> None:
        for _ in range(size // 2):
            pongs.put(pings.get() + 1)

    count = 0
    with meter.measure_time(size):
        task = gevent.spawn(echo)
        for _ in range(size // 2):
            pings.put(count + 1)
            count = pongs.get()
        task.get()
    return count


# tonio suspends a generator slightly faster than a coroutine.
@workload.add_implementation(*TONIO)
def run_with_tonio(size: int, meter: Meter) -> Generator[Any, Any, int]:
    import tonio
    from tonio.sync.channel import unbounded

    (ping, pings), (pong, pongs) = unbounded(), unbounded()

    def echo() -> Generator[Any, Any]:
        for _ in range(size // 2):
            pong.send((yield from pings.receive()) + 1)

    count = 0
    with meter.measure_time(size):
        task = tonio.spawn(echo())
        for _ in range(size // 2):
            ping.send(count + 1)
            count = yield from pongs.receive()
        yield task
    return count
