"""A receiver waits on an empty queue in a file."""

import contextlib

from bench.harness.meter import Meter
from bench.harness.workload import Workload
from bench.workloads.durable._sqlite import open_ccrcore_queue

# The size is in milliseconds.
workload = Workload(
    "Durable, CPU of an idle receiver",
    size=3000,
    expected_result=lambda size: 1,
    limit=0.5,
    unit="%",
)


@workload.add_implementation("ccrcore")
def run_with_queue(size: int, meter: Meter) -> int:
    with open_ccrcore_queue() as queue:
        with contextlib.suppress(TimeoutError):
            queue.receive(0.1)  # starts the threads
        with meter.measure_cpu(), contextlib.suppress(TimeoutError):
            queue.receive(size / 1000)
        queue.send(1)
        with queue.receive(0) as message:
            return int(message.body)
