"""Tells idle receivers when another connection may have committed."""

import ctypes
import os
import select
import time
from collections.abc import Callable

from ..._core.base.threads import create_thread, start_thread

_MIN_INTERVAL = 0.005
_MAX_INTERVAL = 1.0
_UNWATCHED_INTERVAL = 0.01  # when the user's inotify limit is reached
_IN_MODIFY = 2

_libc = ctypes.CDLL(None)


class ChangeWatcher:
    """Calls `notify` when the write-ahead log is written, and then at growing intervals.

    The repeats are needed because a commit becomes visible only after its write and its sync.
    """

    def __init__(self, path: str, notify: Callable[[], None]) -> None:
        self._log_path = os.fsencode(f"{path}-wal")
        self._notify = notify
        self._stop_fd = os.eventfd(0)
        self._inotify_fd: int = _libc.inotify_init1(os.O_CLOEXEC)
        self._thread = start_thread(create_thread(self._watch, "ccr-file-watcher"))

    def close(self) -> None:
        os.eventfd_write(self._stop_fd, 1)
        self._thread.join()
        os.close(self._stop_fd)
        if self._inotify_fd >= 0:
            os.close(self._inotify_fd)

    def _watch(self) -> None:
        poller = select.poll()
        for fd in {self._stop_fd, self._inotify_fd} - {-1}:
            poller.register(fd, select.POLLIN)
        last_write_time = time.monotonic()
        while True:
            interval = _UNWATCHED_INTERVAL - _MIN_INTERVAL
            # Added each time, because the log is a new file after its last connection has closed.
            if _libc.inotify_add_watch(self._inotify_fd, self._log_path, _IN_MODIFY) >= 0:
                age = time.monotonic() - last_write_time
                interval = min(max(age / 2 - _MIN_INTERVAL, 0), _MAX_INTERVAL)
            readable = dict(poller.poll(interval * 1000))
            if self._stop_fd in readable:
                return
            if readable:
                os.read(self._inotify_fd, 4096)
                last_write_time = time.monotonic()
            self._notify()
            time.sleep(_MIN_INTERVAL)
