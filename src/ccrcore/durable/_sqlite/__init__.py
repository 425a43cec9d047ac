"""The embedded back end: queues in a SQLite file."""

from ..._support.imports import resolve_lazy_imports
from .backend import SqliteBackend, connect
from .deduplication import DeduplicationIds
from .file import LockTimeout

__all__ = ["DeduplicationIds", "LockTimeout", "SqliteBackend", "connect"]


resolve_lazy_imports(__name__)
