"""The drop-in `multiprocessing` queues, on their native base.

`install(processes=True)` uses the `Installed` classes. They are not awaitable, because unchanged
code tests that with `inspect.isawaitable`. The public classes derive from them.
"""

import sys
from multiprocessing import context, queues, reduction
from typing import Any, NoReturn

from ._core.base.arguments import to_integer
from ._core.shm.channel import Channel
from ._core.shm.process_queue import NativeProcessQueue
from ._core.stdlib.methods import define_method
from ._core.wait.awaiter import Waitable

__all__ = ["JoinableQueue", "Queue"]

_MODULE_NAME = "ccrcore.multiprocessing"


class InstalledQueue[T](NativeProcessQueue[T], queues.Queue[T]):
    """A queue between processes, in shared memory."""

    __await__ = None  # type: ignore[assignment]

    def __init__(self, maxsize: int = 0, *, ctx: context.BaseContext | None = None) -> None:
        """`ctx` is unused: a queue works with every start method."""
        maxsize = to_integer(maxsize, "maxsize", -sys.maxsize, None)
        self._maxsize = maxsize if 0 < maxsize < sys.maxsize else sys.maxsize
        self._attach(Channel(self._maxsize))

    def __getstate__(self) -> Any:
        context.assert_spawning(self)
        return self._maxsize, reduction.DupFd(self._channel.fileno())

    def __setstate__(self, state: Any) -> None:
        self._maxsize, descriptor = state
        self._attach(Channel(fd=descriptor.detach()))

    def qsize(self) -> int:
        """Returns the number of items."""
        return len(self._channel)

    def empty(self) -> bool:
        """Returns True if the queue has no item."""
        if self._closed and self._has_put:  # the standard class has closed its pipe by then
            raise OSError(f"Queue {self!r} is closed")
        return len(self._channel) == 0

    def full(self) -> bool:
        """Returns True if the queue has `maxsize` items."""
        return len(self._channel) >= self._maxsize

    def join_thread(self) -> None:
        """Returns at once, as there is no feeder thread. The queue must be closed."""
        if not self._closed:
            raise AssertionError(f"Queue {self!r} not closed")

    def cancel_join_thread(self) -> None:
        """Does nothing, as there is no feeder thread."""

    @property
    def _reader(self) -> NoReturn:
        raise AttributeError(
            "a shared-memory queue has no pipe, so no _reader; use ccrcore.choice() to wait for "
            "several queues, or a subclass of multiprocessing.queues.Queue to keep the pipe"
        )

    def _as_port(self) -> NoReturn:
        raise TypeError(
            "a process queue can be awaited or be a branch of a choice, but it is not a port; "
            "for any other arbiter, move its items to a Port in a task"
        )


for _name in ("put", "get", "close"):
    define_method(InstalledQueue, _name, queues.Queue)


class InstalledJoinableQueue[T](InstalledQueue[T], queues.JoinableQueue[T]):
    """A queue between processes that counts unfinished items."""

    def task_done(self) -> None:
        """Marks one item as finished. Raises ValueError if none is unfinished."""
        if not self._mark_done():
            raise ValueError("task_done() called too many times")

    def join(self) -> None:
        """Blocks until `task_done` has been called for every item that was put."""
        self._wait_until_done()


class Queue[T](InstalledQueue[T]):
    """A queue between processes. It can also be awaited, or be a branch of a choice."""

    __module__ = _MODULE_NAME
    __await__ = Waitable.__await__  # type: ignore[assignment]


class JoinableQueue[T](InstalledJoinableQueue[T], Queue[T]):
    """An awaitable queue between processes, with `task_done` and `join`."""

    __module__ = _MODULE_NAME


def _create_queue(cls: type, /, *args: object, **kwargs: object) -> object:
    """The standard classes' `__new__`. Unpickling a standard queue passes no `ctx`."""
    if "ctx" in kwargs and cls in (queues.Queue, queues.JoinableQueue):
        return NativeProcessQueue.__new__(
            InstalledQueue if cls is queues.Queue else InstalledJoinableQueue
        )
    return object.__new__(cls)


def install_queue_classes() -> None:
    """Makes the standard classes, and so every context, create shared-memory queues.

    Their subclasses, such as the standard process pool's, need the pipe and are unaffected.
    """
    queues.Queue.__new__ = staticmethod(_create_queue)  # type: ignore[assignment,method-assign]
