"""The interpreter's own `test.test_threading`, run under `install()`.

It includes the event, condition, semaphore and barrier tests of `test.lock_tests`. Those run by
default, and the rest of the module, with `test.test_queue`, under `-m slow`.
"""

import re

import pytest
from support import run_python
from support.cpython_suite import require_cpython_module

SUITES = {
    "EventTests": "eventtype()",
    "ConditionTests": "condtype()",
    "ConditionAsRLockTests": "locktype()",
    "SemaphoreTests": "semtype()",
    "BoundedSemaphoreTests": "semtype()",
    "BarrierTests": "barriertype(1)._cond",
}


def run_installed(*names):
    report = run_python("-m", "ccrcore", "-m", "unittest", *names).stderr
    assert re.search(r"^Ran [1-9]\d* tests", report, re.MULTILINE), report


@pytest.fixture(autouse=True)
def require_suite():
    require_cpython_module("test.test_threading")


def test_the_suites_create_the_drop_in_classes():
    objects = ", ".join(f"module.{suite}.{factory}" for suite, factory in SUITES.items())
    source = f"""if True:
        import ccrcore
        from ccrcore._threading import INSTALLED_CLASSES
        ccrcore.install()
        from test import test_threading as module

        print({{type(each) in INSTALLED_CLASSES for each in [{objects}]}})
    """
    assert run_python("-c", source).stdout == "{True}\n"


def test_the_synchronization_suites_pass():
    run_installed(*(f"test.test_threading.{suite}" for suite in SUITES))


@pytest.mark.slow
@pytest.mark.parametrize("module", ["test.test_threading", "test.test_queue"])
def test_the_whole_module_passes(module):
    run_installed(module)
