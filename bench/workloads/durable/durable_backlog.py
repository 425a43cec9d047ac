"""Send, receive and commit with a large backlog. The peer is the same queue with a small one."""

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload, sum_range
from bench.workloads.durable._sqlite import get_endpoints, open_ccrcore_queue, send_and_consume

WARM_UP_COUNT = 300

workload = Workload(
    "Durable, backlog of a million",
    size=1000,
    expected_result=sum_range,
    speedup=Speedup(0.8, 0.8),
    uses_workers=False,
)


def run_with_backlog(backlog_size: int, size: int, meter: Meter) -> int:
    with open_ccrcore_queue() as queue:
        for start in range(0, backlog_size, 10_000):
            queue.send_many(range(start, min(start + 10_000, backlog_size)))
        send, consume = get_endpoints(queue)
        endpoints = (lambda item: send(backlog_size + item), consume)
        # Extending the write-ahead log costs more than reusing it, so the warm-up extends it.
        send_and_consume(endpoints, WARM_UP_COUNT, Meter())
        endpoints = (
            lambda item: send(backlog_size + WARM_UP_COUNT + item),
            lambda: consume() - WARM_UP_COUNT,
        )
        return send_and_consume(endpoints, size, meter)


@workload.add_implementation("ccrcore")
def run_with_large_backlog(size: int, meter: Meter) -> int:
    return run_with_backlog(1_000_000, size, meter)


@workload.add_implementation("ccrcore", idiom="backlog of 1,000")
def run_with_small_backlog(size: int, meter: Meter) -> int:
    return run_with_backlog(1000, size, meter)
