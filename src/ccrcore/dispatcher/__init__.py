"""Dispatchers and their queues, and the process's default dispatcher."""

from ._dispatcher import (
    Dispatcher,
    DispatcherQueue,
    OnError,
    WorkQueue,
    after_exit,
    current_dispatcher,
    default_dispatcher,
    list_open_dispatchers,
)
from ._manual import ManualDispatcher

__all__ = [
    "Dispatcher",
    "DispatcherQueue",
    "ManualDispatcher",
    "OnError",
    "WorkQueue",
    "after_exit",
    "current_dispatcher",
    "default_dispatcher",
    "list_open_dispatchers",
]

for _definition in (
    Dispatcher,
    DispatcherQueue,
    ManualDispatcher,
    current_dispatcher,
    default_dispatcher,
):
    _definition.__module__ = __name__
