"""Receive and acknowledge a backlog on RabbitMQ, in batches."""

from functools import partial

from bench.harness.meter import Meter
from bench.workloads.durable._broker import consume_with_pika, create_workload, start_broker

BATCH_SIZE = 100

workload = create_workload("RabbitMQ, batches of 100", 30_000)
workload.add_implementation("threading", library="pika")(
    partial(consume_with_pika, batch_size=BATCH_SIZE)
)


@workload.add_implementation("ccrcore")
def receive_batches(size: int, meter: Meter) -> int:
    from ccrcore.durable import DurableQueue

    with start_broker(size) as (url, _), DurableQueue(url, "q") as queue:
        total = count = 0
        queue.counts()  # connects
        with meter.measure_time(size):
            while count < size:
                with queue.receive_many(BATCH_SIZE) as batch:
                    total += sum(message.body for message in batch)
                    count += len(batch)
        return total
