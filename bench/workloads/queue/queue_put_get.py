"""One thread puts an item in a Queue and gets it back."""

from types import ModuleType

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload, sum_range
from bench.workloads.queue._queues import add_queue_implementations, put_and_get

workload = Workload(
    "Queue put and get, one thread",
    size=None,
    expected_result=sum_range,
    speedup=Speedup(12, 12),
    uses_workers=False,
)


@add_queue_implementations(workload)
def run_workload(queue: ModuleType, size: int, meter: Meter) -> int:
    return put_and_get(queue.Queue(), size, meter)
