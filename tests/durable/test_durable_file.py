"""The file of a durable queue: its writer, its locks and the hooks that run on it."""

import sqlite3

import pytest
from support import (
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    BlockingCallable,
    InjectedError,
    ThreadCall,
    raise_injected_error,
    run_python,
    start_blocked_call,
)
from support.durable import (
    assert_counts,
    build_child_command,
    consume,
    execute_sql,
    make_file_location,
    make_retry_policy,
    run_child,
    start_child,
)

import ccrcore as ccr
from ccrcore.durable import DurableQueue, StorageError
from ccrcore.durable._sqlite import file, watcher


@pytest.fixture
def location(tmp_path):
    return make_file_location(tmp_path)


@pytest.mark.parametrize("path", ["missing/queues.db", "directory"])
def test_a_path_that_cannot_be_a_file_is_named_in_the_error(tmp_path, path):
    (tmp_path / "directory").mkdir()
    with pytest.raises(StorageError, match=path):
        DurableQueue(tmp_path / path, "jobs")
    assert [entry.name for entry in tmp_path.iterdir()] == ["directory"]


def test_many_processes_open_one_new_file_at_once(location, tmp_path):
    source = """
        import multiprocessing
        forking = multiprocessing.get_context("fork")
        barrier = forking.Barrier(12)
        def send():
            for number in range(10):
                barrier.wait(20)
                with DurableQueue(f"{sys.argv[1]}{number}", "jobs") as queue:
                    queue.send(1)
        processes = [forking.Process(target=send) for _ in range(12)]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        print({process.exitcode for process in processes})
    """
    assert run_child(location, source) == ["{0}"]
    for number in range(10):
        with DurableQueue(f"{location.address}{number}", "jobs") as queue:
            assert_counts(queue, ready=12)


def test_no_write_overlaps_another_processes_lock_and_waiting_for_it_ends(
    location, open_queue, monkeypatch
):
    """SQLite's own locks are free here, as they are for a writer during a checkpoint."""
    queue = open_queue()
    source = """
        import fcntl
        fcntl.lockf(os.open(sys.argv[1] + "-lock", os.O_RDWR), fcntl.LOCK_EX)
        print("locked")
        input()
    """
    monkeypatch.setattr(file, "LOCK_TIMEOUT", 0.05)
    with start_child(location, source) as holder:
        assert holder.stdout.readline() == "locked\n"
        with pytest.raises(StorageError, match="another process"):
            queue.send(1)
    queue.send(2)
    assert consume(queue) == [2]


def test_a_forked_child_must_open_the_queue_again_and_then_outlives_its_parent(
    location, open_queue
):
    source = """
        queue = open_queue()
        queue.send("parent")
        opened, closed = os.pipe(), os.pipe()
        if os.fork() == 0:
            try:
                queue.send("inherited")
            except RuntimeError as error:
                print("fork" in str(error))
            queue.close()
            own = open_queue()
            os.write(opened[1], b".")
            os.read(closed[0], 1)
            own.send("child")
            kill_self()
        os.read(opened[0], 1)
        queue.send("parent again")
        queue.close()
        os.write(closed[1], b".")
        os.wait()
    """
    assert run_child(location, source) == ["True"]
    assert consume(open_queue(), 3) == ["parent", "parent again", "child"]


def test_no_transaction_is_open_while_a_handler_runs(location, open_queue):
    queue = open_queue()
    queue.send(1)
    with queue.receive(0) as message:
        message.on_commit(lambda db: db.execute("CREATE TABLE t (x)"))
        run_child(location, "with open_queue() as queue: queue.send(2)")
    assert consume(queue) == [2]


@pytest.mark.parametrize(
    ("failing_hook", "error"),
    [
        (raise_injected_error, InjectedError),
        (lambda db: db.commit(), sqlite3.DatabaseError),
        (lambda db: db.execute("COMMIT"), sqlite3.DatabaseError),
        (lambda db: db.executescript("SELECT 1"), sqlite3.DatabaseError),
        (lambda db: db.execute("PRAGMA query_only = ON"), sqlite3.DatabaseError),
        (lambda db: db.execute("PRAGMA foreign_keys = OFF"), sqlite3.DatabaseError),
        (lambda db: db.execute("INSERT INTO child VALUES (1)"), sqlite3.IntegrityError),
        (lambda db: db.execute("INSERT INTO deferred_child VALUES (1)"), sqlite3.IntegrityError),
        (lambda db: db.backup(db), sqlite3.ProgrammingError),
        (lambda db: db.execute("INSERT OR ROLLBACK INTO t VALUES (NULL)"), sqlite3.IntegrityError),
        (lambda db: db.close(), sqlite3.ProgrammingError),
    ],
)
def test_a_failing_hook_undoes_its_own_commit_and_no_other_in_its_group(
    open_queue, failing_hook, error
):
    queue = open_queue()
    execute_sql(queue, "CREATE TABLE t (x NOT NULL)")
    execute_sql(queue, "CREATE TABLE parent (id PRIMARY KEY)")
    execute_sql(queue, "CREATE TABLE child (id REFERENCES parent)")
    execute_sql(
        queue, "CREATE TABLE deferred_child (id REFERENCES parent DEFERRABLE INITIALLY DEFERRED)"
    )
    queue.send_many(range(3))
    messages = queue.receive_many(3, 0)
    for message in messages:
        message.on_commit(lambda db, x=message.body: db.execute("INSERT INTO t VALUES (?)", [x]))
    messages[1].on_commit(failing_hook)
    with BlockingCallable() as gate:
        ThreadCall(queue.transact, gate)
        gate.wait_for_callers()
        first, failed, last = [start_blocked_call(message.commit) for message in messages]
    assert first.result() is last.result() is None
    with pytest.raises(error):
        failed.result()
    assert execute_sql(queue, "SELECT x FROM t") == [(0,), (2,)]
    assert consume(queue) == [1]
    assert_counts(queue)


def test_a_cursor_left_open_does_not_lock_the_queue_out(location, open_queue):
    queue = open_queue()
    queue.send_many(range(3))
    cursor = queue.transact(lambda db: db.execute("SELECT * FROM ccr_messages"))
    run_child(location, "with open_queue() as queue: queue.send(3)")
    assert consume(queue, 4) == [0, 1, 2, 3]
    with pytest.raises(sqlite3.ProgrammingError, match="closed cursor"):
        cursor.fetchall()


def test_using_a_queue_inside_its_own_transaction_raises_deadlock(open_queue):
    queue = open_queue()
    for use in (lambda: queue.send(1), queue.receive, queue.counts, open_queue):
        with pytest.raises(ccr.Deadlock):
            queue.transact(lambda _, use=use: use())
    queue.send(2)
    assert consume(queue) == [2]


def test_queues_in_different_files_cannot_share_a_transaction(open_queue, tmp_path):
    queue = open_queue()
    queue.send(1)
    with (
        DurableQueue(tmp_path / "other.db", "jobs") as other,
        queue.receive(0) as message,
        pytest.raises(ValueError, match="different stores"),
    ):
        message.send(other, 2)


def test_two_spellings_of_a_path_are_one_file(location, open_queue, tmp_path):
    queue = open_queue()
    queue.send(1)
    (tmp_path / "link").symlink_to(location.address)
    with DurableQueue(tmp_path / "link", "out") as out:
        with queue.receive(0) as message:
            message.send(out, 2)
        assert consume(out) == [2]


def test_ids_past_the_window_are_deleted(open_queue):
    queue = open_queue(dedup_window=0)
    queue.send_many(range(50), ids=map(str, range(50)))
    assert execute_sql(queue, "SELECT count(*) FROM ccr_ids") == [(0,)]


def test_a_waiting_receiver_does_not_block_its_dispatcher(open_queue, dispatcher):
    queue = open_queue()
    receiver = dispatcher.spawn(consume, queue)
    dispatcher.spawn(queue.send, "hello")
    assert receiver.result(TEST_TIMEOUT) == ["hello"]


def test_companion_files_get_the_permissions_of_the_database(tmp_path):
    path = tmp_path / "queues.db"
    path.touch()
    path.chmod(0o666)
    with DurableQueue(path, "jobs") as queue:
        queue.send(1)
        assert consume(queue) == [1]
        modes = {entry.name: entry.stat().st_mode & 0o777 for entry in tmp_path.iterdir()}
    suffixes = ("", "-wal", "-shm", "-lock", "-leases")
    assert modes == {f"queues.db{suffix}": 0o666 for suffix in suffixes}


def test_a_receive_times_out_while_a_hook_holds_the_file(open_queue):
    queue = open_queue()
    queue.send(1)
    with BlockingCallable() as gate:
        ThreadCall(queue.transact, gate)
        gate.wait_for_callers()
        with pytest.raises(TimeoutError):
            queue.receive(SHORT_TIMEOUT)
    with queue.receive(TEST_TIMEOUT) as message:
        assert message.attempt == 1


def test_a_claim_does_not_share_a_transaction_with_a_hook(open_queue, monkeypatch):
    monkeypatch.setattr("ccrcore.durable._sqlite.backend.MIN_CLAIM_TIMEOUT", TEST_TIMEOUT)
    queue = open_queue()
    queue.send_many([1, 2])
    assert consume(queue) == [1]
    with BlockingCallable() as second_gate:
        with BlockingCallable() as first_gate:
            ThreadCall(queue.transact, first_gate)
            first_gate.wait_for_callers()
            start_blocked_call(queue.transact, second_gate)
            receiver = start_blocked_call(queue.receive, TEST_TIMEOUT)
        second_gate.wait_for_callers()
        assert receiver.result().body == 2


def test_closing_stops_every_thread_and_closes_every_descriptor(location):
    source = """
        import threading
        def use_queue():
            with open_queue() as queue:
                queue.send(1)
                message = queue.receive()
                try:
                    while True:
                        queue.receive(0.01).commit()
                except TimeoutError:
                    pass
            return threading.active_count(), len(os.listdir("/proc/self/fd"))
        print(use_queue() == use_queue() == use_queue())
    """
    assert run_child(location, source) == ["True"]


def test_an_idle_receiver_polls_when_inotify_is_unavailable(location, open_queue, monkeypatch):
    monkeypatch.setattr(watcher._libc, "inotify_init1", lambda _: -1)
    receiver = start_blocked_call(consume, open_queue())
    run_child(location, "with open_queue() as queue: queue.send(1)")
    assert receiver.result() == [1]


def test_a_hook_that_ignores_a_rollback_commits_nothing(open_queue):
    queue = open_queue()
    execute_sql(queue, "CREATE TABLE t (x NOT NULL ON CONFLICT ROLLBACK)")

    def insert_with_fallback(db):
        try:
            db.execute("INSERT INTO t VALUES (NULL)")
        except sqlite3.IntegrityError:
            db.execute("INSERT INTO t VALUES ('fallback')")

    with pytest.raises(RuntimeError, match="rolled back"):
        queue.transact(insert_with_fallback)
    assert execute_sql(queue, "SELECT * FROM t") == []


@pytest.mark.parametrize("call", ["queue.close()", "os.fork() or os._exit(0)"])
def test_closing_or_forking_does_not_deadlock_with_a_hook_that_uses_another_file(location, call):
    source = f"""
        import warnings
        from support import ThreadCall, BlockingCallable, start_blocked_call
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        other, queue = DurableQueue(sys.argv[1] + "-other", "jobs"), open_queue()
        def hook(_):
            gate()
            other.send(1)
            DurableQueue(sys.argv[1] + "-new", "jobs").close()
        with BlockingCallable() as gate:
            transaction = ThreadCall(queue.transact, hook)
            gate.wait_for_callers()
            call = start_blocked_call(lambda: {call})
        transaction.result(), call.result()
        print(other.counts().ready)
    """
    assert run_child(location, source) == ["1"]


def test_closing_applies_the_aborts_that_found_the_file_locked(open_queue):
    queue, other = open_queue(retry=make_retry_policy(1)), open_queue()
    queue.send_many(range(2))
    messages = queue.receive_many(2, 0)
    with BlockingCallable() as gate:
        ThreadCall(other.transact, gate)
        gate.wait_for_callers()
        for message in messages:
            message.abort()
        closing = ThreadCall(queue.close)
        queue._backend._leases._cleanup_thread.join(TEST_TIMEOUT)
    closing.result()
    assert_counts(other, poison=2)


def test_closing_leaves_no_thread_for_a_fork_to_warn_about(location):
    source = """
        for _ in range(100):
            open_queue().close()
            if (pid := os.fork()) == 0:
                os._exit(0)
            os.waitpid(pid, 0)
    """
    process = run_python(*build_child_command(location, source)[1:])
    assert process.stderr == ""
