"""`import ccrcore` in an interpreter that has imported nothing else, with its bytecode cached."""

import os
import subprocess
import sys
import tempfile

from bench.harness.meter import Meter
from bench.harness.workload import Workload

workload = Workload(
    "import ccrcore", size=1, expected_result=lambda size: "Port", limit=15, unit="ms"
)

PROGRAM = """
import time
start = time.perf_counter()
import ccrcore
print(1000 * (time.perf_counter() - start), ccrcore.Port.__name__)
"""


@workload.add_implementation("ccrcore")
def run_in_new_interpreter(size: int, meter: Meter) -> str:
    # A new process is required, because this one has already imported ccrcore's dependencies.
    with tempfile.TemporaryDirectory() as cache_directory:
        # pip compiles what it installs, but a checkout may have no bytecode until a first run.
        environment = os.environ | {
            "PYTHONPYCACHEPREFIX": cache_directory,
            "PYTHONDONTWRITEBYTECODE": "",
        }
        for _ in range(2):
            output = subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment)
    milliseconds, name = output.decode().split()
    meter.measurement = float(milliseconds)
    return name
