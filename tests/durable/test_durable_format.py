"""The stored format: migration from format 1, and files that must be refused."""

import contextlib
import shutil
import sqlite3

import pytest
from support import TESTS
from support.durable import assert_counts, consume, execute_sql, make_file_location, run_child
from support.format_1 import FIXTURE, assert_fixture_is_intact

from ccrcore.durable import DurableQueue, FormatError, QueueNotFound
from ccrcore.service import operation, service


@pytest.fixture
def location(tmp_path):
    return make_file_location(tmp_path)


def run_sql(path, script):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def test_a_file_of_format_1_is_still_read(location, open_queue):
    """The fixture must never be written again: it stands for the files that users have."""
    shutil.copy(TESTS / "fixtures/queue-format-1.db", location.address)
    queue = open_queue()
    assert_counts(queue, ready=3, delayed=1, poison=1, dead=1)
    assert [letter[:4] for letter in queue.letters("poison")] == [("p", "poison", 1, "bad")]
    assert [letter[:4] for letter in queue.letters("dead")] == [("d", "dead", 0, "expired")]
    queue.send("a repeat", id="r")
    seen = []
    for _ in range(3):
        with queue.receive(0) as message:
            seen.append((message.id, message.body, message.attempt))
    assert seen == [
        ("l", "leased", 2),
        ("f", "failed once", 2),
        ("r", {"text": "é", "numbers": [1, -2.5], "bytes": b"\0", "none": None}, 1),
    ]
    assert_counts(queue, delayed=1, poison=1, dead=1)
    assert execute_sql(queue, "SELECT * FROM own") == [("kept",)]


@pytest.mark.parametrize("user_version", [1, 7])
def test_migration_keeps_every_row_and_the_user_version(location, open_queue, user_version):
    shutil.copy(FIXTURE, location.address)
    run_sql(location.address, f"PRAGMA user_version = {user_version}")
    assert_fixture_is_intact(location.address)
    queue = open_queue()
    assert execute_sql(queue, "PRAGMA user_version") == [(user_version,)]
    assert execute_sql(queue, "PRAGMA application_id") == [(0,)]  # which a format 1 reader refuses


def test_several_processes_migrate_one_file_at_once(location):
    for index in range(10):
        shutil.copy(FIXTURE, f"{location.address}{index}")
    source = """
        import multiprocessing
        context = multiprocessing.get_context("fork")
        barrier = context.Barrier(4)
        def migrate():
            for index in range(10):
                barrier.wait(20)
                DurableQueue(f"{sys.argv[1]}{index}", "jobs").close()
        processes = [context.Process(target=migrate) for _ in range(4)]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        print({process.exitcode for process in processes})
    """
    assert run_child(location, source) == ["{0}"]
    for index in range(10):
        assert_fixture_is_intact(f"{location.address}{index}")


def test_an_id_from_format_1_still_deduplicates_a_service_call(location, open_queue):
    @service
    class Shop:
        @operation(one_way=True)
        def place(self) -> None: ...

    shutil.copy(FIXTURE, location.address)
    queue = open_queue()
    assert queue.client(Shop, id="h").place().is_duplicate
    assert not queue.send("plain", id="new").is_duplicate
    assert not queue.client(Shop, id="new").place().is_duplicate


def write_format_3(path):
    DurableQueue(path, "jobs").close()
    run_sql(path, "UPDATE ccr_format SET version = 3")
    path.with_name(f"{path.name}-lock").unlink()


@pytest.mark.parametrize(
    ("write_file", "expected_message"),
    [
        (write_format_3, "has format 3"),
        (lambda path: run_sql(path, "CREATE TABLE ccr_messages (x)"), "did not create"),
        (lambda path: path.write_text("a shopping list\n" * 100), "not a SQLite database"),
        (lambda path: path.write_text("ab"), "not a SQLite database"),
        (lambda path: path.write_text("a"), "not a SQLite database"),
    ],
)
def test_a_newer_or_foreign_file_is_refused_unchanged(tmp_path, write_file, expected_message):
    path = tmp_path / "odd ?#% name"
    write_file(path)
    contents = path.read_bytes()
    with pytest.raises(FormatError, match=expected_message):
        DurableQueue(path, "jobs")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == contents


@pytest.mark.parametrize(
    "write_file",
    [
        lambda path: None,
        lambda path: run_sql(path, "CREATE TABLE t (x)"),
        lambda path: shutil.copy(FIXTURE, path),
    ],
)
def test_create_false_changes_nothing_for_an_unknown_queue(tmp_path, write_file):
    write_file(tmp_path / "app.db")
    contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(QueueNotFound):
        DurableQueue(tmp_path / "app.db", "unknown", create=False)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents


def test_an_empty_queue_still_exists(open_queue):
    open_queue().close()
    queue = open_queue(create=False)
    queue.send(1)
    assert consume(queue) == [1]


def test_a_lease_that_a_format_1_process_took_over_expires(open_queue):
    """Such a process, if it had the file open during the migration, leaves `consumer` unchanged."""
    queue = open_queue()
    queue.send("job")
    stale_message = queue.receive(0)
    execute_sql(queue, "UPDATE ccr_messages SET lease = 12345, due = 1, attempts = attempts + 1")
    with queue.receive(0) as message:
        assert (message.id, message.attempt) == (stale_message.id, 3)
