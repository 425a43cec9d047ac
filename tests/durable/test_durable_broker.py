"""What durable queues on RabbitMQ promise beyond the conformance suite."""

import collections
import contextlib
import logging
import signal
import ssl
import threading
import time
import traceback

import pika
import pytest
from support import LONG_TIMEOUT, SHORT_TIMEOUT, TEST_TIMEOUT, ThreadCall, do_nothing, wait_until
from support.broker import HOST, PASSWORD, USER
from support.broker_fixtures import channel, location, set_policy
from support.durable import (
    assert_counts,
    consume,
    create_queue_opener,
    execute_sql,
    fail_next,
    make_retry_policy,
    run_child,
    start_child,
)

from ccrcore.durable import DurableQueue, LeaseLost, RetryPolicy, StorageError, Unsendable
from ccrcore.durable._amqp.topology import Topology

__all__ = ["channel", "location"]  # fixtures

pytestmark = pytest.mark.broker


def set_max_length(broker, url, pattern, length):
    """Sets a policy on the queues that match. None removes the limit."""
    set_policy(broker, url, pattern, {"max-length": 10**6 if length is None else length})


def wait_until_registered(broker, url, *names):
    queues = [queue for name in names for queue in Topology(name).declarations]
    wait_until(lambda: all(broker.has_registered(url, queue) for queue in queues))


def has_ready_count(queue, count):
    """Ignores StorageError, because a broker that has just restarted may not reply yet."""
    with contextlib.suppress(StorageError):
        return queue.counts().ready == count


def test_every_effect_happens_once_when_the_broker_is_killed_in_mid_stream(
    broker, broker_url, open_queue, tmp_path
):
    message_count, stage_size = 600, 200
    sender = open_queue(store=tmp_path / "sender.db")
    jobs, replies = (open_queue(name, store=tmp_path / "worker.db") for name in ("jobs", "replies"))
    reply_receiver = open_queue("replies", store=tmp_path / "sender.db")
    execute_sql(jobs, "CREATE TABLE done (number)")
    execute_sql(reply_receiver, "CREATE TABLE done (number)")
    wait_until_registered(broker, broker_url, "jobs", "replies")
    has_started, finished = threading.Event(), threading.Event()

    def read_committed(queue):
        return [number for (number,) in execute_sql(queue, "SELECT number FROM done ORDER BY 1")]

    def record_number(message):
        number = message.body
        message.on_commit(lambda db: db.execute("INSERT INTO done VALUES (?)", [number]))

    def handle_job(message):
        record_number(message)
        message.send(replies, message.body)
        if message.body >= stage_size // 4:
            has_started.set()

    def serve(queue, handle):
        while not finished.is_set():
            with contextlib.suppress(TimeoutError, LeaseLost), queue.receive_many(8, 0.1) as batch:
                for message in batch:
                    handle(message)

    def send(numbers):
        for number in numbers:
            sender.send(number)

    servers = [
        ThreadCall(serve, *pair)
        for pair in [(jobs, handle_job), (jobs, handle_job), (reply_receiver, record_number)]
    ]
    try:
        sender.send_many(range(stage_size))
        sending = ThreadCall(send, range(stage_size, 2 * stage_size))
        assert has_started.wait(TEST_TIMEOUT)
        broker.kill()
        assert 0 < len(read_committed(jobs)) < 2 * stage_size
        sending.result()
        send(range(2 * stage_size, message_count))  # with no broker at all
        broker.start()
        wait_until(lambda: len(read_committed(reply_receiver)) >= message_count)
        for queue in (sender, jobs, replies, reply_receiver):
            wait_until(lambda queue=queue: has_ready_count(queue, 0))
            assert_counts(queue)
    finally:
        finished.set()
        for server in servers:
            server.result()
    assert read_committed(jobs) == read_committed(reply_receiver) == list(range(message_count))


def test_a_new_queues_first_message_survives_a_kill(broker, open_queue, monkeypatch):
    monkeypatch.undo()  # restores the delay after a declaration, which other tests skip
    queue = open_queue()
    queue.send("first")
    broker.kill()
    broker.start()
    assert consume(queue) == ["first"]


def test_a_restart_loses_nothing_that_was_confirmed_leased_delayed_or_in_an_outbox(
    broker, location, open_queue, tmp_path
):
    queue = open_queue(retry=make_retry_policy(2))
    wait_until_registered(broker, location.address, "jobs")
    queue.send("poison")
    fail_next(queue), fail_next(queue)
    queue.send("delayed", delay=LONG_TIMEOUT)
    queue.send_many(["leased", "confirmed"])
    leased = queue.receive(TEST_TIMEOUT)
    broker.kill()

    for call in (lambda: queue.send("refused"), queue.counts, open_queue):
        with pytest.raises(StorageError, match=f"the broker at {HOST}"):
            call()
    with pytest.raises(TimeoutError):
        queue.receive(SHORT_TIMEOUT)
    stored = location._replace(options={"store": str(tmp_path / "store.db")})
    run_child(stored, "open_queue().send_many(range(3)); kill_self()", -signal.SIGKILL)
    broker.start()

    with pytest.raises(LeaseLost):
        leased.commit()
    wait_until(lambda: has_ready_count(queue, 2))
    assert consume(queue, 2) == ["leased", "confirmed"]
    with create_queue_opener(stored) as open_stored:
        open_stored()
        assert consume(queue, 3) == [0, 1, 2]
    assert_counts(queue, delayed=1, poison=1)


def test_a_long_handler_keeps_its_message_and_a_paused_one_cannot_commit(
    location, open_queue, tmp_path
):
    slow, queue = open_queue("slow", lease=1), open_queue()
    slow.send("slow")
    queue.send("job")
    program = """
        with open_queue(lease=1) as queue:
            message = queue.receive()
            message.on_commit(lambda db: db.execute("INSERT INTO seen VALUES ('paused')"))
            print("holding")
            input()
            try:
                message.commit()
            except LeaseLost:
                print("lost")
    """
    stored = location._replace(options={"store": str(tmp_path / "store.db")})
    file = open_queue("other", **stored.options)
    execute_sql(file, "CREATE TABLE seen (who)")
    # The slow handler lasts for as long as the broker takes to expire an equal lease.
    with slow.receive(TEST_TIMEOUT), start_child(stored, program) as paused:
        assert paused.stdout.readline() == "holding\n"
        paused.send_signal(signal.SIGSTOP)
        with queue.receive(TEST_TIMEOUT) as message:
            assert message.attempt == 2
        paused.send_signal(signal.SIGCONT)
        assert paused.communicate("\n", TEST_TIMEOUT)[0] == "lost\n"
    assert execute_sql(file, "SELECT * FROM seen") == []
    assert_counts(slow)


def test_the_inbox_drops_repeats_from_any_sender(open_queue, tmp_path):
    sender, queue = open_queue(), open_queue(store=tmp_path / "store.db")
    sender.send_many(["first", "repeat", "repeat", "last"], ids=list("xxxy"))
    with queue.receive_many(10, TEST_TIMEOUT) as batch:
        assert [message.body for message in batch] == ["first", "last"]
    while any(queue.counts()):
        with pytest.raises(TimeoutError):
            queue.receive(SHORT_TIMEOUT)


def test_of_two_copies_that_are_handled_at_once_only_one_commits(open_queue, tmp_path):
    one, other = (open_queue(store=tmp_path / "store.db") for _ in range(2))
    execute_sql(one, "CREATE TABLE seen (copy)")
    open_queue().send_many([1, 2], ids=["x", "x"])
    first, second = one.receive(TEST_TIMEOUT), other.receive(TEST_TIMEOUT)
    first.on_commit(lambda db: db.execute("INSERT INTO seen VALUES (1)"))
    second.on_commit(lambda db: db.execute("INSERT INTO seen VALUES (2)"))
    second.commit()
    with pytest.raises(LeaseLost, match="another consumer"):
        first.commit()
    with pytest.raises(TimeoutError):
        one.receive(SHORT_TIMEOUT)
    assert execute_sql(one, "SELECT * FROM seen") == [(2,)]
    assert_counts(one)


def test_forwarders_that_share_an_outbox_keep_its_order(open_queue, tmp_path):
    queues = [open_queue(store=tmp_path / "store.db") for _ in range(3)]
    queues[0].send_many(range(300))
    assert consume(open_queue(), 300) == list(range(300))


def test_closing_forwards_what_is_in_the_outbox(open_queue, tmp_path):
    with open_queue(store=tmp_path / "store.db") as queue:
        queue.send_many(range(300))
    assert_counts(open_queue(), ready=300)


def test_a_send_to_a_deleted_queue_is_not_silently_lost(open_queue, channel, tmp_path):
    direct, stored = open_queue(), open_queue("stored", store=tmp_path / "store.db")
    channel.queue_delete("jobs")
    channel.queue_delete("stored")
    with pytest.raises(StorageError, match="'jobs' is missing"):
        direct.send(1)
    direct.send(2)
    stored.send(3)
    assert (consume(direct), consume(stored)) == ([2], [3])


def test_a_full_queue_refuses_a_send_and_an_outbox_waits_for_capacity(
    broker, broker_url, open_queue, tmp_path
):
    set_max_length(broker, broker_url, "^(jobs|stored)$", 5)
    direct, stored = open_queue(), open_queue("stored", store=tmp_path / "store.db")
    with pytest.raises(StorageError, match="refused a message"):
        for number in range(100):
            direct.send(number)
    stored.send_many(range(20))
    assert sorted(consume(stored, 20)) == list(range(20))


def test_a_message_that_cannot_be_moved_yet_loses_no_attempts(broker, broker_url, open_queue):
    set_max_length(broker, broker_url, r"^ccr\.poison", 1)
    queue = open_queue(retry=make_retry_policy(1))
    queue.send_many(range(10))
    with pytest.raises(StorageError, match="refused a message"):
        for handled in range(1, 11):  # noqa: B007
            queue.receive(TEST_TIMEOUT).abort("bad")
    set_max_length(broker, broker_url, r"^ccr\.poison", None)
    assert_counts(queue, poison=handled, ready=10 - handled)
    assert {(letter.attempts, letter.reason) for letter in queue.letters("poison")} == {(1, "bad")}


def test_a_retry_delay_needs_no_consumer_to_hold_the_message(location, open_queue):
    open_queue().send("bad")
    program = f"""
        queue = open_queue(retry=RetryPolicy(retries=0, cycle_delay={LONG_TIMEOUT}))
        queue.receive().abort()
        queue.counts()  # its reply arrives after the acknowledgement has been read
        kill_self()
    """
    run_child(location, program, -signal.SIGKILL)
    assert_counts(open_queue(), delayed=1)


def test_a_delay_of_several_tiers_is_never_early_and_costs_no_attempt(open_queue):
    queue = open_queue()
    start = time.time()
    queue.send("late", delay=0.6)
    with queue.receive(TEST_TIMEOUT) as message:
        assert time.time() >= start + 0.6
        assert message.attempt == 1


def test_the_broker_dead_letters_what_expires_with_no_receiver(open_queue):
    queue = open_queue()
    queue.send("stale", ttl=SHORT_TIMEOUT)
    queue.send("stale while delayed", ttl=SHORT_TIMEOUT, delay=LONG_TIMEOUT)
    queue.send("ageless", ttl=1e300)
    wait_until(lambda: queue.counts().dead)
    assert consume(queue) == ["ageless"]
    while queue.counts().dead < 2:
        with pytest.raises(TimeoutError):
            queue.receive(SHORT_TIMEOUT)
    assert [letter.reason for letter in queue.letters("dead")] == ["expired"] * 2


def test_the_brokers_own_delivery_limit_discards_nothing(open_queue):
    queue = open_queue(retry=make_retry_policy(25))
    queue.send("bad")
    assert [fail_next(queue).attempt for _ in range(25)] == list(range(1, 26))
    assert_counts(queue, poison=1)


def test_messages_that_a_dead_consumer_held_are_leased_one_at_a_time(location, open_queue):
    queue = open_queue(retry=RetryPolicy(), lease=LONG_TIMEOUT)
    queue.send_many(range(4))
    run_child(location, "held = open_queue().receive_many(3); kill_self()", -signal.SIGKILL)
    assert_counts(queue, ready=4)
    attempt_counts = collections.Counter()
    for _ in range(3):
        with queue.receive(TEST_TIMEOUT) as message:
            attempt_counts[message.attempt] += 1
            with pytest.raises(TimeoutError):
                queue.receive(SHORT_TIMEOUT)
    assert (attempt_counts, consume(queue)) == ({2: 3}, [3])


def test_another_programs_messages_are_handled_or_poisoned(open_queue, channel):
    queue = open_queue()
    invalid_properties = pika.BasicProperties(headers={"ccr-attempts": "many", "ccr-due": -1})
    channel.basic_publish("", "jobs", b"")
    channel.basic_publish("", "jobs", b"\x07", invalid_properties)
    assert consume(queue) == [7]
    assert_counts(queue, poison=1)


def test_a_transaction_needs_one_store(open_queue, tmp_path):
    storeless, stored = open_queue(), open_queue("stored", store=tmp_path / "one.db")
    with pytest.raises(ValueError, match="store=PATH"):
        storeless.transact(do_nothing)
    storeless.send(1)
    with pytest.raises(ValueError, match="store=PATH"), storeless.receive(TEST_TIMEOUT) as message:
        message.on_commit(do_nothing)
    with pytest.raises(ValueError, match="store=PATH"), storeless.receive(TEST_TIMEOUT) as message:
        message.send(stored, 2)
    stored.send(1)
    with (
        pytest.raises(ValueError, match="different stores"),
        stored.receive(TEST_TIMEOUT) as message,
    ):
        message.send(open_queue(store=tmp_path / "other.db"), 2)
    assert_counts(storeless, ready=1)


def test_a_name_body_or_queue_type_that_the_broker_cannot_accept_is_refused(
    open_queue, channel, tmp_path
):
    with pytest.raises(ValueError, match="reserved"):
        open_queue("ccr.poison.jobs")
    with pytest.raises(Unsendable, match="a broker takes"):
        open_queue(store=tmp_path / "store.db", max_size=2**25).send(bytes(2**24))
    channel.queue_declare("classic", durable=True)
    with pytest.raises(StorageError, match="PRECONDITION_FAILED"):
        open_queue("classic", store=tmp_path / "store.db")


def test_amqps_checks_the_brokers_certificate(broker, broker_url):
    url = broker_url.replace("amqp", "amqps", 1).replace(f":{broker.port}/", f":{broker.tls_port}/")
    with pytest.raises(StorageError, match="CERTIFICATE_VERIFY_FAILED"):
        DurableQueue(url, "jobs")
    tls_context = ssl.create_default_context(cafile=broker.certificate)
    with DurableQueue(url, "jobs", tls=tls_context) as queue:
        bodies = ["private", bytes(range(256)) * 2**13]  # many frames and TLS records
        queue.send_many(bodies)
        assert consume(queue, 2) == bodies
    with pytest.raises(ValueError, match="amqps://"):
        DurableQueue(broker_url, "jobs", tls=tls_context)


def test_no_password_reaches_an_error_a_log_or_the_store(broker, broker_url, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    host_and_port = f"{HOST}:{broker.port}"
    outputs = []
    for url, error_type, cause in [
        (broker_url.replace(PASSWORD, f"{PASSWORD}-wrong"), StorageError, "ACCESS_REFUSED"),
        (f"{broker_url}-missing", StorageError, "NOT_ALLOWED"),
        (f"{broker_url}/{PASSWORD}", ValueError, "must be"),
        (f"{broker_url}?option={PASSWORD}", ValueError, "no query"),
        (f"amqp://{USER}:{PASSWORD}@{HOST}:port/", ValueError, "must be"),
        (f"amqp://{HOST}:{PASSWORD}/rest@{host_and_port}/", ValueError, "percent-encoded"),
        (f"amqp://{HOST}:{broker.port}/{PASSWORD}@{host_and_port}/", ValueError, "percent-encoded"),
    ]:
        with pytest.raises(error_type, match=cause) as caught:
            DurableQueue(url, "jobs", store=tmp_path / "store.db")
        outputs += traceback.format_exception(caught.value)
    with DurableQueue(broker_url, "jobs", store=tmp_path / "store.db") as queue:
        queue.send(1)
        with queue.receive(TEST_TIMEOUT) as message:
            outputs += [repr(queue), repr(message)]
    assert host_and_port in "".join(outputs)
    assert PASSWORD not in "".join(outputs) + caplog.text
    assert PASSWORD.encode() not in (tmp_path / "store.db").read_bytes()


def test_the_test_broker_listens_on_loopback_only(broker):
    addresses = broker.list_listening_addresses()
    assert len(addresses) >= 5
    assert {host for host, _ in addresses} <= {HOST, "::1"}
