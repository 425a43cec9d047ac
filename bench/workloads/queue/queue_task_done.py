"""A producer fills a Queue and joins it, while a worker gets each item and calls task_done."""

from types import ModuleType

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload, sum_range
from bench.workloads.queue._queues import add_queue_implementations, start_thread

workload = Workload(
    "Queue task_done and join, per item",
    size=50_000,
    expected_result=sum_range,
    speedup=Speedup(1, 1),
    uses_workers=False,
)


@add_queue_implementations(workload)
def run_workload(queue: ModuleType, size: int, meter: Meter) -> int:
    items, total = queue.Queue(), 0

    def consume() -> None:
        nonlocal total
        for _ in range(size):
            total += items.get()
            items.task_done()

    worker = start_thread(consume)
    with meter.measure_time(size):
        for item in range(size):
            items.put(item)
        items.join()
    total_at_join = total
    worker.join()
    return total_at_join
