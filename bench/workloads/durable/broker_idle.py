"""A receiver waits on an empty RabbitMQ queue."""

from contextlib import suppress

from bench.harness.meter import Meter
from bench.harness.workload import Workload
from bench.workloads.durable._broker import start_broker

# The size is in milliseconds.
workload = Workload(
    "RabbitMQ, CPU when idle",
    size=5000,
    expected_result=lambda size: 1,
    limit=0.5,
    unit="%",
    group="broker",
)


@workload.add_implementation("ccrcore")
def wait_for_message(size: int, meter: Meter) -> int:
    from ccrcore.durable import DurableQueue

    with start_broker(0) as (url, _), DurableQueue(url, "q") as queue:
        with suppress(TimeoutError):
            queue.receive(0.2)  # connects and subscribes
        with meter.measure_cpu(), suppress(TimeoutError):
            queue.receive(size / 1000)
        queue.send(1)
        with queue.receive() as message:
            return int(message.body)
