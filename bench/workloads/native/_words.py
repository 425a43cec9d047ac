"""C threads pass words to one C thread, through a queue of capacity 1,024."""

import ctypes

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload, sum_range
from bench.workloads.native._libraries import load_ccrcore_library, load_library

CAPACITY = 1024


def create_workload(title: str, producer_count: int) -> Workload:
    workload = Workload(
        title, size=4_000_000, expected_result=sum_range, speedup=Speedup(2, 2), uses_workers=False
    )

    def run_stream(library: ctypes.CDLL, queue: int, size: int, meter: Meter) -> int:
        library.stream_words.restype = ctypes.c_uint64
        with meter.measure_time(size):
            return int(
                library.stream_words(ctypes.c_void_p(queue), producer_count, ctypes.c_uint64(size))
            )

    @workload.add_implementation("ccrcore")
    def run_with_port(size: int, meter: Meter) -> int:
        from ccrcore.native import WordPort

        library = load_ccrcore_library("word_port.c")
        open_port = ctypes.PyDLL(library._name).open_port
        open_port.restype = ctypes.c_void_p
        return run_stream(library, open_port(ctypes.py_object(WordPort(CAPACITY))), size, meter)

    @workload.add_implementation("c", idiom="mutex ring")
    def run_with_ring(size: int, meter: Meter) -> int:
        library = load_library("word_ring.c")
        library.create_ring.restype = ctypes.c_void_p
        return run_stream(library, library.create_ring(CAPACITY), size, meter)

    return workload
