"""Arm many timers with unordered deadlines, so that all are pending at once, then cancel them."""

from bench.harness.meter import Meter
from bench.harness.workload import Workload

workload = Workload(
    "Live timers, per timer", size=50_000, expected_result=lambda size: "kept", has_tenfold_row=True
)


@workload.add_implementation("ccrcore")
async def run_with_post_after(size: int, meter: Meter) -> str:
    import ccrcore as ccr

    fired: ccr.Port[str] = ccr.Port()
    # With ascending deadlines, no insertion would move a timer in the heap.
    delays = [3600.0 + index * 7919 % 3600 for index in range(size)]
    with meter.measure_time(size):
        timers = [ccr.post_after(fired, delay, "late") for delay in delays]
        for timer in timers:
            timer.cancel()
    ccr.post_after(fired, 0.001, "kept")
    return await fired
