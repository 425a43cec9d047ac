"""One thread streams items to another through a Queue of capacity 128."""

from types import ModuleType

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload, sum_range
from bench.workloads.queue._queues import add_queue_implementations, start_thread

workload = Workload(
    "Queue stream between two threads, capacity 128",
    size=None,
    expected_result=sum_range,
    speedup=Speedup(7, 6),
    uses_workers=False,
)


@add_queue_implementations(workload)
def run_workload(queue: ModuleType, size: int, meter: Meter) -> int:
    items, total = queue.Queue(128), 0

    def produce() -> None:
        for item in range(size):
            items.put(item)

    with meter.measure_time(size):
        producer = start_thread(produce)
        for _ in range(size):
            total += items.get()
    producer.join()
    return total
