"""A producer and a consumer share a buffer of 16 items under one Condition."""

from types import ModuleType

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload
from bench.workloads.queue._queues import add_drop_in_implementations, start_thread

workload = Workload(
    "Condition with a producer and a consumer, per item",
    size=None,
    expected_result=lambda size: size,
    speedup=Speedup(1, 1),
    busy_size=200,  # each hand-off may wait for the busy thread's time slice
    uses_workers=False,
)


@add_drop_in_implementations(workload, "threading")
def run_workload(threading: ModuleType, size: int, meter: Meter) -> int:
    def produce() -> None:
        for _ in range(size):
            with condition:
                while len(buffer) == 16:
                    condition.wait()
                buffer.append(1)
                condition.notify()

    buffer: list[int] = []
    condition, count = threading.Condition(), 0
    with meter.measure_time(size):
        thread = start_thread(produce)
        for _ in range(size):
            with condition:
                while not buffer:
                    condition.wait()
                count += buffer.pop()
                condition.notify()
    thread.join()
    return count
