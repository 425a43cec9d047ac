"""Deferred reference counting, so that threads without a GIL do not contend on shared functions."""

from cpython.object cimport Py_TYPE

from .csrc cimport ccr_defer_refcount


def defer_function_refcounts(module):
    for value in vars(module).values():
        if Py_TYPE(value) == Py_TYPE(len):
            ccr_defer_refcount(value)
