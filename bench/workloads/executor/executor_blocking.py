"""32 threads of a pool make calls that sleep for a millisecond, as blocking I/O would."""

import time
from types import ModuleType

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload, sum_range
from bench.workloads.executor._pools import add_pool_implementations

workload = Workload(
    "Executor: 32 workers on blocking calls",
    size=3_200,
    expected_result=sum_range,
    speedup=Speedup(1, 1),
    uses_workers=False,
    has_contention_rows=False,
)


@add_pool_implementations(workload)
def run_workload(futures: ModuleType, size: int, meter: Meter) -> int:
    def sleep_and_return(item: int) -> int:
        time.sleep(0.001)
        return item

    with futures.ThreadPoolExecutor(32) as pool, meter.measure_time(size):
        return sum(pool.map(sleep_and_return, range(size)))
