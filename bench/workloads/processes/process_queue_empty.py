"""The memory of an empty process queue that has carried enough items to fill its first ring."""

from bench.harness.meter import Meter, get_resident_bytes
from bench.harness.workload import Workload
from bench.workloads.processes._memory import get_shared_bytes

workload = Workload(
    "Process queue, memory when empty",
    size=50,
    expected_result=lambda size: size,
    limit=1000,
    unit="KB",
    group="processes",
)


@workload.add_implementation("ccrcore")
def run_with_used_queues(size: int, meter: Meter) -> int:
    from ccrcore.multiprocessing import Queue

    before = get_resident_bytes()
    queues = [Queue() for _ in range(size)]
    for queue in queues:
        queue.put(None)
        for _ in range(1000):
            queue.put(b"x" * 1000)
            queue.get()
        queue.get()
    total = max(get_resident_bytes() - before, sum(map(get_shared_bytes, queues)))
    meter.measurement = total / size / 1000
    return sum(queue.empty() for queue in queues)
