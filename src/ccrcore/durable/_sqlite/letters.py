"""The SQL for one queue's poison messages and dead letters."""

import time
from collections.abc import Sequence
from sqlite3 import Connection

from .._backend import EXPIRED, Shelf, StoredLetter
from .rows import BY_STATE, EXPIRED_ROWS, Rows
from .schema import DEAD, LEASED, POISON, READY

_SHELF_STATES = {"poison": POISON, "dead": DEAD}


class Letters:
    def __init__(self, queue: str, shelf: Shelf, rows: Rows) -> None:
        if shelf not in _SHELF_STATES:
            raise ValueError(f"only a queue on a broker has the shelf {shelf!r}")
        self._queue = queue
        self._state = _SHELF_STATES[shelf]
        self._rows = rows

    def read(self, db: Connection, limit: int | None) -> list[StoredLetter]:
        """Writes nothing, so the dead letters include expired messages that no sweep has moved."""
        select_seqs = f"""SELECT seq FROM {BY_STATE} WHERE queue = ?1 AND state = ?3
            UNION ALL SELECT seq FROM {EXPIRED_ROWS} AND ?3 = {DEAD} ORDER BY seq LIMIT ?4"""
        # Not a join, which stale statistics would turn into a scan of the table.
        select_letter = f"""
            SELECT id, CAST(body AS BLOB), attempts, iif(state < {LEASED}, ?, reason),
                coalesce(traceback, ''), iif(state < {LEASED}, expires, failed_at)
            FROM ccr_messages WHERE seq = ?"""
        values = (self._queue, time.time(), self._state, limit or -1)
        return [
            StoredLetter(*db.execute(select_letter, (EXPIRED, seq)).fetchone())
            for (seq,) in db.execute(select_seqs, values).fetchall()
        ]

    def requeue(self, db: Connection, ids: Sequence[str] | None) -> list[str]:
        rows = self._select(db, ids)
        db.executemany(
            f"""UPDATE ccr_messages SET state = {READY}, attempts = 0, expires = NULL,
            reason = NULL, traceback = NULL, failed_at = NULL WHERE seq = ?""",
            [(seq,) for seq, _, _ in rows],
        )
        return [id for _, id, _ in rows]

    def purge(self, db: Connection, ids: Sequence[str] | None) -> list[str]:
        rows = self._select(db, ids)
        db.executemany("DELETE FROM ccr_messages WHERE seq = ?", [(seq,) for seq, _, _ in rows])
        self._rows.ids.delete_ids(db, [(id, scope) for _, id, scope in rows])
        return [id for _, id, _ in rows]

    def _select(self, db: Connection, ids: Sequence[str] | None) -> list[tuple[int, str, str]]:
        self._rows.expire(db, time.time())
        selected_ids = set(ids or ())
        query = f"SELECT seq, id, id_scope FROM {BY_STATE} WHERE queue = ? AND state = ?"
        rows = db.execute(query, (self._queue, self._state)).fetchall()
        return [row for row in rows if ids is None or row[1] in selected_ids]
