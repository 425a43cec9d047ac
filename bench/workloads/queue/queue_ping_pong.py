"""Two threads pass a counter back and forth through two Queues."""

from types import ModuleType

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload
from bench.workloads.core.thread_ping_pong import run_ping_pong
from bench.workloads.queue._queues import add_queue_implementations

workload = Workload(
    "Queue ping-pong between two threads, per message",
    size=None,
    expected_result=lambda size: size // 2 * 2,
    speedup=Speedup(5, 5),
    busy_size=200,  # a run can go from microseconds to milliseconds a message at any point
    uses_workers=False,
)


@add_queue_implementations(workload)
def run_workload(queue: ModuleType, size: int, meter: Meter) -> int:
    pings, pongs = queue.Queue(), queue.Queue()
    return run_ping_pong(size, meter, (pings.put, pings.get), (pongs.put, pongs.get))
