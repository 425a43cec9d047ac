"""Helpers for the executor rows, which run one body on both thread pools."""

import time
from collections.abc import Callable
from importlib import import_module
from types import ModuleType

from bench.harness.meter import Meter
from bench.harness.workload import Workload

PoolBody = Callable[[ModuleType, int, Meter], int]


def add_pool_implementations(workload: Workload) -> Callable[[PoolBody], None]:
    """Return a decorator for a body that takes `ccrcore.futures` or `concurrent.futures`."""

    def register(body: PoolBody) -> None:
        @workload.add_implementation("ccrcore")
        def run_with_ccrcore(size: int, meter: Meter) -> int:
            return body(import_module("ccrcore.futures"), size, meter)

        @workload.add_implementation("threading", idiom="ThreadPoolExecutor")
        def run_with_stdlib(size: int, meter: Meter) -> int:
            return body(import_module("concurrent.futures"), size, meter)

    return register


def identity(value: int) -> int:
    return value


def measure_wake_up(futures: ModuleType, size: int, meter: Meter, quantile: float) -> int:
    """Measure a quantile of the delay from `submit` to the start of the call.

    The sleep before each call outlasts the workers' spin phase.
    """
    delays, total = [], 0
    with futures.ThreadPoolExecutor() as pool:
        pool.submit(identity, 0).result()
        for item in range(size):
            time.sleep(0.0005)
            submit_time = time.perf_counter_ns()
            start_time, echo = pool.submit(lambda x: (time.perf_counter_ns(), x), item).result()
            delays.append(start_time - submit_time)
            total += echo
    meter.measurement = sorted(delays)[int(quantile * size)]
    return total
