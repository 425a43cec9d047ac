"""The samples of one implementation in one row, each from a new process."""

import json
import statistics
import subprocess
import sys
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bench.harness.runtimes import RUNTIMES
from bench.harness.workload import load_workload
from bench.sample import WRONG_RESULT_STATUS

ROOT = Path(__file__).parents[2]
SAMPLE_TIMEOUT = 30


class SampleError(Exception):
    """A sample failed. `args` is the `failure` and the `detail` for its `SampleSet`."""


def run_sample(module: str, *arguments: str) -> Any:
    """Run `module` in a new process, and return the JSON on its last line of output."""
    command = [sys.executable, "-m", module, *arguments, f"--dump-after={SAMPLE_TIMEOUT - 1}"]
    try:
        child = subprocess.run(
            command, cwd=ROOT, capture_output=True, timeout=SAMPLE_TIMEOUT, check=False
        )
    except subprocess.TimeoutExpired as error:
        raise SampleError("hung", (error.stderr or b"").decode(errors="replace")) from None
    if child.returncode:
        raise SampleError(
            "wrong answer" if child.returncode == WRONG_RESULT_STATUS else "crashed",
            f"exit status {child.returncode}\n{child.stderr.decode(errors='replace')}",
        )
    return json.loads(child.stdout.splitlines()[-1])


@dataclass
class SampleSet:
    label: str
    workload: str
    implementation: str
    options: tuple[str, ...] = ()
    like_for_like: bool = False
    samples: list[float] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    # Empty, "missing", "crashed", "hung" or "wrong answer". A failure invalidates all samples.
    failure: str = ""
    detail: str = ""

    @property
    def library(self) -> str:
        """The required package: the implementation's library if its runtime is installed.

        Otherwise, or without a library, the runtime's module.
        """
        implementation = load_workload(self.workload).implementations[self.implementation]
        runtime = RUNTIMES[implementation.runtime].module
        return implementation.library if implementation.library and find_spec(runtime) else runtime

    @property
    def median(self) -> float | None:
        return statistics.median(self.samples) if self.samples and not self.failure else None

    def take_sample(self) -> None:
        if self.failure:
            return
        if find_spec(self.library) is None:
            self.failure, self.detail = "missing", f"{self.library} is not installed"
            return
        try:
            sample = run_sample("bench.sample", self.workload, self.implementation, *self.options)
        except SampleError as error:
            self.failure, self.detail = error.args
            return
        self.samples.append(sample["figure"])
        self.sizes.append(sample["size"])
