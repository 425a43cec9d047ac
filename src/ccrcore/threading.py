"""Drop-in replacements for the standard `Event`, `Semaphore`, `BoundedSemaphore` and `Condition`.

An event or a semaphore can also be awaited, or be a branch of a choice. See
docs/drop-in-threading.md.
"""

from typing import TYPE_CHECKING

from ._core.common.extension import IS_MAIN_INTERPRETER
from ._support.imports import resolve_lazy_imports

if TYPE_CHECKING or IS_MAIN_INTERPRETER:
    from ._threading import BoundedSemaphore, Condition, Event, Semaphore
else:
    from threading import BoundedSemaphore, Condition, Event, Semaphore

__all__ = ["BoundedSemaphore", "Condition", "Event", "Semaphore"]

resolve_lazy_imports(__name__)
