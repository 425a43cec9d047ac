"""`native_fib` on two workers against one. This row exists with and without the GIL."""

from bench.harness.workload import Workload
from bench.workloads.native import native_fib

workload = Workload(
    "Native fork-join, two workers, per task",
    size=native_fib.count_forks(37),
    expected_result=native_fib.workload.expected_result,
    two_worker_speedup=1.8,
    requires_free_threading=False,
    limit=30,
)
workload.add_implementation("ccrcore")(native_fib.run_with_forks)
