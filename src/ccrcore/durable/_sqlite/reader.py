"""The read connection, for polls and listings that must not take the file's write lock."""

import sqlite3
import time
from collections.abc import Callable
from functools import partial

from ... import Closed
from ..._core.common.signals import is_from_signal_handler
from ..._support.locks import RLock
from .file import LockTimeout, open_connection, retry_while_locked, translate_error


class Reader:
    def __init__(self, path: str) -> None:
        self._path = path
        self.lock = RLock()  # guards the rest; taken after the writer's `_file_lock`
        self.is_closed = False
        self._connection: sqlite3.Connection | None = None

    def read[T](self, work: Callable[[sqlite3.Connection], T], deadline: float) -> T:
        try:
            return retry_while_locked(partial(self._try_read, work, deadline), self._path, deadline)
        except (sqlite3.Error, OSError) as error:
            if is_from_signal_handler(error):
                raise
            raise translate_error(error, self._path) from error

    def disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _try_read[T](self, work: Callable[[sqlite3.Connection], T], deadline: float) -> T:
        try:
            if not self.lock.acquire(timeout=max(deadline - time.monotonic(), 0)):
                raise LockTimeout(self._path)
            if self.is_closed:
                raise Closed("the queue is closed")
            if self._connection is None:
                self._connection = open_connection(self._path, sqlite3.Connection, create=False)
            with self._connection:
                self._connection.execute("BEGIN")  # one snapshot for all of the queries
                result = work(self._connection)
            self.lock.release()
        except BaseException:
            if self.lock.is_owned():
                try:
                    self.disconnect()  # a signal may have left the transaction open
                finally:
                    self.lock.release()
            raise
        return result
