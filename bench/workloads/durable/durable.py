"""One thread sends a message, receives it and commits, with fsync on."""

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload, sum_range
from bench.workloads.durable._sqlite import add_peers, open_ccrcore_endpoints, send_and_consume

workload = Workload(
    "Durable send, receive, commit",
    size=500,
    expected_result=sum_range,
    speedup=Speedup(1, 1),
    uses_workers=False,
)
add_peers(workload, send_and_consume)


@workload.add_implementation("ccrcore")
def run_with_queue(size: int, meter: Meter) -> int:
    with open_ccrcore_endpoints() as endpoints:
        return send_and_consume(endpoints, size, meter)
