"""Starting the package's threads with an empty context and with the process's nice value.

A thread inherits its creator's nice value, and only a privileged process can lower one. So while a
dispatcher with a `priority` is open, its `Launcher` starts threads on behalf of other threads.
"""

import os
import threading
from _collections_abc import Callable
from _queue import SimpleQueue
from contextvars import Context

from .signal_safety import call_uninterrupted

_launchers: dict[Launcher, None] = {}


def get_cpu_count() -> int:
    """Return the number of CPUs that this process may use, or the value of `-X cpu_count`."""
    return (os.process_cpu_count() if hasattr(os, "sched_getaffinity") else os.cpu_count()) or 1


def create_thread(
    target: Callable[[], object], name: str, *, daemon: bool = True
) -> threading.Thread:
    thread = threading.Thread(target=target, name=name, daemon=daemon, context=Context())
    # The weak set `_dangling` runs Python code when a thread is freed, where a signal handler's
    # exception would be lost. `threading` finds running threads without it.
    threading._dangling.discard(thread)  # type: ignore[attr-defined]
    return thread


def start_thread(thread: threading.Thread) -> threading.Thread:
    """A signal inside `Thread.start` could leave a lock held that the new thread needs."""
    call_uninterrupted(_start_with_process_nice_value, thread)
    return thread


def _start_with_process_nice_value(thread: threading.Thread) -> None:
    for launcher in _launchers.copy():
        if _get_nice_value() != launcher.nice_value and launcher.try_start(thread):
            return
    thread.start()


def _get_nice_value() -> int:
    return os.getpriority(os.PRIO_PROCESS, threading.get_native_id())


class Launcher:
    """A thread that keeps the process's nice value, and starts threads on request."""

    def __init__(self, name: str) -> None:
        self.nice_value = os.getpriority(os.PRIO_PROCESS, os.getpid())
        self._requests: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._is_closed = False
        self._lock = threading.RLock()  # guards `_is_closed`: no request follows the final None
        self._thread = start_thread(create_thread(self._serve_requests, name))
        _launchers[self] = None

    def try_start(self, thread: threading.Thread) -> bool:
        """Return False if the launcher is closed."""
        outcome: SimpleQueue[Exception | None] = SimpleQueue()

        def start() -> None:
            try:
                thread.start()
            except Exception as error:
                outcome.put(error)
            else:
                outcome.put(None)

        with self._lock:
            if self._is_closed:
                return False
            self._requests.put(start)
        if (error := outcome.get()) is not None:
            try:
                raise error
            finally:
                del error  # its traceback refers to this frame
        return True

    def close(self) -> None:
        call_uninterrupted(self._stop_accepting)
        self._thread.join()

    def _stop_accepting(self) -> None:
        with self._lock:
            self._is_closed = True
            self._requests.put(None)
        _launchers.pop(self, None)

    def _serve_requests(self) -> None:
        while (request := self._requests.get()) is not None:
            request()
            del request  # it references the thread, and so the thread's target


os.register_at_fork(after_in_child=_launchers.clear)
