"""The exceptions that ccrcore raises, besides the built-in ones."""

from ._core.common.exceptions import (
    BrokenPromise,
    Cancelled,
    Closed,
    Deadlock,
    Dropped,
    NativeError,
)

__all__ = ["BrokenPromise", "Cancelled", "Closed", "Deadlock", "Dropped", "NativeError"]
