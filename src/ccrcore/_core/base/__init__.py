"""Argument validation, the clock, tracing, the thread pool and failure reporting."""

from ..common.extension import load_native_modules

load_native_modules(
    __name__,
    """
    refcounts arguments signal_safety clock tracing pool interrupts failures
    """,
)
