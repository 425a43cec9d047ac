"""The drop-in queue classes, on their native bases."""

from typing import TYPE_CHECKING

from ._core.stdlib import queues as _queues
from ._core.stdlib import standard_queue as _standard
from ._core.stdlib.simple_queue import SimpleQueue

__all__ = ["LifoQueue", "PriorityQueue", "Queue", "SimpleQueue"]


if TYPE_CHECKING:

    class Queue[T](_queues.NativeQueue[T], _standard.Queue[T]): ...

else:

    class Queue(_queues.NativeQueue, _standard.Queue):
        """A FIFO queue of at most `maxsize` items. It is unbounded if `maxsize` is 0."""

        __module__ = "ccrcore.queue"

        def __init__(self, maxsize=0):
            # After `install()`, an earlier subclass of the standard class may call this by name.
            base = _queues.NativeQueue if isinstance(self, _queues.NativeQueue) else _standard.Queue
            base.__init__(self, maxsize)


_queues.complete_class(Queue)


class LifoQueue[T](Queue[T], _standard.LifoQueue[T]):
    """A queue whose `get` returns the newest item."""


class PriorityQueue[T](Queue[T], _standard.PriorityQueue[T]):  # type: ignore[type-var]
    """A queue whose `get` returns the smallest item."""


LifoQueue.__module__ = PriorityQueue.__module__ = "ccrcore.queue"
