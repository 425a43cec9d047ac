"""One thread puts and gets on a LifoQueue that holds 100 items."""

from types import ModuleType

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload, sum_range
from bench.workloads.queue._queues import add_queue_implementations, put_and_get

workload = Workload(
    "LifoQueue put and get, one thread",
    size=None,
    expected_result=sum_range,
    speedup=Speedup(1, 1),
    uses_workers=False,
    has_contention_rows=False,
)


@add_queue_implementations(workload)
def run_workload(queue: ModuleType, size: int, meter: Meter) -> int:
    return put_and_get(queue.LifoQueue(), size, meter, backlog_size=100)
