"""Fibonacci in C with no cut-off. Each call forks one subproblem, computes the other and joins.

The size is the number of forks, rounded up to that of a whole Fibonacci number. Every
implementation has one thread per core. OpenMP comes with the compiler; oneTBB requires Debian's
libtbb-dev.
"""

import ctypes
import itertools
from pathlib import Path

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload
from bench.workloads.native._libraries import compute_fibonacci, load_ccrcore_library, load_library

WARM_UP_INDEX = 15


def count_forks(index: int) -> int:
    return compute_fibonacci(index + 1) - 1


def find_fib_index(size: int) -> int:
    return next(index for index in itertools.count() if count_forks(index) >= size)


workload = Workload(
    "Native fork-join, fib with no cut-off, per task",
    size=count_forks(31),
    expected_result=lambda size: compute_fibonacci(find_fib_index(size)),
    speedup=Speedup(2, 2),
    uses_workers=False,
)


@workload.add_implementation("ccrcore")
def run_with_forks(size: int, meter: Meter) -> int:
    from ccrcore import native

    function, index = load_ccrcore_library("fork_join.c").compute_fib, find_fib_index(size)
    native.spawn(function, ctypes.c_long(WARM_UP_INDEX)).result()
    cell = ctypes.c_long(index)
    with meter.measure_time(count_forks(index)):
        native.spawn(function, cell).result()
    return cell.value


def measure_peer(library: ctypes.CDLL, size: int, meter: Meter) -> int:
    library.compute_fib.restype, index = ctypes.c_long, find_fib_index(size)
    library.compute_fib(WARM_UP_INDEX)
    with meter.measure_time(count_forks(index)):
        return int(library.compute_fib(index))


@workload.add_implementation("c", idiom="OpenMP")
def run_with_openmp(size: int, meter: Meter) -> int:
    return measure_peer(load_library("fib_openmp.c", "-fopenmp"), size, meter)


@workload.add_implementation(
    "c", idiom="oneTBB", when=Path("/usr/include/tbb/task_group.h").exists()
)
def run_with_tbb(size: int, meter: Meter) -> int:
    return measure_peer(load_library("fib_tbb.cpp", "-ltbb"), size, meter)
