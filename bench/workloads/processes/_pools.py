"""Each library's process pool behind one interface, with its default start method."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from operator import methodcaller
from typing import Any, NamedTuple

from bench.harness.meter import Meter
from bench.harness.workload import Workload


class Pool(NamedTuple):
    submit: Callable[[Callable[[Any], Any], Any], Any]
    get_result: Callable[[Any], Any]


@contextmanager
def open_executor(module: str, worker_count: int) -> Iterator[Pool]:
    with import_module(module).ProcessPoolExecutor(worker_count) as executor:
        yield Pool(executor.submit, methodcaller("result"))


@contextmanager
def open_pool(module: str, class_name: str, worker_count: int) -> Iterator[Pool]:
    with getattr(import_module(module), class_name)(worker_count) as pool:
        yield Pool(lambda function, item: pool.apply_async(function, (item,)), methodcaller("get"))


open_ccrcore = partial(open_executor, "ccrcore.futures")


def identity(value: int) -> int:
    return value


def get_pid_slowly(_: object) -> int:
    time.sleep(0.01)
    return os.getpid()


def compute_for_100_microseconds(value: int) -> int:
    """Spins on the thread's CPU clock, so that a call's cost is the same on every machine."""
    deadline = time.thread_time_ns() + 100_000
    while time.thread_time_ns() < deadline:
        sum(range(200))
    return value


def start_workers(pool: Pool, worker_count: int) -> set[int]:
    """Returns the workers' pids, once each has run a call."""
    pids: set[int] = set()
    while len(pids) < worker_count:
        submitted = [pool.submit(get_pid_slowly, None) for _ in range(worker_count)]
        pids.update(map(pool.get_result, submitted))
    return pids


def submit_then_read(pool: Pool, size: int, function: Callable[[int], int] = identity) -> int:
    submitted = [pool.submit(function, item) for item in range(size)]
    return sum(map(pool.get_result, submitted))


def time_pool(
    open_any_pool: Any, worker_count: int, body: Callable[[Pool, int], int], size: int, meter: Meter
) -> int:
    with open_any_pool(worker_count) as pool:
        start_workers(pool, worker_count)
        with meter.measure_time(size):
            return body(pool, size)


def add_pool_implementations(
    workload: Workload, body: Callable[[Pool, int], int], worker_count: int = 2
) -> None:
    for runtime, idiom, open_any_pool in (
        ("ccrcore", "", open_ccrcore),
        ("multiprocessing", "ProcessPoolExecutor", partial(open_executor, "concurrent.futures")),
        ("multiprocessing", "Pool", partial(open_pool, "multiprocessing", "Pool")),
        ("loky", "", partial(open_executor, "loky")),
        ("mpire", "", partial(open_pool, "mpire", "WorkerPool")),
    ):
        run = partial(time_pool, open_any_pool, worker_count, body)
        workload.add_implementation(runtime, idiom=idiom)(run)
