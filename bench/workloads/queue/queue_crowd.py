"""Eight producers and eight consumers share a Queue of capacity 128."""

from functools import partial
from types import ModuleType

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload, sum_range
from bench.workloads.queue._queues import add_queue_implementations, start_thread

workload = Workload(
    "Queue with 8 producers and 8 consumers, per item",
    size=40_000,
    expected_result=sum_range,
    speedup=Speedup(1, 1),
    uses_workers=False,
)


@add_queue_implementations(workload)
def run_workload(queue: ModuleType, size: int, meter: Meter) -> int:
    items = queue.Queue(128)
    partitions = [range(first, size, 8) for first in range(8)]
    totals: list[int] = []

    def produce(partition: range) -> None:
        for item in partition:
            items.put(item)

    def consume(partition: range) -> None:
        totals.append(sum(items.get() for _ in partition))

    with meter.measure_time(size):
        threads = [
            start_thread(partial(job, partition))
            for partition in partitions
            for job in (consume, produce)
        ]
        for thread in threads:
            thread.join()
    return sum(totals)
