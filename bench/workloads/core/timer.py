"""Arm a one-hour timer and cancel it immediately, like a timeout that does not expire.

Some loops retain a cancelled timer until their next iteration or later, so the size is fixed. The
result comes from two short timers, of which the first is cancelled. tonio is omitted: it has
timeouts on waits, but no cancellable timer.
"""

from bench.harness.meter import Meter
from bench.harness.runtimes import LOOPS
from bench.harness.workload import Speedup, Workload

workload = Workload(
    "Arm and cancel a timer",
    size=100_000,
    expected_result=lambda size: "kept",
    speedup=Speedup(2, 2),
)

LONG_DELAY = 3600.0
CANCELLED_DELAY, KEPT_DELAY = 0.02, 0.025
TIMERS_PER_ITERATION = 500


@workload.add_implementation("ccrcore")
async def run_with_post_after(size: int, meter: Meter) -> str:
    import ccrcore as ccr

    fired: ccr.Port[str] = ccr.Port()
    with meter.measure_time(size):
        for _ in range(size):
            ccr.post_after(fired, LONG_DELAY, "late").cancel()
    ccr.post_after(fired, CANCELLED_DELAY, "cancelled").cancel()
    ccr.post_after(fired, KEPT_DELAY, "kept")
    return await fired


@workload.add_implementation(*LOOPS, like_for_like=True)
async def run_with_call_later(size: int, meter: Meter) -> str:
    import asyncio
    import contextvars

    loop = asyncio.get_running_loop()
    fired: asyncio.Queue[str] = asyncio.Queue()
    fire = fired.put_nowait
    # Given a context, call_later does not copy one for each timer.
    context = contextvars.copy_context()
    with meter.measure_time(size):
        for armed_count in range(0, size, TIMERS_PER_ITERATION):
            for _ in range(min(TIMERS_PER_ITERATION, size - armed_count)):
                loop.call_later(LONG_DELAY, fire, "late", context=context).cancel()
            # A loop iteration frees cancelled timers, which is faster than accumulating them.
            await asyncio.sleep(0)
    loop.call_later(CANCELLED_DELAY, fire, "cancelled").cancel()
    loop.call_later(KEPT_DELAY, fire, "kept")
    return await fired.get()


@workload.add_implementation("gevent")
def run_with_gevent(size: int, meter: Meter) -> str:
    import gevent
    from gevent.queue import SimpleQueue

    # The loop's own watcher, without the gevent.Timeout or greenlet that usually wraps it.
    loop = gevent.get_hub().loop
    fired = SimpleQueue()
    fire = fired.put
    with meter.measure_time(size):
        for _ in range(size):
            timer = loop.timer(LONG_DELAY)
            timer.start(fire, "late")
            timer.close()
    with loop.timer(CANCELLED_DELAY) as cancelled:
        cancelled.start(fire, "cancelled", update=True)
    with loop.timer(KEPT_DELAY) as kept:
        kept.start(fire, "kept")
        return str(fired.get())
