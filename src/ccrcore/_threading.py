"""The drop-in `threading` classes, on their native bases.

`install()` exports the `Installed` classes. They are not awaitable, because unchanged code tests
that with `inspect.isawaitable`. The classes of `ccrcore.threading` derive from them.
"""

import threading as _standard

from ._core.stdlib import condition as _condition
from ._core.stdlib import event as _event
from ._core.stdlib import semaphore as _semaphore
from ._core.wait.awaiter import Waitable

__all__ = ["BoundedSemaphore", "Condition", "Event", "Semaphore"]

_MODULE_NAME = "ccrcore.threading"


class InstalledEvent(_event.NativeEvent, _standard.Event):
    """A flag to wait for."""

    __module__, __qualname__ = _MODULE_NAME, "Event"
    __await__ = None  # type: ignore[assignment]


class InstalledSemaphore(_semaphore.NativeSemaphore, _standard.Semaphore):
    """A count of permits."""

    __module__, __qualname__ = _MODULE_NAME, "Semaphore"
    __await__ = None  # type: ignore[assignment]


_event.complete_class(InstalledEvent)
_semaphore.complete_class(InstalledSemaphore)


class InstalledBoundedSemaphore(
    _semaphore.NativeBoundedSemaphore, InstalledSemaphore, _standard.BoundedSemaphore
):
    """A semaphore whose `release` raises ValueError rather than exceed the initial value."""

    __module__, __qualname__ = _MODULE_NAME, "BoundedSemaphore"


class Condition(_condition.NativeCondition, _standard.Condition):
    """A condition variable on `lock`, or on a new RLock."""

    __module__ = _MODULE_NAME


_semaphore.complete_bounded_class(InstalledBoundedSemaphore)
_condition.complete_class(Condition)


class Event(InstalledEvent):
    """A flag to wait for. It can also be awaited, or be a branch of a choice."""

    __module__ = _MODULE_NAME
    __await__ = Waitable.__await__  # type: ignore[assignment]


class Semaphore(InstalledSemaphore):
    """A count of permits. Awaiting it, or its winning a choice, takes one."""

    __module__ = _MODULE_NAME
    __await__ = Waitable.__await__  # type: ignore[assignment]


class BoundedSemaphore(InstalledBoundedSemaphore, Semaphore):
    """An awaitable semaphore whose `release` raises ValueError above the initial value."""

    __module__ = _MODULE_NAME


INSTALLED_CLASSES = (InstalledEvent, InstalledSemaphore, InstalledBoundedSemaphore, Condition)

for _cls in INSTALLED_CLASSES:
    _cls.__name__ = _cls.__qualname__
