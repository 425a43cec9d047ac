"""The median delay from a put to the return of a blocked Queue.get."""

from types import ModuleType

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload
from bench.workloads.queue._queues import add_queue_implementations, measure_wake_up_delays

workload = Workload(
    "Queue wake-up latency, median",
    size=500,
    expected_result=lambda size: size,
    speedup=Speedup(1, 1),
    unit="us",
    uses_workers=False,
)


@add_queue_implementations(workload)
def run_workload(queue: ModuleType, size: int, meter: Meter) -> int:
    delays = measure_wake_up_delays(queue.Queue(), size)
    meter.measurement = delays[size // 2]
    return len(delays)
