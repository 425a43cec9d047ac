"""The time from `submit` until a parked thread starts the call: the median."""

from types import ModuleType

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload, sum_range
from bench.workloads.executor._pools import add_pool_implementations, measure_wake_up

workload = Workload(
    "Executor: wake-up latency, median",
    size=300,
    expected_result=sum_range,
    speedup=Speedup(1, 1),
    uses_workers=False,
    has_contention_rows=False,
)


@add_pool_implementations(workload)
def run_workload(futures: ModuleType, size: int, meter: Meter) -> int:
    return measure_wake_up(futures, size, meter, 0.5)
