"""Sixteen threads send a backlog, and then receive and commit it, with fsync on."""

from functools import partial

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload, sum_range
from bench.workloads.durable._sqlite import add_peers, open_ccrcore_endpoints, send_then_consume

THREAD_COUNT = 16

workload = Workload(
    "Durable, from 16 threads, in two phases",
    size=800,
    expected_result=sum_range,
    speedup=Speedup(3, 3),
    uses_workers=False,
)
add_peers(workload, partial(send_then_consume, thread_count=THREAD_COUNT))


@workload.add_implementation("ccrcore")
def run_with_queue(size: int, meter: Meter) -> int:
    with open_ccrcore_endpoints() as endpoints:
        return send_then_consume(endpoints, size, meter, THREAD_COUNT)
