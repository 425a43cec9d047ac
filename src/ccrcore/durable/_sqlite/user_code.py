"""Passing the queue's connection to user code, and using the application's connection."""

import os
import sqlite3
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from ..._core.durable.authorizer import Authorizer

# Setting one of these would outlast the hook, or have no effect inside a transaction.
_CONNECTION_PRAGMAS = frozenset({
    "busy_timeout", "count_changes", "foreign_keys", "fullfsync", "journal_mode", "locking_mode",
    "query_only", "synchronous", "wal_autocheckpoint", "writable_schema",
})  # fmt: skip
_TRANSACTION_ACTIONS = frozenset({sqlite3.SQLITE_TRANSACTION, sqlite3.SQLITE_ATTACH})


class QueueConnection(sqlite3.Connection):
    """The connection that hooks get. It is always inside a write transaction when they do."""

    __slots__ = ("__dict__", "_authorizer")

    _authorizer: Authorizer

    def close(self) -> NoReturn:
        raise sqlite3.ProgrammingError("this connection belongs to the queue")

    def backup(self, *_: object, **__: object) -> NoReturn:
        raise sqlite3.ProgrammingError(
            "backup() would wait for ever for this transaction; call it on your own connection"
        )

    def call_user[T](self, fn: Callable[[sqlite3.Connection], T]) -> T:
        """Keeps `fn` from ending the transaction or changing how the connection behaves."""
        if not hasattr(self, "_authorizer"):  # set on demand: it slows down compiling
            authorizer = Authorizer(_TRANSACTION_ACTIONS, _CONNECTION_PRAGMAS)
            self.set_authorizer(authorizer)
            self._authorizer = authorizer
        # A cursor left open would pin an old snapshot of the file.
        cursors: weakref.WeakSet[sqlite3.Cursor] = weakref.WeakSet()

        def create_cursor(factory: type[sqlite3.Cursor] = sqlite3.Cursor) -> sqlite3.Cursor:
            cursors.add(cursor := sqlite3.Connection.cursor(self, factory))
            return cursor

        def execute(*args: Any) -> sqlite3.Cursor:
            return create_cursor().execute(*args)

        try:
            self._authorizer.is_enforcing = True
            vars(self).update(cursor=create_cursor, execute=execute)
            result = fn(self)
        except sqlite3.DatabaseError as error:
            if self.in_transaction or getattr(error, "sqlite_errorcode", 0) != sqlite3.SQLITE_AUTH:
                raise
            raise RuntimeError(f"{fn!r} wrote after its transaction was rolled back") from error
        finally:
            self._authorizer.is_enforcing = False
            self.row_factory, self.text_factory, self.__dict__ = None, str, {}
            for cursor in list(cursors):
                cursor.close()
        if not self.in_transaction:
            raise RuntimeError(f"{fn!r} rolled back the queue's transaction")
        return result


def run_in_transaction(
    connection: sqlite3.Connection, path: str, work: Callable[[sqlite3.Cursor], None]
) -> None:
    """Runs `work` in the application's transaction. What it writes is all or nothing.

    This is no context manager, because a signal could leave that suspended until it is collected,
    and its rollback would then undo the application's later writes.
    """
    cursor = connection.cursor(sqlite3.Cursor)
    try:
        cursor.row_factory = None
        # Not a SELECT, whose snapshot would make the first write fail if another came in between.
        file = os.fsdecode(cursor.execute("PRAGMA database_list").fetchall()[0][2])
        if file != path and not (os.path.exists(file) and os.path.samefile(file, path)):
            raise ValueError(f"connection is to {file or 'memory'}, but the queue is in {path}")
        if not connection.in_transaction:
            is_legacy = connection.autocommit == sqlite3.LEGACY_TRANSACTION_CONTROL
            if not is_legacy or connection.isolation_level is None:
                raise ValueError("connection is in autocommit mode: execute BEGIN before the send")
            cursor.execute("BEGIN IMMEDIATE")  # as its first INSERT would begin one
        cursor.execute("SAVEPOINT ccr_send")
        try:
            work(cursor)
        except BaseException:
            if connection.in_transaction:
                cursor.execute("ROLLBACK TO ccr_send")
            raise
        finally:
            if connection.in_transaction:
                cursor.execute("RELEASE ccr_send")
    finally:
        cursor.close()
