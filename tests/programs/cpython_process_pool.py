"""Runs CPython's process-pool tests on the drop-in class. Each argument is a regular expression.

It runs the tests whose ids match all of them. A test that constructs no drop-in pool fails.
"""

import concurrent.futures
import multiprocessing
import re
import sys
import unittest
from unittest import mock

from cpython_futures import SUITE, flatten_suite

from ccrcore.futures import InstalledProcessPoolExecutor

FAILS_ONE_CALL = "expects an unpickling error to break the pool; here it fails only its call"
EXCLUDED_TESTS = {
    "test_error_at_task_unpickle": FAILS_ONE_CALL,
    "test_exit_at_task_unpickle": FAILS_ONE_CALL,
    "test_error_during_result_unpickle_in_result_handler": FAILS_ONE_CALL,
    "test_exit_during_result_unpickle_in_result_handler": FAILS_ONE_CALL,
    "test_failed_worker_replacement_breaks_pool": "patches the private function `_spawn_worker`",
}
# Under fork, every worker starts at once, so these pass.
COUNTS_WORKERS = (
    "counts `_processes` after calls that cannot be pickled; here each has failed before the next "
    "`submit`, so they start one worker"
)
EXCLUDED_UNLESS_FORKED = dict.fromkeys(
    ["test_processes_terminate", "test_saturation"], COUNTS_WORKERS
)

created_pools = []


def install_drop_in():
    original_init = InstalledProcessPoolExecutor.__init__

    def record_init(self, *args, **kwargs):
        created_pools.append(None)
        original_init(self, *args, **kwargs)
        # Two shutdown tests end by joining the feeder thread of this private queue.
        self._call_queue = mock.Mock(["join_thread"])

    InstalledProcessPoolExecutor.__init__ = record_init
    concurrent.futures.ProcessPoolExecutor = InstalledProcessPoolExecutor


def patch_subprocesses():
    """The suite's subprocesses run in isolated mode, so a source prefix installs the class."""
    from test.support import script_helper

    run = script_helper.assert_python_ok
    prelude = (
        f"import sys; sys.path[:] = {sys.path!r}; import concurrent.futures, ccrcore.futures; "
        "concurrent.futures.ProcessPoolExecutor = ccrcore.futures.InstalledProcessPoolExecutor\n"
    )
    script_helper.assert_python_ok = lambda flag, source: run(flag, prelude + source)


def main(patterns):
    install_drop_in()
    patch_subprocesses()
    multiprocessing.set_forkserver_preload(["__main__", f"{SUITE}.test_process_pool"])
    loader = unittest.TestLoader()
    tests = list(flatten_suite(loader.loadTestsFromName(SUITE)))
    assert not loader.errors, loader.errors
    failure_count = 0
    for test in tests:
        class_name, name = test.id().split(".")[-2:]
        if not class_name.startswith(("ProcessPool", "FailingInitializerResources")):
            continue
        if not all(re.search(pattern, test.id()) for pattern in patterns):
            continue
        is_forked = getattr(test, "ctx", None) == "fork"
        exclusions = EXCLUDED_TESTS if is_forked else EXCLUDED_TESTS | EXCLUDED_UNLESS_FORKED
        if name in exclusions:
            print(class_name, name, "excluded:", exclusions[name])
            continue
        created_pools.clear()
        result = test.run(unittest.TestResult())
        problems = [report for _, report in result.errors + result.failures]
        if not result.skipped and not created_pools:
            problems.append("it used no drop-in pool")
        failure_count += bool(problems)
        outcome = "FAILED" if problems else "skipped" if result.skipped else "passed"
        print(class_name, name, outcome, *problems, flush=True)
    sys.exit(failure_count > 0)


if __name__ == "__main__":
    main(sys.argv[1:])
