"""Paths, the compiler command and subprocess helpers for the tests of the C core."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

TESTS = Path(__file__).parent.parent
CSRC = TESTS.parent / "csrc"
COMPILER = shlex.split(os.environ.get("CC", "cc"))


def run_command(*command, cwd=None, **environment):
    return subprocess.run(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd=cwd,
        env=os.environ | environment,
    )


def run_checked(*command, cwd=None):
    result = run_command(*command, cwd=cwd)
    assert result.returncode == 0, result.stdout


def skip_unless_in_ci(reason):
    if "CI" in os.environ:
        pytest.fail(reason)
    pytest.skip(reason)
