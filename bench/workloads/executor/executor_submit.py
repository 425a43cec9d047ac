"""Submit every call to a thread pool, then read every result."""

from types import ModuleType

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload, sum_range
from bench.workloads.executor._pools import add_pool_implementations, identity

workload = Workload(
    "Executor: submit all, then read the results",
    size=100_000,
    expected_result=sum_range,
    speedup=Speedup(25, 12),
    uses_workers=False,
    busy_size=20_000,
    has_tenfold_row=True,
)


@add_pool_implementations(workload)
def run_workload(futures: ModuleType, size: int, meter: Meter) -> int:
    with futures.ThreadPoolExecutor() as pool, meter.measure_time(size):
        submitted = [pool.submit(identity, item) for item in range(size)]
        return sum(future.result() for future in submitted)
