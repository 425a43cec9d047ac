"""The stored format, and the migration from format 1.

The format number is in the table `ccr_format`, because the file may be the application's own, with
its own `user_version` and `application_id`.
"""

import sqlite3

from .._errors import FormatError

FORMAT = 2
_FORMAT_1_APPLICATION_ID = int.from_bytes(b"ccrq")

# A message's `state`. The order is that of the fields of `Counts`.
READY, DELAYED, LEASED, POISON, DEAD = range(5)
# The `due` of a ready message whose last consumer died. Other ready messages have 0.
ISOLATED = -1

_CREATE_FORMAT_1 = (
    """CREATE TABLE ccr_messages (
        seq INTEGER PRIMARY KEY,
        queue TEXT NOT NULL,
        state INTEGER NOT NULL,  -- 0 ready, 1 delayed, 2 leased, 3 poison, 4 dead
        due REAL NOT NULL,  -- Unix time when the delay ends or the lease is checked; else 0 or -1
        expires REAL,
        attempts INTEGER NOT NULL DEFAULT 0,
        lease INTEGER,  -- a random number for each claim
        reason TEXT,  -- why the last attempt failed
        id TEXT NOT NULL,
        body BLOB NOT NULL  -- MessagePack
    )""",
    f"""CREATE INDEX ccr_messages_by_expiry ON ccr_messages (queue, expires)
        WHERE expires IS NOT NULL AND state < {LEASED}""",
    """CREATE TABLE ccr_ids (
        queue TEXT NOT NULL,
        id TEXT NOT NULL,
        until REAL NOT NULL,
        repeats INTEGER NOT NULL DEFAULT 0,
        PRIMARY KEY (queue, id)
    ) WITHOUT ROWID""",
    "CREATE INDEX ccr_ids_by_age ON ccr_ids (until)",
)
# Adding a column rewrites no row, so only the index takes time in proportion to the backlog.
_MIGRATE_TO_FORMAT_2 = (
    "ALTER TABLE ccr_messages ADD COLUMN priority INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE ccr_messages ADD COLUMN consumer INTEGER",  # while leased: see heartbeats.py
    "ALTER TABLE ccr_messages ADD COLUMN id_scope TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE ccr_messages ADD COLUMN failed_at REAL",
    "ALTER TABLE ccr_messages ADD COLUMN traceback TEXT",
    "DROP INDEX IF EXISTS ccr_messages_by_state",
    "CREATE INDEX ccr_messages_by_state ON ccr_messages (queue, state, due, priority)",
    "ALTER TABLE ccr_ids ADD COLUMN matches_any_scope INTEGER NOT NULL DEFAULT 1",
    "CREATE TABLE ccr_queues (name TEXT PRIMARY KEY) WITHOUT ROWID",
    "INSERT INTO ccr_queues SELECT queue FROM ccr_messages UNION SELECT queue FROM ccr_ids",
    "CREATE TABLE ccr_format (version INTEGER NOT NULL)",
    f"INSERT INTO ccr_format VALUES ({FORMAT})",
)


def read_format(db: sqlite3.Connection, path: str) -> int:
    """Returns 0 for a database with no queue tables. Raises `FormatError` for an unknown format."""
    query = "SELECT name FROM sqlite_master WHERE name IN ('ccr_format', 'ccr_messages', 'ccr_ids')"
    tables = {name for (name,) in db.execute(query).fetchall()}
    if "ccr_format" in tables:
        [(version,)] = db.execute("SELECT max(version) FROM ccr_format").fetchall()
        if version != FORMAT:
            raise FormatError(f"{path} has format {version}; this ccrcore reads 1 and {FORMAT}")
        return FORMAT
    if len(tables) == 1:
        raise FormatError(f"{path} has a table {tables.pop()} that ccrcore did not create")
    return 1 if tables else 0


def upgrade_format(db: sqlite3.Connection, path: str) -> None:
    """Runs in a write transaction, so a crash leaves the file in its old format."""
    version = read_format(db, path)
    if version == FORMAT:
        return
    for statement in (*(() if version else _CREATE_FORMAT_1), *_MIGRATE_TO_FORMAT_2):
        db.execute(statement)
    if db.execute("PRAGMA application_id").fetchall() == [(_FORMAT_1_APPLICATION_ID,)]:
        db.execute("PRAGMA application_id = 0")  # so that a format 1 reader refuses the file


def has_queue(db: sqlite3.Connection, path: str, name: str) -> bool:
    """Format 1 has no list of queues, so there a queue with no rows does not exist."""
    query = {
        1: """SELECT 1 FROM ccr_messages WHERE queue = ?1
            UNION ALL SELECT 1 FROM ccr_ids WHERE queue = ?1 LIMIT 1""",
        FORMAT: "SELECT 1 FROM ccr_queues WHERE name = ?",
    }.get(read_format(db, path))
    return query is not None and bool(db.execute(query, (name,)).fetchall())


def add_queue(db: sqlite3.Connection, name: str) -> None:
    db.execute("INSERT OR IGNORE INTO ccr_queues VALUES (?)", (name,))
