"""Transactional queues that outlive crashes. Needs the `durable` extra."""

from .._support.imports import resolve_lazy_imports
from ._backend import Counts, MessageId
from ._errors import (
    DurableError,
    FormatError,
    LeaseLost,
    PoisonMessage,
    QueueNotFound,
    StorageError,
    Unsendable,
)
from ._feed import Feed
from ._message import Message, Transaction
from ._policy import RetryPolicy
from ._queue import DurableQueue, Letter

__all__ = [
    "Counts",
    "DurableError",
    "DurableQueue",
    "Feed",
    "FormatError",
    "LeaseLost",
    "Letter",
    "Message",
    "MessageId",
    "PoisonMessage",
    "QueueNotFound",
    "RetryPolicy",
    "StorageError",
    "Transaction",
    "Unsendable",
]


resolve_lazy_imports(__name__)
