"""The compiled examples build against `get_include()` outside the checkout, and run."""

import contextlib
import shutil

import pytest
from support import EXAMPLES, run_python


@pytest.fixture(scope="module")
def build_directory(tmp_path_factory):
    directory = shutil.copytree(EXAMPLES / "native", tmp_path_factory.mktemp("examples") / "native")
    with contextlib.chdir(directory):
        run_python("-W", "ignore", "build.py", "build_ext", "--inplace")
    return directory


def run_example(script):
    process = run_python(script)
    assert process.stderr == ""
    return process.stdout.splitlines()


def test_a_cython_fork_join_counts_queens(build_directory):
    assert run_example(build_directory / "queens.py") == [
        "6 queens: 4 solutions",
        "8 queens: 92 solutions",
        "10 queens: 724 solutions",
    ]


def test_a_ctypes_kernel_fills_a_numpy_array(build_directory):
    assert run_example(build_directory / "mandelbrot.py") == [
        "the area of the Mandelbrot set is about 1.5"
    ]


def test_a_c_thread_feeds_a_python_handler(build_directory):
    alarms = [f"reading {number} is too high: 950" for number in (99, 199, 299)]
    assert run_example(build_directory / "sensor.py") == [*alarms, "the sensor has stopped"]
