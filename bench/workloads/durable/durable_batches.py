"""Send 100 messages, then receive and commit them, with fsync on. Peers have no batch API."""

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload, sum_range
from bench.workloads.durable._sqlite import Endpoints, add_peers, open_ccrcore_queue

BATCH_SIZE = 100

workload = Workload(
    "Durable, in batches of 100",
    size=1000,
    expected_result=sum_range,
    speedup=Speedup(10, 10),
    uses_workers=False,
)


def split_into_batches(size: int) -> list[range]:
    return [range(start, min(start + BATCH_SIZE, size)) for start in range(0, size, BATCH_SIZE)]


def run_unbatched(endpoints: Endpoints, size: int, meter: Meter) -> int:
    send, consume = endpoints
    total = 0
    with meter.measure_time(size):
        for items in split_into_batches(size):
            for item in items:
                send(item)
            total += sum(consume() for _ in items)
    return total


add_peers(workload, run_unbatched)


@workload.add_implementation("ccrcore")
def run_with_queue(size: int, meter: Meter) -> int:
    total = 0
    with open_ccrcore_queue() as queue, meter.measure_time(size):
        for items in split_into_batches(size):
            queue.send_many(items)
            with queue.receive_many(BATCH_SIZE) as messages:
                total += sum(message.body for message in messages)
    return total
