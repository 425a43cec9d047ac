"""Two asyncio tasks on one loop pass a counter back and forth, through ports or asyncio.Queue.

This measures the effect of replacing only the queue, so both implementations use asyncio's default
loop. Unlike a port, asyncio.Queue is not thread-safe.
"""

import asyncio

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload
from bench.workloads.core.ping_pong import run_with_asyncio

workload = Workload(
    "Two asyncio tasks ping-pong, per message",
    size=None,
    expected_result=lambda size: size // 2 * 2,
    speedup=Speedup(1, 1),
    uses_workers=False,
)


@workload.add_implementation("ccrcore")
def run_with_ports(size: int, meter: Meter) -> int:
    import ccrcore as ccr

    pings: ccr.Port[int] = ccr.Port()
    pongs: ccr.Port[int] = ccr.Port()

    async def echo() -> None:
        for _ in range(size // 2):
            pongs.post(await pings + 1)

    async def send_pings() -> int:
        count = 0
        with meter.measure_time(size):
            task = asyncio.create_task(echo())
            for _ in range(size // 2):
                pings.post(count + 1)
                count = await pongs
            await task
        return count

    return asyncio.run(send_pings())


workload.add_implementation("asyncio")(run_with_asyncio)
