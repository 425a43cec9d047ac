"""Submit every call to a pool of two processes, then read every result."""

from bench.harness.workload import Speedup, Workload, sum_range
from bench.workloads.processes._pools import add_pool_implementations, submit_then_read

workload = Workload(
    "Process pool, submit 10,000, then read",
    size=10_000,
    expected_result=sum_range,
    speedup=Speedup(10, 10),
    group="processes",
)
add_pool_implementations(workload, submit_then_read)
