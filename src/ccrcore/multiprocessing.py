"""Drop-in replacements for `multiprocessing.Queue` and `JoinableQueue`, in shared memory.

A queue can also be awaited, or be a branch of a choice. See docs/processes.md.
"""

import sys
from typing import TYPE_CHECKING

from ._core.common.extension import IS_MAIN_INTERPRETER
from ._support.imports import resolve_lazy_imports

if TYPE_CHECKING or (IS_MAIN_INTERPRETER and sys.platform == "linux"):
    from ._process_queue import JoinableQueue, Queue
else:
    from multiprocessing import JoinableQueue, Queue

__all__ = ["JoinableQueue", "Queue"]

resolve_lazy_imports(__name__)
