"""The CPU use of an idle pool: the parent and two workers together."""

import time
from pathlib import Path

from bench.harness.meter import Meter
from bench.harness.workload import Workload
from bench.workloads.processes._pools import open_ccrcore, start_workers

# The size is in milliseconds.
workload = Workload(
    "Process pool, CPU when idle",
    size=1000,
    expected_result=lambda size: 2,
    limit=0.2,
    unit="%",
    group="processes",
)


def get_cpu_nanoseconds(pids: set[int]) -> int:
    paths = [path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat")]
    return sum(int(path.read_text().split()[0]) for path in paths)


@workload.add_implementation("ccrcore")
def run_with_idle_pool(size: int, meter: Meter) -> int:
    with open_ccrcore(2) as pool:
        pids = start_workers(pool, 2)
        time.sleep(0.1)  # Workers may spin briefly before they sleep.
        start = get_cpu_nanoseconds(pids)
        with meter.measure_cpu():
            time.sleep(size / 1000)
        worker_percent = 100 * (get_cpu_nanoseconds(pids) - start) / (size * 1e6)
    meter.measurement = (meter.measurement or 0) + worker_percent
    return len(pids)
