"""tqdm's `thread_map`, with its progress bar written to a string."""

import io

from bench.harness.meter import Meter
from bench.workloads.programs._programs import add_program, create_workload, identity

workload = create_workload("tqdm, thread_map", target=4)


@add_program(workload, "tqdm")
def run_program(size: int, meter: Meter) -> int:
    from tqdm.contrib.concurrent import thread_map

    with meter.measure_time(size):
        return sum(thread_map(identity, range(size), file=io.StringIO()))
