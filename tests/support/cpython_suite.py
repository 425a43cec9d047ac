"""Access to CPython's `test` package, which most builds leave out."""

import importlib.util
import os
import sys
import warnings

import pytest


def has_cpython_module(name):
    return bool(importlib.util.find_spec("test") and importlib.util.find_spec(name))


def require_cpython_module(name):
    """Warn and skip if the module `name` is missing, or fail if REQUIRE_CPYTHON_TESTS is set."""
    if has_cpython_module(name):
        return
    message = (
        f"CPYTHON'S {name} DID NOT RUN: {sys.executable} does not have it. "
        "Download it with .ci/fetch-cpython-tests, and add its directory to PYTHONPATH."
    )
    assert not os.environ.get("REQUIRE_CPYTHON_TESTS"), message
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.warn(message, stacklevel=1)
    pytest.skip(message)
