"""A drop-in replacement for the standard `queue` module, implemented on ports.

These queues can also be branches of a choice or a join. See docs/drop-in-queue.md.
"""

from queue import Empty, Full, ShutDown
from typing import TYPE_CHECKING

from ._core.common.extension import IS_MAIN_INTERPRETER
from ._support.imports import resolve_lazy_imports

if TYPE_CHECKING or IS_MAIN_INTERPRETER:
    from ._queue import LifoQueue, PriorityQueue, Queue, SimpleQueue
else:
    from queue import LifoQueue, PriorityQueue, Queue, SimpleQueue

__all__ = ["Empty", "Full", "LifoQueue", "PriorityQueue", "Queue", "ShutDown", "SimpleQueue"]

resolve_lazy_imports(__name__)
