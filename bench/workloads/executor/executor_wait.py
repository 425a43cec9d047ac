"""Submit every call to a thread pool, then wait for them all at once."""

from types import ModuleType

from bench.executors import identity, on_both_pools
from bench.meter import Meter
from bench.workload import Speedup, Workload, sum_below

workload = Workload(
    "Executor: wait",
    size=20_000,
    answer=sum_below,
    speedup=Speedup(1, 1),
    uses_workers=False,
    scarce_cpu=False,
)


@on_both_pools(workload)
def run(futures: ModuleType, size: int, meter: Meter) -> int:
    with futures.ThreadPoolExecutor() as pool, meter.time(size):
        submitted = [pool.submit(identity, item) for item in range(size)]
        return sum(future.result() for future in futures.wait(submitted).done)
