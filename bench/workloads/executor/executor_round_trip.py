"""Submit one call to a thread pool and wait for it, repeatedly."""

from types import ModuleType

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload, sum_range
from bench.workloads.executor._pools import add_pool_implementations, identity

workload = Workload(
    "Executor: submit(f).result(), one at a time",
    size=None,
    expected_result=sum_range,
    speedup=Speedup(15, 10),
    uses_workers=False,
)


@add_pool_implementations(workload)
def run_workload(futures: ModuleType, size: int, meter: Meter) -> int:
    with futures.ThreadPoolExecutor() as pool, meter.measure_time(size):
        return sum(pool.submit(identity, item).result() for item in range(size))
