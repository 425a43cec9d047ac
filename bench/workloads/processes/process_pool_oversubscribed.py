"""CPU-bound calls of 100 µs, with four worker processes for each core."""

import os
from functools import partial

from bench.harness.workload import Speedup, Workload, sum_range
from bench.workloads.processes._pools import (
    add_pool_implementations,
    compute_for_100_microseconds,
    submit_then_read,
)

workload = Workload(
    "Process pool, 100 µs calls, four workers a core",
    size=3_000,
    expected_result=sum_range,
    speedup=Speedup(1, 1),
    group="processes",
)
body = partial(submit_then_read, function=compute_for_100_microseconds)
add_pool_implementations(workload, body, worker_count=4 * (os.process_cpu_count() or 1))
