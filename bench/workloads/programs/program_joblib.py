"""joblib's threading backend maps a function over a range."""

from bench.harness.meter import Meter
from bench.workloads.programs._programs import add_program, create_workload, identity

workload = create_workload("joblib, threading backend")


@add_program(workload, "joblib")
def run_program(size: int, meter: Meter) -> int:
    from joblib import Parallel, delayed

    with Parallel(n_jobs=4, backend="threading") as parallel, meter.measure_time(size):
        return sum(parallel(delayed(identity)(item) for item in range(size)))
