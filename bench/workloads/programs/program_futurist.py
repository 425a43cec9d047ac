"""futurist's own thread pool runs one call at a time."""

from bench.harness.meter import Meter
from bench.workloads.programs._programs import add_program, create_workload, identity

workload = create_workload("futurist, submit and result")


@add_program(workload, "futurist")
def run_program(size: int, meter: Meter) -> int:
    import futurist

    pool = futurist.ThreadPoolExecutor(4)
    try:
        with meter.measure_time(size):
            return sum(pool.submit(identity, item).result() for item in range(size))
    finally:
        pool.shutdown(wait=False)  # an idle worker takes up to a second to notice
