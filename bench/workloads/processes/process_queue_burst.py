"""Fill a process queue with 200 MB, drain it, and measure the percentage that it keeps."""

from bench.harness.meter import Meter
from bench.harness.workload import Workload
from bench.workloads.processes._memory import get_shared_bytes

workload = Workload(
    "Process queue, memory kept after a burst",
    size=200_000,
    expected_result=lambda size: 1000 * size,
    limit=1,
    unit="%",
    group="processes",
)


@workload.add_implementation("ccrcore")
def run_with_backlog(size: int, meter: Meter) -> int:
    from ccrcore.multiprocessing import Queue

    queue: Queue[bytes] = Queue()
    for _ in range(size):
        queue.put(b"x" * 1000)
    peak = get_shared_bytes(queue)
    byte_count = sum(len(queue.get()) for _ in range(size))
    meter.measurement = 100 * get_shared_bytes(queue) / peak
    return byte_count
