"""One thread puts and gets on a PriorityQueue that holds 100 items."""

from types import ModuleType

from bench.meter import Meter
from bench.workload import Speedup, Workload, sum_below
from bench.workloads._queues import on_both_modules, put_and_get

workload = Workload(
    "PriorityQueue put and get, one thread",
    size=None,
    answer=sum_below,
    speedup=Speedup(1, 1),
    uses_workers=False,
    scarce_cpu=False,
)


@on_both_modules(workload)
def run(queue: ModuleType, size: int, meter: Meter) -> int:
    return put_and_get(queue.PriorityQueue(), size, meter, backlog=100)
