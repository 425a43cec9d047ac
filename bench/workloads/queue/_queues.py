"""Helpers for the drop-in rows, which run one body on ccrcore's module and on the standard one."""

import time
from collections.abc import Callable
from importlib import import_module
from threading import Thread
from types import ModuleType
from typing import Any

from bench.harness.meter import Meter
from bench.harness.workload import Workload

Body = Callable[[ModuleType, int, Meter], Any]


def add_queue_implementations(workload: Workload) -> Callable[[Body], Body]:
    return add_drop_in_implementations(workload, "queue")


def add_drop_in_implementations(workload: Workload, module_name: str) -> Callable[[Body], Body]:
    def register(body: Body) -> Body:
        for name, module in (("ccrcore", f"ccrcore.{module_name}"), ("threading", module_name)):
            workload.add_implementation(name)(
                lambda size, meter, module=module: body(import_module(module), size, meter)
            )
        return body

    return register


def start_thread(function: Callable[[], object]) -> Thread:
    thread = Thread(target=function)
    thread.start()
    return thread


def put_and_get(queue: Any, size: int, meter: Meter, backlog_size: int = 0) -> int:
    """Put and get `size` items. The backlog is zeros, so the sum is independent of the order."""
    total = 0
    for _ in range(backlog_size):
        queue.put(0)
    with meter.measure_time(size):
        for item in range(size):
            queue.put(item)
            total += queue.get()
    return total + sum(queue.get() for _ in range(backlog_size))


def measure_wake_up_delays(queue: Any, size: int) -> list[float]:
    """Return the sorted delays, in microseconds, from `put` to the return of a blocked `get`."""
    delays: list[float] = []

    def consume() -> None:
        for _ in range(size):
            put_time = queue.get()
            delays.append((time.perf_counter_ns() - put_time) / 1000)

    consumer = start_thread(consume)
    for _ in range(size):
        time.sleep(0.0003)  # Longer than a waiter's spin phase.
        queue.put(time.perf_counter_ns())
    consumer.join()
    return sorted(delays)
