"""A plain thread streams numbers to a plain handler that runs on an event loop's thread.

ccrcore uses asyncio's default loop; the peers also run on the faster loops.
"""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from threading import Thread

from bench.harness.meter import Meter
from bench.harness.runtimes import LOOPS
from bench.harness.workload import Speedup, Workload, sum_range
from bench.workloads.core.post_to_handler import create_handler

workload = Workload(
    "Thread to a handler on an event loop, per message",
    size=200_000,
    expected_result=sum_range,
    speedup=Speedup(3, 3),
    has_tenfold_row=True,
    uses_workers=False,
    busy_size=1000,
)


async def run_stream(
    size: int, meter: Meter, produce: Callable[[], None], end: Awaitable[object]
) -> None:
    thread = Thread(target=produce)
    with meter.measure_time(size):
        thread.start()
        await end
    thread.join()


@workload.add_implementation("ccrcore")
def run_with_loop_dispatcher(size: int, meter: Meter) -> int:
    import ccrcore as ccr

    handle, get_total = create_handler()
    port: ccr.Port[int] = ccr.Port()

    def produce() -> None:
        for item in range(size):
            port.post(item)
        port.close()

    async def main() -> None:
        async with ccr.LoopDispatcher():
            receiver = ccr.activate(ccr.receive(port, handle, persist=True))
            await run_stream(size, meter, produce, receiver)

    asyncio.run(main())
    return get_total()


@workload.add_implementation(*LOOPS, like_for_like=True)
async def run_with_callbacks(size: int, meter: Meter) -> int:
    handle, get_total = create_handler()
    loop = asyncio.get_running_loop()
    context, end = contextvars.copy_context(), loop.create_future()

    def produce() -> None:
        for item in range(size):
            # Given a context, the loop does not copy one for each message.
            loop.call_soon_threadsafe(handle, item, context=context)
        loop.call_soon_threadsafe(end.set_result, None)

    await run_stream(size, meter, produce, end)
    return get_total()
