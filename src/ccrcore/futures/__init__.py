"""Faster `concurrent.futures` pools. The constants and exceptions are the standard ones."""

import concurrent.futures
import sys
from concurrent.futures import (
    ALL_COMPLETED,
    FIRST_COMPLETED,
    FIRST_EXCEPTION,
    BrokenExecutor,
    CancelledError,
    Executor,
    InvalidStateError,
    TimeoutError,
)
from typing import TYPE_CHECKING

from .._core.common.extension import IS_MAIN_INTERPRETER
from .._support.imports import resolve_lazy_imports

if TYPE_CHECKING or IS_MAIN_INTERPRETER:
    from . import _exit  # noqa: F401  # first: it imports the standard pool even during exit
    from ._executor import BrokenThreadPool, ThreadPoolExecutor
    from ._executor import InstalledThreadPoolExecutor as InstalledThreadPoolExecutor  # for pickle
    from ._waiting import Future, as_completed, wait
else:
    from concurrent.futures import Future, ThreadPoolExecutor, as_completed, wait
    from concurrent.futures.thread import BrokenThreadPool

__all__ = [
    "ALL_COMPLETED",
    "FIRST_COMPLETED",
    "FIRST_EXCEPTION",
    "BrokenExecutor",
    "BrokenThreadPool",
    "CancelledError",
    "Executor",
    "Future",
    "InvalidStateError",
    "ThreadPoolExecutor",
    "TimeoutError",
    "as_completed",
    "wait",
]


if TYPE_CHECKING:
    from concurrent.futures import InterpreterPoolExecutor as InterpreterPoolExecutor

    from ._process_executor import InstalledProcessPoolExecutor as InstalledProcessPoolExecutor
    from ._process_executor import ProcessPoolExecutor as ProcessPoolExecutor
else:

    def __getattr__(name: str) -> object:
        """Loads the process pool on first use, as it imports `multiprocessing`. Re-exports the
        other standard names, so only the import has to change."""
        if name in ("ProcessPoolExecutor", "InstalledProcessPoolExecutor"):
            if not IS_MAIN_INTERPRETER or sys.platform != "linux":
                return concurrent.futures.ProcessPoolExecutor
            return getattr(__import__(f"{__name__}._process_executor", fromlist=[name]), name)
        if name in concurrent.futures.__all__:
            return getattr(concurrent.futures, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


resolve_lazy_imports(__name__)
