"""One thread creates an Event, sets it and waits for it."""

from types import ModuleType

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload
from bench.workloads.queue._queues import add_drop_in_implementations

workload = Workload(
    "Event created, set and waited for on one thread",
    size=None,
    expected_result=lambda size: size,
    speedup=Speedup(1, 1),
    has_contention_rows=False,
    uses_workers=False,
)


@add_drop_in_implementations(workload, "threading")
def run_workload(threading: ModuleType, size: int, meter: Meter) -> int:
    count = 0
    with meter.measure_time(size):
        for _ in range(size):
            event = threading.Event()
            event.set()
            count += event.wait()
    return count
