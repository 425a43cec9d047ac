"""Suspend many coroutines on one port, and wake them all."""

from bench.harness.meter import Meter
from bench.harness.workload import Workload, sum_range

workload = Workload(
    "Many waiters, per waiter", size=20_000, expected_result=sum_range, has_tenfold_row=True
)


@workload.add_implementation("ccrcore")
async def run_with_one_port(size: int, meter: Meter) -> int:
    import ccrcore as ccr

    started: ccr.Port[None] = ccr.Port()
    port: ccr.Port[int] = ccr.Port()

    async def wait_for_item() -> int:
        started.post(None)
        return await port

    with meter.measure_time(size):
        tasks = [ccr.spawn(wait_for_item) for _ in range(size)]
        await ccr.batch(started, size)
        for item in range(size):
            port.post(item)
        return sum([await task for task in tasks])
