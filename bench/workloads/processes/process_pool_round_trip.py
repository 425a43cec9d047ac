"""Submit one call to a pool of two processes and wait for it, repeatedly."""

from bench.harness.workload import Speedup, Workload, sum_range
from bench.workloads.processes._pools import Pool, add_pool_implementations, identity

workload = Workload(
    "Process pool, one call at a time",
    size=2_000,
    expected_result=sum_range,
    speedup=Speedup(15, 15),
    group="processes",
)


def run_round_trips(pool: Pool, size: int) -> int:
    return sum(pool.get_result(pool.submit(identity, item)) for item in range(size))


add_pool_implementations(workload, run_round_trips)
