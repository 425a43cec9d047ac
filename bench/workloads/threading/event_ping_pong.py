"""Two threads take turns through two Events, and clear each after it wakes them."""

from types import ModuleType

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload
from bench.workloads.queue._queues import add_drop_in_implementations, start_thread

workload = Workload(
    "Event ping-pong between two threads, per hand-off",
    size=None,
    expected_result=lambda size: size // 2,
    speedup=Speedup(5, 5),
    busy_size=200,  # each hand-off may wait for the busy thread's time slice
    uses_workers=False,
)


@add_drop_in_implementations(workload, "threading")
def run_workload(threading: ModuleType, size: int, meter: Meter) -> int:
    def echo() -> None:
        for _ in range(size // 2):
            ping.wait()
            ping.clear()
            pong.set()

    ping, pong = threading.Event(), threading.Event()
    thread, count = start_thread(echo), 0
    with meter.measure_time(size):
        for _ in range(size // 2):
            ping.set()
            count += pong.wait()
            pong.clear()
    thread.join()
    return count
