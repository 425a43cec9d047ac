"""CPU-bound calls of 100 µs, with no chunks, on two worker processes and on one."""

from functools import partial

from bench.harness.workload import Speedup, Workload, sum_range
from bench.workloads.processes._pools import (
    compute_for_100_microseconds,
    open_ccrcore,
    submit_then_read,
    time_pool,
)

workload = Workload(
    "Process pool, 100 µs calls, two workers against one",
    size=5_000,
    expected_result=sum_range,
    speedup=Speedup(1.8, 1.8),
    group="processes",
)
body = partial(submit_then_read, function=compute_for_100_microseconds)
workload.add_implementation("ccrcore")(partial(time_pool, open_ccrcore, 2, body))
workload.add_implementation("ccrcore", idiom="1-worker")(partial(time_pool, open_ccrcore, 1, body))
