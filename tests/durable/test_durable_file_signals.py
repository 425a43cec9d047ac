"""A queue in a file, when a signal handler raises at any bytecode of a call."""

import contextlib
import signal
import sqlite3

import pytest
from support import TEST_TIMEOUT, ThreadCall, wait_until
from support.durable import assert_counts, execute_sql, make_file_location, start_child
from support.signal_injection import inject_at_each_bytecode

from ccrcore import Closed
from ccrcore.durable import StorageError
from ccrcore.durable._backend import MessageId, Outgoing

MESSAGES = [Outgoing(MessageId("a"), b"\1")]


@pytest.fixture
def location(tmp_path):
    return make_file_location(tmp_path)


def create_busy_error(message):
    """What a handler gets if it writes to the file that the interrupted call has locked."""
    error = sqlite3.OperationalError(message)
    error.sqlite_errorcode = sqlite3.SQLITE_BUSY
    return error


@pytest.mark.parametrize(
    "create_error", [KeyboardInterrupt, TimeoutError, Closed, StorageError, create_busy_error]
)
def test_an_interrupted_send_raises_the_handlers_error_and_stores_at_most_one(
    open_queue, create_error
):
    queue = open_queue(fsync=False)
    execute_sql(queue, "SELECT 1")
    execute_sql(queue, "DELETE FROM ccr_messages")

    def scenario():
        yield lambda: queue._backend.send(MESSAGES)
        assert len(execute_sql(queue, "DELETE FROM ccr_messages RETURNING seq")) <= 1

    inject_at_each_bytecode(scenario, create_error)


def test_an_interrupted_send_preserves_the_applications_later_writes(location, open_queue):
    queue = open_queue(fsync=False)
    execute_sql(queue, "CREATE TABLE audit (x)")

    def scenario():
        db.execute("BEGIN")
        yield send_and_audit
        assert len(db.execute("DELETE FROM audit RETURNING x").fetchall()) == len(audited)
        counts = "SELECT (SELECT count(*) FROM ccr_messages), (SELECT count(*) FROM ccr_ids)"
        assert db.execute(counts).fetchone() in [(0, 0), (1, 1)]
        audited.clear()
        db.rollback()

    def send_and_audit():
        try:
            queue._backend.send([MESSAGES[0]._replace(deduplicate=True)], db)
        except TimeoutError as error:
            audited.append(db.execute("INSERT INTO audit VALUES (1)"))
            error.__traceback__ = None  # frees the frames, as the end of an `except` block does
            raise

    audited = []
    with contextlib.closing(sqlite3.connect(location.address)) as db:
        inject_at_each_bytecode(scenario, TimeoutError)


@pytest.mark.parametrize("limit", [1, 2])
def test_an_interrupted_claim_leases_nothing_and_uses_no_attempt(open_queue, limit):
    queue = open_queue(fsync=False)
    backend = queue._backend
    queue.send_many(range(3))
    backend.release(backend.claim(1, 0))

    def scenario():
        claimed = []
        yield lambda: claimed.append(backend.claim(limit, 0))
        for deliveries in claimed:
            backend.release(deliveries)
        assert_counts(queue, ready=3)

    inject_at_each_bytecode(scenario)
    assert execute_sql(queue, "SELECT attempts, reason FROM ccr_messages") == [(0, None)] * 3


def test_a_signal_does_not_stop_the_heartbeat_while_the_gil_is_held(location, open_queue):
    other_queue = open_queue()
    other_queue.send("job")
    source = """
        import ctypes
        signal.signal(signal.SIGUSR1, lambda *_: None)
        with open_queue(lease=0.5) as queue, queue.receive():
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
            print("holding")
            ctypes.PyDLL(None).getchar()
    """
    with start_child(location, source) as holder:
        assert holder.stdout.readline() == "holding\n"
        for _ in range(30):
            holder.send_signal(signal.SIGUSR1)
            with pytest.raises(TimeoutError):
                other_queue.receive(0.05)
        holder.communicate("\n", TEST_TIMEOUT)
        assert holder.returncode == 0
    assert_counts(other_queue)


@pytest.mark.parametrize("error_type", [Closed, StorageError, sqlite3.OperationalError])
def test_a_signal_after_the_commit_does_not_repeat_its_group(open_queue, error_type):
    queue = open_queue()
    writer = queue._backend.writer
    begin, end, sends = writer._file.begin, writer._file.end, []

    def begin_with_follower(*args):
        writer._file.begin = begin
        sends.append(ThreadCall(queue.send, "follower"))
        wait_until(lambda: len(writer._waiting) == 2)
        begin(*args)

    def end_with_signal():
        writer._file.end = end
        signal.raise_signal(signal.SIGUSR1)

    def raise_error(*_):
        raise error_type("from the handler")

    writer._file.begin, writer._file.end = begin_with_follower, end_with_signal
    previous_handler = signal.signal(signal.SIGUSR1, raise_error)
    try:
        with pytest.raises(error_type, match="from the handler"):
            queue.send("leader")
    finally:
        signal.signal(signal.SIGUSR1, previous_handler)
    sends[0].result()
    assert_counts(queue, ready=2)
