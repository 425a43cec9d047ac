"""The Go implementation of a workload. It is a reference, and does not affect the verdict."""

import os
import shutil
import subprocess
from pathlib import Path

from bench.harness.meter import Meter
from bench.harness.workload import Workload

SOURCE = Path(__file__).parents[2] / "go" / "reference.go"


def add_go_implementation(workload: Workload, program: str) -> None:
    @workload.add_implementation("go", when=shutil.which("go") is not None)
    def run_with_goroutines(size: int, meter: Meter) -> int:
        command = ["go", "run", str(SOURCE), program, str(size)]
        # Without cgo, the build needs no C compiler.
        output = subprocess.check_output(command, env=os.environ | {"CGO_ENABLED": "0"})
        result, nanoseconds = output.split()
        meter.measurement = float(nanoseconds)
        return int(result)
