"""Runs CPython's tests of `multiprocessing`'s queues on the drop-in classes.

Usage: START_METHOD. Fails for a test that creates no drop-in queue.
"""

import sys
import unittest

import ccrcore

EXCLUDED_TESTS = {
    "test_queue_feeder_donot_stop_onexc": "it expects `put` to drop an unpicklable item silently",
    "test_queue_feeder_on_queue_feeder_error": "it tests a private hook of the feeder thread",
}


def main(start_method):
    ccrcore.install(processes=True)
    from test import _test_multiprocessing

    from ccrcore._process_queue import InstalledQueue

    initialize, created_classes = InstalledQueue.__init__, []

    def record_creation(queue, *args, **kwargs):
        created_classes.append(type(queue))
        initialize(queue, *args, **kwargs)

    InstalledQueue.__init__ = record_creation
    _test_multiprocessing.install_tests_in_module_dict(globals(), start_method, "processes")
    globals()["setUpModule"]()
    for test in unittest.TestLoader().loadTestsFromTestCase(globals()["WithProcessesTestQueue"]):
        if test._testMethodName in EXCLUDED_TESTS:
            continue
        created_classes.clear()
        result = unittest.TestResult()
        test.run(result)
        problems = [report for _, report in result.errors + result.failures + result.skipped]
        assert not problems, f"{test}\n" + "\n".join(problems)
        assert created_classes, f"{test} created no drop-in queue"
        print(test._testMethodName, "passed")


if __name__ == "__main__":
    main(sys.argv[1])
else:  # a child finds its target by the name of a generated class
    from test._test_multiprocessing import install_tests_in_module_dict

    install_tests_in_module_dict(globals(), None, "processes")
