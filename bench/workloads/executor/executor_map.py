"""Map a function over a range on a thread pool."""

from types import ModuleType

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload, sum_range
from bench.workloads.executor._pools import add_pool_implementations, identity

workload = Workload(
    "Executor: map",
    size=20_000,
    expected_result=sum_range,
    speedup=Speedup(1, 1),
    uses_workers=False,
    has_contention_rows=False,
)


@add_pool_implementations(workload)
def run_workload(futures: ModuleType, size: int, meter: Meter) -> int:
    with futures.ThreadPoolExecutor() as pool, meter.measure_time(size):
        return sum(pool.map(identity, range(size)))
