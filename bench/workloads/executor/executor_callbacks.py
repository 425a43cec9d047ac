"""Give every future of a thread pool a callback, and shut the pool down once all have run."""

from types import ModuleType

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload, sum_range
from bench.workloads.executor._pools import add_pool_implementations, identity

workload = Workload(
    "Executor: done callbacks",
    size=20_000,
    expected_result=sum_range,
    speedup=Speedup(1, 1),
    uses_workers=False,
    has_contention_rows=False,
)


@add_pool_implementations(workload)
def run_workload(futures: ModuleType, size: int, meter: Meter) -> int:
    results: list[int] = []
    with meter.measure_time(size), futures.ThreadPoolExecutor() as pool:
        for item in range(size):
            future = pool.submit(identity, item)
            future.add_done_callback(lambda done: results.append(done.result()))
    return sum(results)
