"""dask's threaded scheduler runs graphs of independent tasks and their sum."""

from itertools import batched
from typing import Any

from bench.harness.meter import Meter
from bench.workloads.programs._programs import add_program, create_workload, identity

workload = create_workload("dask, threaded scheduler, per task", target=1.6)

GRAPH_SIZE = 200


@add_program(workload, "dask")
def run_program(size: int, meter: Meter) -> int:
    from dask.threaded import get

    total = 0
    with meter.measure_time(size):
        for items in batched(range(size), GRAPH_SIZE, strict=False):
            graph: dict[str, Any] = {f"item-{item}": (identity, item) for item in items}
            total += get({**graph, "total": (sum, list(graph))}, "total")
    return total
