"""Put and get on a Queue that has migrated to the standard methods after use of its mutex."""

from types import ModuleType

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload, sum_range
from bench.workloads.queue._queues import add_queue_implementations, put_and_get

workload = Workload(
    "Queue put and get, after using its mutex",
    size=None,
    expected_result=sum_range,
    speedup=Speedup(1, 1),
    uses_workers=False,
    has_contention_rows=False,
)


@add_queue_implementations(workload)
def run_workload(queue: ModuleType, size: int, meter: Meter) -> int:
    items = queue.Queue()
    with items.mutex:
        items.queue.clear()
    return put_and_get(items, size, meter)
