"""The interpreter's own `test.test_queue`, run against the drop-in classes.

Most builds leave it out (`.ci/fetch-cpython-tests` downloads it). Without it the run warns and
skips, or, with REQUIRE_CPYTHON_TESTS=1, fails.
"""

import importlib
import queue as standard_queue
import sys
import types
import unittest

import pytest
from support.cpython_suite import has_cpython_module, require_cpython_module

from ccrcore import queue


def list_suites():
    """Returns the `C...` test classes, which access the module only through `self.queue`."""
    if not has_cpython_module("test.test_queue"):
        return []
    return [
        case
        for name, case in vars(importlib.import_module("test.test_queue")).items()
        if name.startswith("C") and isinstance(case, type) and issubclass(case, unittest.TestCase)
    ]


# This case asserts the size of the standard class's C struct, which no subclass can match.
LAYOUT_CASE = "test_simplequeue_sizeof"
CASES = [
    pytest.param(suite, name, id=f"{suite.__name__}.{name}")
    for suite in list_suites()
    for name in unittest.defaultTestLoader.getTestCaseNames(suite)
    if name != LAYOUT_CASE
]


@pytest.fixture(autouse=True)
def allow_cases_with_many_threads(monkeypatch):
    """These cases skip unless `test.support` reports enough memory for their stacks.

    They would then run in a subprocess, which would test the standard classes.
    """
    if CASES:
        monkeypatch.setattr("test.support.real_max_memuse", 8 * 2**30)
        monkeypatch.setattr("test.support.has_subprocess_support", False)


def test_the_interpreter_has_the_suite():
    require_cpython_module("test.test_queue")
    assert {suite.__name__ for suite in list_suites()} >= {
        "CQueueTest",
        "CLifoQueueTest",
        "CPriorityQueueTest",
        "CFailingQueueTest",
        "CSimpleQueueTest",
    }


def run_case(suite, name, module):
    case = type(suite.__name__, (suite,), {"queue": module})(name)
    result = unittest.TestResult()
    case.run(result)
    return [report for _, report in result.errors + result.failures + result.skipped]


@pytest.mark.parametrize(("suite", "name"), CASES)
def test_case_passes(suite, name):
    assert not "\n".join(run_case(suite, name, queue))


def test_the_layout_case_fails_for_any_subclass_of_the_standard_class():
    subclass = type("SimpleQueue", (standard_queue.SimpleQueue,), {})
    module = types.SimpleNamespace(SimpleQueue=subclass)
    for suite in list_suites():
        if hasattr(suite, LAYOUT_CASE):
            assert "wrong size" in "\n".join(run_case(suite, LAYOUT_CASE, module))


def test_the_size_of_a_simple_queue_counts_its_items():
    simple_queue = queue.SimpleQueue()
    empty_size = sys.getsizeof(simple_queue)
    for item in range(1000):
        simple_queue.put(item)
    assert sys.getsizeof(simple_queue) >= empty_size + 8 * 1000


class ConstructorCalled(Exception):
    pass


@pytest.mark.parametrize(("suite", "name"), CASES)
def test_case_creates_its_queues_from_the_drop_in_module(suite, name):
    def make_failing_class(cls):
        def raise_constructor_called(*_):
            raise ConstructorCalled

        return type(cls.__name__, (cls,), {"__new__": raise_constructor_called})

    attributes = {name: getattr(queue, name) for name in queue.__all__}
    attributes |= {
        name: make_failing_class(cls) for name, cls in attributes.items() if name.endswith("Queue")
    }
    assert "ConstructorCalled" in "\n".join(
        run_case(suite, name, types.SimpleNamespace(**attributes))
    )
