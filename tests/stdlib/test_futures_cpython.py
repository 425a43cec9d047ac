"""The thread-pool parts of CPython's `test.test_concurrent_futures`, run on the drop-in classes.

Most builds omit it (`.ci/fetch-cpython-tests` downloads it). Without it the run warns and skips,
or, with REQUIRE_CPYTHON_TESTS=1, fails.
"""

import os
import sys
import warnings

import pytest
from support import run_program

MISSING_SUITE_MESSAGE = (
    f"CPYTHON'S test.test_concurrent_futures DID NOT RUN: {sys.executable} does not have it. "
    "Download it with .ci/fetch-cpython-tests, and add its directory to PYTHONPATH."
)
CLASSES = run_program("cpython_futures").stdout.split()


def test_the_interpreter_has_the_suite():
    if not CLASSES:
        assert not os.environ.get("REQUIRE_CPYTHON_TESTS"), MISSING_SUITE_MESSAGE
        with warnings.catch_warnings():
            warnings.simplefilter("always")
            warnings.warn(MISSING_SUITE_MESSAGE, stacklevel=1)
        pytest.skip(MISSING_SUITE_MESSAGE)
    assert {"FutureTests", "ThreadPoolExecutorTest", "ThreadPoolShutdownTest"} <= set(CLASSES)


@pytest.mark.parametrize("name", CLASSES)
def test_class_passes(name):
    assert " passed" in run_program("cpython_futures", name).stdout
