"""Bindings for the debug build's allocator, and a pytest plugin that fails a test that leaks."""

import collections
import contextlib
import ctypes
import gc
import importlib
import itertools
import sys
import time
from pathlib import Path

import pytest

import ccrcore as ccr
from ccrcore._core.common.extension import EXTENSION_PATH

# Loading a layer creates permanent objects, which would count as leaks of the test that loads it.
for layer in ("durable", "native", "stdlib"):
    importlib.import_module(f"ccrcore._core.{layer}")

RELEASE_TIMEOUT = 5  # Seconds for other threads to release their references after a test.


class AllocationSite(ctypes.Structure):
    _fields_ = (
        ("file", ctypes.c_char_p),
        ("function", ctypes.c_char_p),
        ("line", ctypes.c_int),
        ("failure_count", ctypes.c_long),
    )

    def __str__(self):
        return f"{Path(self.file.decode()).name}:{self.line} {self.function.decode()}"


extension = ctypes.PyDLL(EXTENSION_PATH)
extension.ccr_debug_count_live.restype = ctypes.c_long
extension.ccr_debug_inject_failures.argtypes = ctypes.c_long, ctypes.c_long
extension.ccr_debug_get_site.argtypes = (ctypes.c_long,)
extension.ccr_debug_get_site.restype = ctypes.POINTER(AllocationSite)

SITES = [
    s.contents
    for s in itertools.takewhile(bool, map(extension.ccr_debug_get_site, itertools.count()))
]


def count_injected_failures():
    return sum(site.failure_count for site in SITES)


@contextlib.contextmanager
def inject_failures(success_count, failure_count):
    extension.ccr_debug_inject_failures(success_count, failure_count)
    try:
        yield
    finally:
        extension.ccr_debug_inject_failures(0, 0)


def is_native(cls):
    return any(str(base.__module__).startswith("ccrcore._core.") for base in cls.__mro__)


def close_shared_dispatchers():
    """Closes the default and I/O dispatchers, which outlive tests and restart on next use."""
    owners = [(ccr.dispatcher._dispatcher, "_default")]
    if "ccrcore.io" in sys.modules:
        owners.append((ccr.io._services[-1], "_threads"))
    for owner, name in owners:
        if getattr(owner, name) is not None:
            getattr(owner, name).close(cancel=True)
            setattr(owner, name, None)


class LeakDetector:
    """Counts the native objects and allocations that were created after it and are still live.

    The collector tracks every native class, and `gc.get_objects` omits frozen objects.
    """

    def __init__(self):
        gc.collect()
        gc.freeze()
        self._allocations = extension.ccr_debug_count_live()

    def count_live(self):
        gc.collect()
        type_counts = collections.Counter(map(type, gc.get_objects()))
        live_counts = {cls.__name__: count for cls, count in type_counts.items() if is_native(cls)}
        if (allocations := extension.ccr_debug_count_live() - self._allocations) > 0:
            live_counts["allocations"] = allocations
        return live_counts

    def find_leaks(self):
        close_shared_dispatchers()
        deadline = time.monotonic() + RELEASE_TIMEOUT
        while (live_counts := self.count_live()) and time.monotonic() < deadline:
            time.sleep(0.01)
        return live_counts


LEAK_DETECTOR = pytest.StashKey()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_setup(item):
    item.stash[LEAK_DETECTOR] = LeakDetector()
    return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_teardown(item):
    yield
    item.funcargs.clear()
    logging_plugin = item.config.pluginmanager.get_plugin("logging-plugin")
    logging_plugin.caplog_handler.reset()
    logging_plugin.report_handler.reset()
    # A failed test's traceback references all its local variables.
    if not hasattr(sys, "last_value") and (live_counts := item.stash[LEAK_DETECTOR].find_leaks()):
        pytest.fail(f"leaked: {live_counts}", pytrace=False)
