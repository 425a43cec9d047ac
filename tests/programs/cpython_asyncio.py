"""Runs the interpreter's own asyncio tests of executors and threads under `install()`."""

import sys
import unittest

from cpython_futures import flatten_suite

import ccrcore

SUITE = "test.test_asyncio"
MODULES = ("threads", "base_events", "events", "futures", "selector_events", "tasks", "runners")
KEYWORDS = ("executor", "thread", "wrap_future", "_self", "self_pipe")


def main():
    ccrcore.install()
    loader = unittest.TestLoader()
    suite = loader.loadTestsFromNames([f"{SUITE}.test_{name}" for name in MODULES])
    assert not loader.errors, loader.errors
    tests = [
        test
        for test in flatten_suite(suite)
        if any(keyword in test.id().lower() for keyword in KEYWORDS)
        and "handle_block" not in test.id()  # each sleeps for a second, and tests only a lock
    ]
    result = unittest.TextTestRunner().run(unittest.TestSuite(tests))
    print(result.testsRun)
    sys.exit(not result.wasSuccessful())


if __name__ == "__main__":
    main()
