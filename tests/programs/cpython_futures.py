"""Runs one class of the interpreter's own `concurrent.futures` tests on the drop-in classes.

With no argument, lists the classes. Fails for a test that uses no drop-in class.
"""

import concurrent.futures
import importlib.util
import sys
import tempfile
import unittest
from pathlib import Path

import ccrcore

SUITE = "test.test_concurrent_futures"


def install_drop_ins(usage_log):
    """Installs the drop-in classes, and appends a line to `usage_log` on each use of one."""

    def record_usage(function):
        def wrapper(*args, **kwargs):
            with open(usage_log, "a") as file:
                file.write("subprocess\n" if "-c" in sys.argv else "main\n")
            return function(*args, **kwargs)

        return wrapper

    ccrcore.install()
    executor_class = concurrent.futures.ThreadPoolExecutor
    future_class = executor_class._native_future_class
    concurrent.futures.Future = concurrent.futures._base.Future = future_class
    executor_class.__init__ = record_usage(executor_class.__init__)
    for name in ("__init__", "__repr__", "cancelled", "running", "done", "result", "exception"):
        setattr(future_class, name, record_usage(getattr(future_class, name)))


def patch_subprocesses(usage_log):
    """The suite's subprocesses run in isolated mode, so a source prefix installs the drop-ins."""
    from test.support import script_helper

    run = script_helper.assert_python_ok
    prelude = (
        f"import sys; sys.path[:] = {sys.path!r}; import cpython_futures; "
        f"cpython_futures.install_drop_ins({str(usage_log)!r})\n"
    )

    def run_with_drop_ins(flag, source, **options):
        before = usage_log.read_text().count("subprocess")
        outcome = run(flag, prelude + source, **options)
        assert usage_log.read_text().count("subprocess") > before, (
            "the subprocess used no drop-in class"
        )
        return outcome

    script_helper.assert_python_ok = run_with_drop_ins


def flatten_suite(suite):
    for test in suite:
        yield from flatten_suite(test) if isinstance(test, unittest.TestSuite) else [test]


def list_thread_pool_tests():
    if not importlib.util.find_spec("test") or not importlib.util.find_spec(SUITE):
        return []
    loader = unittest.TestLoader()
    found = list(flatten_suite(loader.loadTestsFromName(SUITE)))
    assert not loader.errors, loader.errors
    return [test for test in found if type(test).__name__.startswith(("ThreadPool", "FutureTests"))]


def run_class(name, usage_log):
    tests = [test for test in list_thread_pool_tests() if type(test).__name__ == name]
    assert tests
    for test in tests:
        usage_log.write_text("")
        result = unittest.TestResult()
        test.run(result)
        problems = [report for _, report in result.errors + result.failures]
        assert not problems, f"{test}\n" + "\n".join(problems)
        assert result.skipped or usage_log.read_text(), f"{test} used no drop-in class"
        print(test.id(), f"skipped: {result.skipped[0][1]}" if result.skipped else "passed")


def main():
    if len(sys.argv) == 1:
        print(*sorted({type(test).__name__ for test in list_thread_pool_tests()}))
        return
    with tempfile.TemporaryDirectory() as directory:
        usage_log = Path(directory, "usage.log")
        install_drop_ins(usage_log)
        patch_subprocesses(usage_log)
        run_class(sys.argv[1], usage_log)


if __name__ == "__main__":
    main()
