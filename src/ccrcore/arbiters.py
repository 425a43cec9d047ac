"""Arbiters: patterns to wait for on ports. They are native, as one is often created per message."""

from ._core.dispatch.interleave import interleave
from ._core.port.choice import after, at, choice, when_closed
from ._core.port.gather_align import align, gather
from ._core.port.receivers import batch, join, receive
from ._core.wait.arbiter import Arbiter

__all__ = [
    "Arbiter",
    "after",
    "align",
    "at",
    "batch",
    "choice",
    "gather",
    "interleave",
    "join",
    "receive",
    "when_closed",
]
