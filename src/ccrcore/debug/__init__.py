"""Debugging tools: a dump of the waiting tasks, and a trace of what ran."""

from .._support.imports import resolve_lazy_imports
from ._dump import dump
from ._trace import trace

__all__ = ["dump", "trace"]


resolve_lazy_imports(__name__)
