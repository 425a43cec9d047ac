"""A queue that shares its file with the application's own connections."""

import contextlib
import sqlite3

import pytest
from support import (
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    InjectedError,
    raise_injected_error,
    start_blocked_call,
)
from support.durable import (
    assert_counts,
    consume,
    execute_sql,
    make_file_location,
    make_retry_policy,
)

from ccrcore.durable import DurableQueue, StorageError
from ccrcore.durable._sqlite import file


@pytest.fixture
def location(tmp_path):
    return make_file_location(tmp_path)


@pytest.fixture
def connect(location):
    with contextlib.ExitStack() as stack:

        def connect(path=location.address, **options):
            return stack.enter_context(contextlib.closing(sqlite3.connect(path, **options)))

        yield connect


@pytest.mark.parametrize("encoding", ["UTF-8", "UTF-16"])
def test_the_applications_tables_and_header_fields_are_unchanged(connect, open_queue, encoding):
    db = connect()
    db.executescript(f"""
        PRAGMA encoding = '{encoding}'; PRAGMA user_version = 9; PRAGMA application_id = 5;
        CREATE TABLE orders AS SELECT 'tea'
    """)
    queue = open_queue()
    with db:
        queue.send("é", connection=db)
    assert consume(queue) == ["é"]
    assert execute_sql(queue, "SELECT * FROM orders") == [("tea",)]
    assert execute_sql(queue, "SELECT * FROM pragma_user_version, pragma_application_id") == [
        (9, 5)
    ]
    execute_sql(queue, "PRAGMA user_version = 10")
    queue.close()
    assert execute_sql(open_queue(), "PRAGMA user_version") == [(10,)]


@pytest.mark.parametrize("options", [{}, {"autocommit": False}, {"isolation_level": "IMMEDIATE"}])
def test_a_send_commits_or_rolls_back_with_the_applications_transaction(
    connect, open_queue, options
):
    queue = open_queue()
    execute_sql(queue, "CREATE TABLE orders (name)")
    db = connect(**options)
    db.row_factory, db.text_factory = lambda *_: None, bytes

    def place_order(name, finish):
        with db:
            assert not queue.send(name, id="order-1", connection=db).is_duplicate
            assert queue.send(name, id="order-1", connection=db).is_duplicate
            db.execute("INSERT INTO orders VALUES (?)", [name])
            finish()

    with pytest.raises(InjectedError):
        place_order("rolled back", raise_injected_error)
    place_order("committed", lambda: assert_counts(queue))
    assert consume(queue) == ["committed"]
    assert execute_sql(queue, "SELECT * FROM orders") == [("committed",)]
    assert_counts(queue)


def test_an_idle_receiver_sees_the_applications_commit(connect, open_queue):
    queue, db = open_queue(), connect()
    receiver = start_blocked_call(consume, queue)
    with db:
        queue.send(1, connection=db)
    assert receiver.result() == [1]


def test_a_hook_can_send_on_its_own_connection(open_queue):
    queue = open_queue()
    queue.transact(lambda db: queue.send(1, connection=db))
    with pytest.raises(InjectedError):
        queue.transact(lambda db: (queue.send(2, connection=db), raise_injected_error()))
    assert consume(queue) == [1]
    assert_counts(queue)


def test_a_failed_send_leaves_nothing_in_the_applications_transaction(connect, open_queue):
    queue, db = open_queue(), connect()
    db.execute("""CREATE TEMP TRIGGER refuse BEFORE INSERT ON ccr_messages WHEN new.id = 'b'
        BEGIN SELECT raise(ABORT, 'refused'); END""")
    with db, pytest.raises(sqlite3.IntegrityError):
        queue.send_many([1, 2], ids=["a", "b"], connection=db)
    assert_counts(queue)
    assert not queue.send(1, id="a").is_duplicate


def test_a_connection_with_no_transaction_or_to_another_file_is_refused(
    connect, open_queue, tmp_path
):
    queue = open_queue()
    for db, expected_message in [
        (connect(isolation_level=None), "autocommit"),
        (connect(autocommit=True), "autocommit"),
        (connect(":memory:"), "is to memory"),
        (connect(tmp_path / "other.db"), r"is to .*other\.db"),
    ]:
        with pytest.raises(ValueError, match=expected_message):
            queue.send(1, connection=db)
    assert_counts(queue)


def test_polling_and_listing_never_take_the_write_lock(open_queue):
    queue, statements = open_queue(), []
    queue._backend.writer._file.connection.set_trace_callback(statements.append)
    with pytest.raises(TimeoutError):
        queue.receive(SHORT_TIMEOUT)
    assert (sum(queue.counts()), queue.letters("dead"), statements) == (0, [], [])


def test_the_applications_write_lock_delays_no_timeout_and_ends_no_lease(
    connect, location, open_queue, monkeypatch
):
    queue = open_queue(lease=0.4, retry=make_retry_policy(2))
    queue.send_many(["committed", "aborted", "ready"])
    committed, aborted = queue.receive(0), queue.receive(0)
    db = connect()
    db.execute("BEGIN IMMEDIATE")
    with pytest.raises(TimeoutError):
        queue.receive(1)
    assert_counts(queue, ready=1, leased=2)
    DurableQueue(location.address, "jobs").close()
    aborted.abort()
    with monkeypatch.context() as patch, pytest.raises(StorageError, match="pass connection="):
        patch.setattr(file, "LOCK_TIMEOUT", SHORT_TIMEOUT)
        queue.send("forgot the connection")
    db.rollback()
    committed.commit()
    with queue.receive(TEST_TIMEOUT) as first, queue.receive(TEST_TIMEOUT) as second:
        assert {first.body: first.attempt, second.body: second.attempt} == {
            "aborted": 2,
            "ready": 1,
        }
