"""Suspend many coroutines, each on a port of its own, and wake them all."""

from bench.harness.meter import Meter
from bench.harness.workload import Workload, sum_range

workload = Workload(
    "Many ports, per port", size=20_000, expected_result=sum_range, has_tenfold_row=True
)


@workload.add_implementation("ccrcore")
async def run_with_ports(size: int, meter: Meter) -> int:
    import ccrcore as ccr

    started: ccr.Port[None] = ccr.Port()

    async def wait_for_item(port: ccr.Port[int]) -> int:
        started.post(None)
        return await port

    with meter.measure_time(size):
        ports: list[ccr.Port[int]] = [ccr.Port() for _ in range(size)]
        tasks = [ccr.spawn(wait_for_item, port) for port in ports]
        await ccr.batch(started, size)
        for item, port in enumerate(ports):
            port.post(item)
        return sum([await task for task in tasks])
