"""A boss dispatches jobs to workers, each of which has a dedicated thread or process."""

from .._support.imports import resolve_lazy_imports
from ._boss import Boss, Worker
from ._errors import NoWorker, WorkerDied

__all__ = ["Boss", "NoWorker", "Worker", "WorkerDied"]

# For pickles and tracebacks, and so that `typing.get_type_hints` finds the class of `Worker.boss`.
Boss.__module__ = NoWorker.__module__ = Worker.__module__ = WorkerDied.__module__ = __name__


resolve_lazy_imports(__name__)
