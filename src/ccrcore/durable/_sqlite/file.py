"""An open file: its connections, and the lock that processes take to write to it.

SQLite before 3.51.3 (but for 3.50.7 and 3.44.6) can lose a commit if one connection resets the
write-ahead log while another starts a checkpoint. Its own locks allow that overlap, so every
transaction, with the checkpoint that its COMMIT may run, also holds a lock on a file beside the
database.

The connections have no busy timeout, since SQLite's wait cannot be interrupted or given a deadline.
"""

import contextlib
import fcntl
import os
import sqlite3
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ..._core.common.signals import is_from_signal_handler
from .._errors import FormatError, StorageError
from . import schema
from .user_code import QueueConnection

LOCK_TIMEOUT = 60.0  # for calls that have no timeout of their own
_MIN_RETRY_INTERVAL, _MAX_RETRY_INTERVAL = 5e-5, 2e-3

# The authorizer sees a statement only when it is compiled, so the comment keeps user code from
# finding these in the statement cache.
_BEGIN = "BEGIN IMMEDIATE -- ccrcore"
COMMIT = "COMMIT -- ccrcore"
_ROLLBACK = "ROLLBACK -- ccrcore"
_SET_SYNC = {
    True: "PRAGMA synchronous = FULL -- ccrcore",
    False: "PRAGMA synchronous = NORMAL -- ccrcore",
}


class LockTimeout(StorageError):
    """The deadline passed before the file was free. Nothing was done."""

    def __init__(self, path: str) -> None:
        super().__init__(
            f"timed out waiting for {path}: another process or connection is in a transaction "
            "(to send inside your own transaction, pass connection=)"
        )


def compute_lock_deadline() -> float:
    return time.monotonic() + LOCK_TIMEOUT


def retry_while_locked[T](attempt: Callable[[], T], path: str, deadline: float) -> T:
    """Makes at least one attempt. It polls, since a blocking lock has no timeout."""
    interval = _MIN_RETRY_INTERVAL
    while True:
        try:
            return attempt()
        except (BlockingIOError, sqlite3.OperationalError) as error:
            if not _is_busy(error) or is_from_signal_handler(error):
                raise
        if time.monotonic() >= deadline:
            raise LockTimeout(path)
        time.sleep(interval)
        interval = min(2 * interval, _MAX_RETRY_INTERVAL)


def _is_busy(error: Exception) -> bool:
    error_code = getattr(error, "sqlite_errorcode", 0)  # absent if sqlite3 itself raised it
    return isinstance(error, BlockingIOError) or error_code & 0xFF == sqlite3.SQLITE_BUSY


def open_companion_file(path: str, suffix: str) -> int:
    """Gives it the database's permissions and owner, as SQLite does for its own files."""
    status = os.stat(path)
    fd = os.open(f"{path}{suffix}", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, status.st_mode & 0o777)
    with contextlib.suppress(OSError):  # only the owner may change the mode, and root the owner
        os.fchmod(fd, status.st_mode & 0o777)
        os.fchown(fd, status.st_uid if os.geteuid() == 0 else -1, status.st_gid)
    return fd


def open_connection[C: sqlite3.Connection](path: str, factory: type[C], *, create: bool) -> C:
    if os.path.exists(path):
        if not os.path.isfile(path):
            raise StorageError(f"{path} is not a file")
        if os.path.getsize(path) == 1:  # SQLite would overwrite any one-byte file
            raise FormatError(f"{path} is not a SQLite database")
    uri = f"{Path(path).as_uri()}?mode={'rwc' if create else 'rw'}"
    # If SQLite rolls back under a hook that goes on writing, the default `isolation_level` issues
    # a BEGIN, which the authorizer denies. With None, the write would commit by itself.
    return factory(uri, uri=True, timeout=0, check_same_thread=False)


def translate_error(error: sqlite3.Error | OSError, path: str) -> StorageError:
    translated = StorageError(f"{path}: {error}")
    if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
        translated = FormatError(f"{path} is not a SQLite database")
    translated.__cause__ = error
    return translated


class QueueFile:
    """The write connection. A process has one for a path, as a record lock is the process's."""

    def __init__(self, path: str, deadline: float, *, create: bool) -> None:
        self._path = path
        self._is_syncing: bool | None = None  # the connection's setting, if it is known
        with contextlib.ExitStack() as cleanup:
            self.connection = open_connection(path, QueueConnection, create=create)
            cleanup.callback(sqlite3.Connection.close, self.connection)
            read_format = partial(schema.read_format, self.connection, path)
            version = retry_while_locked(read_format, path, deadline)  # before creating anything
            self._lock_fd = open_companion_file(path, "-lock")
            cleanup.callback(os.close, self._lock_fd)
            retry_while_locked(self._configure, path, deadline)
            if version != schema.FORMAT:
                self.begin(True, deadline)
                schema.upgrade_format(self.connection, path)
                self.connection.execute(COMMIT)
                self.end()
            cleanup.pop_all()

    def _configure(self) -> None:
        execute = self.connection.execute
        execute("PRAGMA foreign_keys = ON")
        execute("PRAGMA fullfsync = ON")  # on macOS, a plain fsync stops at the drive's cache
        if execute("PRAGMA journal_mode = WAL").fetchall() != [("wal",)]:
            raise StorageError(f"{self._path} is on a file system with no write-ahead logging")
        execute(f"PRAGMA journal_size_limit = {16 * 2**20}").fetchall()

    def begin(self, sync: bool, deadline: float) -> None:
        """Starts a write transaction. Call `end` afterwards, even if this raises."""
        retry_while_locked(partial(self._try_begin, sync), self._path, deadline)

    def _try_begin(self, sync: bool) -> None:
        if sync is not self._is_syncing:
            self._is_syncing = None
            self.connection.execute(_SET_SYNC[sync])
            self._is_syncing = sync
        fcntl.lockf(self._lock_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        try:
            self.connection.execute(_BEGIN)
        except sqlite3.Error:
            self.end()
            raise

    def end(self) -> None:
        """Rolls back what was not committed, and unlocks. Idempotent."""
        try:
            if self.connection.in_transaction:
                self.connection.execute(_ROLLBACK)
        finally:
            fcntl.lockf(self._lock_fd, fcntl.LOCK_UN)

    def close(self) -> None:
        """Needs no lock: SQLite checkpoints here only after excluding other connections."""
        sqlite3.Connection.close(self.connection)
        os.close(self._lock_fd)
