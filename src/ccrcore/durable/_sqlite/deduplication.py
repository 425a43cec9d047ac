"""The ids that one queue has seen within its deduplication window."""

from collections.abc import Iterable
from sqlite3 import Connection, Cursor

# Format 1 recorded no scope, so an id that it stored matches a repeat in any scope.
_MATCH = "queue = ?1 AND id IN (?2, ?3) AND (id = ?2 OR matches_any_scope)"


class DeduplicationIds:
    def __init__(self, queue: str, window: float) -> None:
        self._queue = queue
        self._window = window

    def record(self, db: Connection | Cursor, id: str, scope: str, now: float) -> bool:
        """Records an id for the length of the window. False if it is recorded already."""
        key = _build_key(id, scope)
        # A write makes the commit sync, in case the first sender died before its own sync.
        count_repeat = f"UPDATE ccr_ids SET repeats = repeats + 1 WHERE {_MATCH} AND until > ?4"
        if db.execute(count_repeat, (self._queue, key, id, now)).rowcount:
            return False
        db.execute(
            "REPLACE INTO ccr_ids (queue, id, until, matches_any_scope) VALUES (?, ?, ?, 0)",
            (self._queue, key, now + self._window),
        )
        # Deleting two for each one recorded keeps the table to the window's size.
        db.execute(
            """DELETE FROM ccr_ids WHERE (queue, id) IN
            (SELECT queue, id FROM ccr_ids WHERE until <= ? LIMIT 2)""",
            (now,),
        )
        return True

    def contains(self, db: Connection, id: str, scope: str, now: float) -> bool:
        query = f"SELECT 1 FROM ccr_ids WHERE {_MATCH} AND until > ?4"
        return bool(db.execute(query, (self._queue, _build_key(id, scope), id, now)).fetchall())

    def delete_ids(self, db: Connection, ids_and_scopes: Iterable[tuple[str, str]]) -> None:
        db.executemany(
            f"DELETE FROM ccr_ids WHERE {_MATCH}",
            [(self._queue, _build_key(id, scope), id) for id, scope in ids_and_scopes],
        )


def _build_key(id: str, scope: str) -> str:
    return f"{id}\t{scope}" if scope else id  # a sender's id has no tab
