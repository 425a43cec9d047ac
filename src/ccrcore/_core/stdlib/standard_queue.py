"""The parts of the standard `queue` module that the drop-in classes use.

`install()` imports the drop-in classes, and so binds these names, before it replaces any of them.
"""

import threading
from collections import deque
from heapq import heappop, heappush
from queue import Empty, Full, LifoQueue, PriorityQueue, Queue, ShutDown, SimpleQueue
from typing import Any

__all__ = ["Empty", "Full", "LifoQueue", "PriorityQueue", "Queue", "ShutDown", "SimpleQueue"]

GET_ERRORS = (Empty, ShutDown)

# Maps each standard class to the push and pop functions for its list. Queue has no list.
_LIST_OPERATIONS: dict[type, tuple[object, object]] = {
    LifoQueue: (list.append, list.pop),
    PriorityQueue: (heappush, heappop),
    Queue: (None, None),
}


def get_list_operations(cls: type) -> tuple[type, object, object]:
    for base in cls.__mro__:
        if base in _LIST_OPERATIONS:
            return base, *_LIST_OPERATIONS[base]
    raise TypeError(f"{cls.__name__} does not derive from queue.Queue")


def has_only_standard_bases_after(cls: type, native_base: type) -> bool:
    """The native methods would bypass any other class between `native_base` and Queue."""
    mro = cls.__mro__
    bases = mro[mro.index(native_base) + 1 : mro.index(Queue)]
    return all(base in _LIST_OPERATIONS for base in bases)


def create_internals(standard_class: type) -> dict[str, object]:
    """Creates a standard queue's container and locks without calling its patchable `__init__`."""
    mutex = threading.Lock()
    condition_names = ("not_empty", "not_full", "all_tasks_done")
    return {
        "queue": deque() if standard_class is Queue else [],
        "mutex": mutex,
        **{name: threading.Condition(mutex) for name in condition_names},
    }


def join_signature(self, timeout=None):  # type: ignore[no-untyped-def]
    """The parameters that `inspect.signature` reports for the native `join`."""


def get_many_signature(self, limit, timeout=None):  # type: ignore[no-untyped-def]
    """The parameters that `inspect.signature` reports for the native `get_many`."""


def join_with_timeout(queue: Queue[Any], timeout: float) -> None:
    with queue.all_tasks_done:
        if not queue.all_tasks_done.wait_for(lambda: not queue.unfinished_tasks, timeout):
            raise create_join_timeout_error()


def create_join_timeout_error() -> TimeoutError:
    return TimeoutError("timed out waiting for the queue's unfinished tasks")
