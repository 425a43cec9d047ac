"""The process-pool parts of CPython's `test.test_concurrent_futures`, run on the drop-in class.

They sleep for minutes in all. So a default run has the tests that do not, under one start method,
and `-m slow` has every test under all three. programs/cpython_process_pool.py lists the exclusions.
"""

import subprocess

import pytest
from support import TESTS, build_child_environment, build_python_command
from support.cpython_suite import require_cpython_module

SLOW_TESTS = "timeout|hang_|interpreter_shutdown|gh105829|gh_132969|Wait|AsCompleted|Failing"


def run_cpython_tests(*patterns):
    require_cpython_module("test.test_concurrent_futures")
    program = TESTS / "programs" / "cpython_process_pool.py"
    process = subprocess.run(
        build_python_command("-W", "default", program, *patterns),
        env=build_child_environment(),
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout.count(" passed")


def test_the_short_tests_pass():
    assert run_cpython_tests("PoolForkserver", f"^(?!.*({SLOW_TESTS}))") > 30


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("pattern", ["PoolFork[A-Z]", "PoolForkserver", "PoolSpawn|Resources"])
def test_every_test_passes(pattern):
    assert run_cpython_tests(pattern) > 60
