"""The SQL that moves one queue's messages through their states, inside a write transaction."""

import math
import time
from collections.abc import Sequence
from itertools import takewhile
from sqlite3 import Connection, Cursor
from typing import Any, NamedTuple

from .._backend import EXPIRED, LEASE_EXPIRED, Counts, Failure, Outgoing, Settings
from .._errors import PoisonMessage
from .deduplication import DeduplicationIds
from .heartbeats import read_expiry
from .schema import DEAD, DELAYED, ISOLATED, LEASED, POISON, READY

_FINAL_STATES = {"move": POISON, "reject": DEAD, "fault": READY}
_SWEEP_INTERVAL = 0.002  # while there are ready messages; an empty queue is swept at each claim
_CO_LEASED = "it was leased beside a message whose lease ran out"  # a reason stored by format 1

# Statistics from an ANALYZE of a short queue would otherwise make SQLite scan the table.
BY_STATE = "ccr_messages INDEXED BY ccr_messages_by_state"
_INSERT = """INSERT INTO ccr_messages (queue, state, due, expires, id, body, priority, id_scope)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?)"""
_SELECT_READY = f"""
    SELECT seq, id, CAST(body AS BLOB), attempts, due, reason FROM {BY_STATE}
    WHERE queue = ? AND state = {READY} AND due >= ? AND (expires IS NULL OR expires > ?)
    ORDER BY due, priority, seq LIMIT ?"""
_LEASE = f"""UPDATE ccr_messages
    SET state = {LEASED}, due = ?, lease = ?, consumer = ?, attempts = attempts + 1 WHERE seq = ?"""
_IS_HELD = f"seq = ? AND lease = ? AND state = {LEASED}"
_REMOVE = f"DELETE FROM ccr_messages WHERE {_IS_HELD}"
_READY_DUE = f"CASE reason WHEN '{LEASE_EXPIRED}' THEN {ISOLATED} ELSE 0 END"
_SET_RELEASED = f"SET state = {READY}, due = {_READY_DUE}, attempts = attempts - 1, consumer = NULL"
IS_EXPIRED = f"queue = ?1 AND expires IS NOT NULL AND state < {LEASED} AND expires <= ?2"
EXPIRED_ROWS = f"ccr_messages INDEXED BY ccr_messages_by_expiry WHERE {IS_EXPIRED}"
_SELECT_OVERDUE = f"""
    SELECT 1 FROM {BY_STATE} WHERE queue = ?1 AND state IN ({DELAYED}, {LEASED}) AND due <= ?2
    UNION ALL SELECT 1 FROM {EXPIRED_ROWS} LIMIT 1"""
_SELECT_NEXT_DUE = f"""SELECT
    EXISTS (SELECT 1 FROM {BY_STATE} WHERE queue = ?1 AND state = {READY} AND due >= ?2),
    (SELECT min(due) FROM {BY_STATE} WHERE queue = ?1 AND state = {DELAYED}),
    (SELECT min(due) FROM {BY_STATE} WHERE queue = ?1 AND state = {LEASED})"""
# A consumer numbers its claims upward from its id. A format 1 process numbers them from a random
# start, and leaves `consumer` unchanged, even if it still runs after the migration.
_CONSUMER = f"iif(lease - consumer BETWEEN 0 AND {2**44}, consumer, -1 - (lease >> 32))"
_LEASED_ROWS = f"queue = ? AND state = {LEASED}"
_RELEASE_LEASED = f"UPDATE {BY_STATE} {_SET_RELEASED} WHERE {_LEASED_ROWS}"

# A message's seq, and the number of the claim that holds it.
type Receipt = tuple[int, int]


class Claim(NamedTuple):
    number: int
    consumer_id: int
    limit: int
    takes_isolated: bool


class _ConsumerLeases(NamedTuple):
    consumer_id: int
    message_count: int
    expiry: float


class Rows:
    """With `is_exclusive`, no message is claimed while another is leased."""

    def __init__(self, path: str, queue: str, settings: Settings, is_exclusive: bool) -> None:
        self.ids = DeduplicationIds(queue, settings.dedup_window)
        self._path = path
        self._queue = queue
        self._lease = settings.lease
        self._retry = settings.retry
        self._max_attempts = settings.retry.attempts
        self._is_exclusive = is_exclusive
        self._sweep_time = 0.0

    def insert(self, db: Connection | Cursor, messages: Sequence[Outgoing]) -> None:
        now = time.time()
        rows = []
        for id, body, delay, ttl, deduplicate, priority, scope in messages:
            text = str(id)  # the application may have registered adapters for subclasses
            if deduplicate:
                id.is_duplicate = not self.ids.record(db, text, scope, now)
                if id.is_duplicate:
                    continue
            state, due = (DELAYED, now + delay) if delay else (READY, 0)
            expires = None if ttl is None else now + ttl
            rows.append((self._queue, state, due, expires, text, body, priority, scope))
        db.executemany(_INSERT, rows)

    def read_next_due(self, db: Connection, takes_isolated: bool) -> float:
        """The Unix time from which a claim may find something to do. It writes nothing."""
        values = (self._queue, ISOLATED if takes_isolated else 0)
        [(has_ready, delay_end, lease_end)] = db.execute(_SELECT_NEXT_DUE, values).fetchall()
        if has_ready and not (self._is_exclusive and lease_end is not None):
            return 0.0
        return min(delay_end or math.inf, lease_end or math.inf)

    def claim(self, db: Connection, claim: Claim) -> list[Any] | PoisonMessage:
        """Leases the first ready messages, and returns their rows of `_SELECT_READY`."""
        now = time.time()
        is_swept = self._is_exclusive or not 0 <= now - self._sweep_time < _SWEEP_INTERVAL
        if is_swept:
            self._sweep(db, now)
        if self._is_exclusive and self.read_next_due(db, claim.takes_isolated):
            return []
        values = (self._queue, ISOLATED if claim.takes_isolated else 0, now, claim.limit)
        while True:
            if claim.limit == 1:
                rows = db.execute(_SELECT_READY, values).fetchall()
            else:
                rows = _select_batch(db, values)
            if not rows:
                if is_swept or not self._sweep(db, now):
                    return []
                is_swept = True
                continue
            seq, id, _, attempts, _, reason = rows[0]
            if attempts < self._max_attempts:
                break
            if self._retry.on_poison == "fault":
                return PoisonMessage(self._queue, id, reason)
            self._apply_policy(db, seq, attempts, None, now)  # another policy allowed more attempts
        lease = (now + self._lease, claim.number, claim.consumer_id)
        db.executemany(_LEASE, [(*lease, row[0]) for row in rows])
        return rows

    def remove(self, db: Connection, receipts: Sequence[Receipt]) -> bool:
        """False if any of the leases has been taken over."""
        return db.executemany(_REMOVE, receipts).rowcount == len(receipts)

    def abort(self, db: Connection, receipts: Sequence[Receipt], failure: Failure) -> None:
        query = f"SELECT attempts FROM ccr_messages WHERE {_IS_HELD}"
        for receipt in receipts:
            for (attempts,) in db.execute(query, receipt).fetchall():
                self._apply_policy(db, receipt[0], attempts, failure, time.time())

    def release(self, db: Connection, receipts: Sequence[Receipt]) -> None:
        db.executemany(f"UPDATE ccr_messages {_SET_RELEASED} WHERE {_IS_HELD}", receipts)

    def release_claim(self, db: Connection, number: int) -> None:
        db.execute(f"{_RELEASE_LEASED} AND lease = ?", (self._queue, number))

    def release_consumer(self, db: Connection, consumer_id: int) -> None:
        db.execute(f"{_RELEASE_LEASED} AND {_CONSUMER} = ?", (self._queue, consumer_id))

    def quarantine(self, db: Connection, receipts: Sequence[Receipt], failure: Failure) -> None:
        db.executemany(
            f"""UPDATE ccr_messages SET state = {POISON}, due = 0, consumer = NULL,
            reason = ?, traceback = ?, failed_at = ? WHERE {_IS_HELD}""",
            [(failure.reason, failure.traceback, time.time(), *receipt) for receipt in receipts],
        )

    def set_aside(self, db: Connection, id: str) -> bool:
        statement = f"""UPDATE ccr_messages SET state = {POISON}, due = 0,
            reason = coalesce(reason, 'set aside'), failed_at = coalesce(failed_at, ?)
            WHERE seq = (
                SELECT seq FROM {BY_STATE} WHERE queue = ? AND state = {READY} AND id = ?
                ORDER BY due, priority, seq LIMIT 1)"""
        return bool(db.execute(statement, (time.time(), self._queue, id)).rowcount)

    def read_counts(self, db: Connection) -> Counts:
        """An expired lease counts as ready: only a receiver knows the policy to apply to it."""
        now = time.time()
        counts = [0] * len(Counts._fields)
        current_state = f"CASE WHEN state = {DELAYED} AND due <= ?2 THEN {READY} ELSE state END"
        query = (
            f"SELECT state, count(*), sum(due <= ?2) FROM {BY_STATE} WHERE queue = ?1 GROUP BY 1"
        )
        for state, total, overdue in db.execute(query, (self._queue, now)).fetchall():
            ready_count = overdue if state == DELAYED else 0
            counts[READY] += ready_count
            counts[state] += total - ready_count
        query = f"SELECT {current_state}, count(*) FROM {EXPIRED_ROWS} GROUP BY 1"
        for state, total in db.execute(query, (self._queue, now)).fetchall():
            counts[state] -= total
            counts[DEAD] += total
        for leases in self._read_overdue_leases(db, now):
            if leases.expiry <= now:
                counts[LEASED] -= leases.message_count
                counts[READY] += leases.message_count
        return Counts(*counts)

    def expire(self, db: Connection, now: float) -> None:
        db.execute(
            f"""UPDATE ccr_messages INDEXED BY ccr_messages_by_expiry SET state = {DEAD}, due = 0,
            reason = ?3, failed_at = expires WHERE {IS_EXPIRED}""",
            (self._queue, now, EXPIRED),
        )

    def _sweep(self, db: Connection, now: float) -> bool:
        """Acts on the leases, delays and lifetimes that have ended. False if there are none."""
        self._sweep_time = now
        if not db.execute(_SELECT_OVERDUE, (self._queue, now)).fetchall():
            return False
        for leases in self._read_overdue_leases(db, now):
            if leases.expiry <= now:
                self._recover_leases(db, leases, now)
            else:
                db.execute(
                    f"UPDATE {BY_STATE} SET due = ? WHERE {_LEASED_ROWS} AND {_CONSUMER} = ?",
                    (leases.expiry, self._queue, leases.consumer_id),
                )
        db.execute(
            f"""UPDATE {BY_STATE} SET state = {READY}, due = {_READY_DUE}
            WHERE queue = ? AND state = {DELAYED} AND due <= ?""",
            (self._queue, now),
        )
        self.expire(db, now)
        return True

    def _read_overdue_leases(self, db: Connection, now: float) -> list[_ConsumerLeases]:
        """A consumer's leases expire together, a lease after its last claim or heartbeat."""
        any_overdue = f"SELECT 1 FROM {BY_STATE} WHERE {_LEASED_ROWS} AND due <= ? LIMIT 1"
        if not db.execute(any_overdue, (self._queue, now)).fetchall():
            return []
        query = f"""SELECT {_CONSUMER}, count(*), max(due) FROM {BY_STATE} WHERE {_LEASED_ROWS}
            GROUP BY 1 HAVING min(due) <= ?"""
        return [
            _ConsumerLeases(consumer_id, count, max(due, read_expiry(self._path, consumer_id)))
            for consumer_id, count, due in db.execute(query, (self._queue, now)).fetchall()
        ]

    def _recover_leases(self, db: Connection, leases: _ConsumerLeases, now: float) -> None:
        query = f"SELECT seq, attempts, reason FROM {BY_STATE} WHERE {_LEASED_ROWS}"
        values = (self._queue, leases.consumer_id)
        for seq, attempts, reason in db.execute(f"{query} AND {_CONSUMER} = ?", values).fetchall():
            is_co_leased = leases.message_count > 1 or reason == _CO_LEASED
            if is_co_leased and reason != LEASE_EXPIRED and self._retry.ends_cycle(attempts):
                # Another message may have caused the crash, so it repeats the attempt alone.
                db.execute(
                    f"""UPDATE ccr_messages SET state = {READY}, due = {ISOLATED}, reason = ?,
                    attempts = attempts - 1, consumer = NULL WHERE seq = ?""",
                    (LEASE_EXPIRED, seq),
                )
            else:
                self._apply_policy(db, seq, attempts, Failure(LEASE_EXPIRED), now)

    def _apply_policy(
        self, db: Connection, seq: int, attempts: int, failure: Failure | None, now: float
    ) -> None:
        """Without `failure`, the row keeps the details of its last one."""
        is_crash = failure is not None and failure.reason == LEASE_EXPIRED
        delay = self._retry.compute_delay(attempts, is_crash=is_crash)
        due: float = 0
        if delay is not None and not (failure and failure.is_permanent):
            state, due = (DELAYED, now + delay) if delay else (READY, ISOLATED if is_crash else 0)
        elif self._retry.on_poison == "drop":
            db.execute("DELETE FROM ccr_messages WHERE seq = ?", (seq,))
            return
        elif (state := _FINAL_STATES[self._retry.on_poison]) == READY:
            attempts = max(attempts, self._max_attempts)  # which makes `claim` refuse it
        db.execute(
            """UPDATE ccr_messages SET state = ?, due = ?, attempts = ?, consumer = NULL
            WHERE seq = ?""",
            (state, due, attempts, seq),
        )
        if failure:
            db.execute(
                "UPDATE ccr_messages SET reason = ?, traceback = ?, failed_at = ? WHERE seq = ?",
                (failure.reason, failure.traceback, now, seq),
            )


def _select_batch(db: Connection, values: Sequence[object]) -> list[Any]:
    """Reads only as far as the batch goes: a message that has failed is delivered alone."""
    cursor = db.cursor()
    try:
        rows = cursor.execute(_SELECT_READY, values).fetchmany(1)
        if rows and _is_untried(rows[0]):
            rows += takewhile(_is_untried, cursor)
    finally:
        cursor.close()  # an unfinished statement would pin a snapshot of the file
    return rows


def _is_untried(row: Any) -> bool:
    _, _, _, attempts, due, _ = row
    return not attempts and due != ISOLATED
