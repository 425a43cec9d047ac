"""A queue file that commit 3fd26f6 wrote. It stands for users' files, so never write it again."""

import contextlib
import sqlite3
from pathlib import Path

from ccrcore.durable import Counts, DurableQueue, RetryPolicy

FIXTURE = Path(__file__).parent.parent / "fixtures/queue-format-1-with-outbox.db"
_QUERIES = (
    "SELECT seq, queue, state, due, expires, attempts, lease, reason, id, body FROM ccr_messages",
    "SELECT queue, id, until, repeats FROM ccr_ids",
    "SELECT * FROM own",
    "PRAGMA integrity_check",
)


def read_rows(uri):
    with contextlib.closing(sqlite3.connect(uri, uri=True)) as connection:
        return [sorted(connection.execute(query)) for query in _QUERIES]


def assert_fixture_is_intact(path):
    """Opens a copy of the fixture, and consumes its ready and leased messages."""
    with DurableQueue(path, "jobs", retry=RetryPolicy(0, 0), fsync=False) as queue:
        rows = read_rows(Path(path).as_uri())
        assert rows == read_rows(f"{FIXTURE.as_uri()}?immutable=1")
        assert [row[8] for row in rows[0] if row[1].startswith("outbox\t")] == ["o"]
        assert [row[1] for row in rows[1] if row[0].startswith("inbox\t")] == ["i"]
        assert queue.counts() == Counts(ready=3, delayed=1, poison=1, dead=1)
        assert [letter[:4] for letter in queue.letters("poison")] == [("p", "poison", 1, "bad")]
        assert [letter[:4] for letter in queue.letters("dead")] == [("d", "dead", 0, "expired")]
        assert queue.send("repeat", id="h").is_duplicate
        for expected in ("leased 1", "leased 2", "ready"):
            with queue.receive(0) as message:
                assert (message.body, message.attempt) == (expected, 1)
        assert queue.counts() == Counts(delayed=1, poison=1, dead=1)
