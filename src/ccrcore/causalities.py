"""Causalities: `try` and `except` for work that spreads across tasks and messages."""

from ._core.port.context_managers import CauseScope

__all__ = ["causality"]


class causality(CauseScope):
    """A `with` block whose tasks, timers, messages and handlers send their failures to `errors`."""
