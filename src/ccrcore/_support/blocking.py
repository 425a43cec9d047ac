"""Blocking calls that signal handlers can interrupt."""

import threading
from _collections_abc import Callable

from .._core.base.clock import SIGNAL_CHECK_INTERVAL


def block_until(is_done: Callable[[], bool], wait: Callable[[float | None], object]) -> None:
    """Calls `wait(timeout)` until `is_done()` is true.

    The main thread waits in intervals, so that its signal handlers run: a signal does not wake it
    if another thread receives the signal, or if the signal arrives just before the wait begins.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    timeout = SIGNAL_CHECK_INTERVAL if is_main_thread else None
    while not is_done():
        wait(timeout)


def join_thread(thread: threading.Thread) -> None:
    block_until(lambda: not thread.is_alive(), thread.join)
