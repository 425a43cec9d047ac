"""Measures time, memory or CPU use inside a workload."""

import mmap
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Meter:
    """Holds the measurement of one run. An implementation keeps its setup outside the block."""

    def __init__(self) -> None:
        self.measurement: float | None = None

    @contextmanager
    def measure_time(self, operation_count: int) -> Iterator[None]:
        """Measure nanoseconds per operation."""
        start = time.perf_counter_ns()
        yield
        self.measurement = (time.perf_counter_ns() - start) / operation_count

    @contextmanager
    def measure_memory(self, object_count: int) -> Iterator[None]:
        """Measure the growth of the resident set, in bytes per object."""
        start = get_resident_bytes()
        yield
        self.measurement = (get_resident_bytes() - start) / object_count

    @contextmanager
    def measure_cpu(self) -> Iterator[None]:
        """Measure the CPU use of all threads, in percent of one core."""
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        yield
        self.measurement = (
            100 * (time.process_time() - cpu_start) / (time.perf_counter() - wall_start)
        )


def get_resident_bytes() -> int:
    """Return the resident set size. tracemalloc would omit allocations in C and Rust."""
    try:
        with open("/proc/self/statm") as statm:
            return int(statm.read().split()[1]) * mmap.PAGESIZE
    except FileNotFoundError:
        with os.popen(f"ps -o rss= -p {os.getpid()}") as ps:
            return int(ps.read()) * 1024
