"""Data on RabbitMQ and in the store: other programs' messages, letters, the outbox, old layouts."""

import contextlib
import signal
import socket
import sqlite3
import time

import msgspec
import pika
import pytest
from support import LONG_TIMEOUT, SHORT_TIMEOUT, TEST_TIMEOUT, wait_until
from support.broker import HOST, USER
from support.broker_fixtures import channel, get_virtual_host, inspect_queue, location, set_policy
from support.durable import (
    assert_counts,
    consume,
    execute_sql,
    fail_next,
    make_retry_policy,
    run_child,
)

from ccrcore.durable import DurableQueue, QueueNotFound, RetryPolicy
from ccrcore.durable._amqp.envelope import Envelope
from ccrcore.durable._amqp.properties import decode_properties, encode_properties
from ccrcore.durable._backend import Failure, MessageId, Outgoing

__all__ = ["channel", "location"]  # fixtures

pytestmark = pytest.mark.broker


@pytest.fixture
def unreachable_url():
    with socket.socket() as bound_socket:
        bound_socket.bind((HOST, 0))  # without `listen`, it refuses connections
        yield f"amqp://user:password@{HOST}:{bound_socket.getsockname()[1]}/%2F"


def test_a_producers_properties_survive_every_move(open_queue, channel):
    queue = open_queue(retry=RetryPolicy(1, 0, backoff=SHORT_TIMEOUT))
    channel.queue_declare("audit", durable=True)
    expected = {
        "content_type": "application/json",
        "content_encoding": "utf-8",
        "headers": {"tenant": "acme", "nested": {"a": [1, 2.5]}, "CC": ["audit"]},
        "delivery_mode": 2,
        "priority": 7,
        "correlation_id": "c-1",
        "reply_to": "replies",
        "expiration": "600000",
        "message_id": "m-1",
        "timestamp": 1234,
        "type": "order",
        "user_id": USER,
        "app_id": "shop",
    }
    channel.basic_publish("", "jobs", b"[1]", pika.BasicProperties(**expected))
    for _ in range(2):
        for _ in range(2):
            [delivery] = queue._backend.claim(1, TEST_TIMEOUT)
            assert (delivery.content_type, delivery.properties) == ("application/json", expected)
            queue._backend.abort([delivery], Failure("bad"))
        assert [each.properties for each in queue._backend.list_letters("poison", 1)] == [expected]
        assert queue.requeue("poison") == 1
    assert consume(queue) == [[1]]
    assert inspect_queue(channel, "audit").message_count == 1


def test_a_header_that_pika_cannot_encode_or_decode_is_copied_unchanged():
    nested = b"V"
    for _ in range(40):
        nested = b"A" + len(nested).to_bytes(4) + nested
    table = b"\x03nand\x7f\xf8" + bytes(6) + b"\x04deep" + nested
    original = b"\x20\x00" + len(table).to_bytes(4) + table
    copy = encode_properties(Envelope("id", b"", attempts=2), original, None, 4096)
    assert table in copy
    assert Envelope.from_properties(decode_properties(copy), b"") == Envelope("id", b"", attempts=2)


def test_a_traceback_is_truncated_to_fit_beside_large_headers(open_queue, channel):
    queue, headers = open_queue(retry=make_retry_policy(1)), {"large": "x" * 130_000}
    channel.basic_publish("", "jobs", b"\x01", pika.BasicProperties(headers=headers))
    queue._backend.abort(queue._backend.claim(1, TEST_TIMEOUT), Failure("bad", "é" * 9000 + "end"))
    [letter] = queue._backend.list_letters("poison", None)
    assert (letter.reason, letter.properties["headers"]) == ("bad", headers)
    assert letter.traceback.endswith("éend")


def test_a_generated_id_is_stable_and_distinct_for_equal_bodies(
    location, open_queue, channel, tmp_path
):
    queue = open_queue(store=tmp_path / "store.db", retry=make_retry_policy(5))
    channel.basic_publish("", "jobs", b"\x01")
    program = "message = open_queue().receive(); print(message.id); kill_self()"
    [id] = run_child(location, program, -signal.SIGKILL)
    assert fail_next(queue).id == id
    with queue.receive(TEST_TIMEOUT) as message:
        assert (message.id, message.attempt) == (id, 3)
    channel.basic_publish("", "jobs", b"\x01")
    with queue.receive(TEST_TIMEOUT) as message:
        assert message.id != id


def test_a_foreign_quorum_queues_own_limits_lose_nothing(open_queue, channel):
    channel.queue_declare("jobs", durable=True, arguments={"x-queue-type": "quorum"})
    queue = open_queue(retry=make_retry_policy(30))
    queue.send("stale", ttl=SHORT_TIMEOUT)
    time.sleep(2 * SHORT_TIMEOUT)
    queue.send("job")
    with pytest.raises(ZeroDivisionError), queue.receive(TEST_TIMEOUT):
        time.sleep(2)  # the test broker's consumer timeout is 1 s
        raise ZeroDivisionError
    assert [fail_next(queue).attempt for _ in range(29)] == list(range(2, 31))
    assert_counts(queue, poison=1, dead=1)


def test_listing_deletes_no_letter_under_a_delivery_limit(broker, broker_url, open_queue):
    set_policy(broker, broker_url, "jobs", {"delivery-limit": 1})
    queue = open_queue(retry=make_retry_policy(1))
    queue.send_many(range(3))
    for _ in range(3):
        fail_next(queue)
    listings = [queue._backend.list_letters("poison", 2) for _ in range(5)]
    assert listings == [listings[0]] * 5
    assert queue.purge("poison") == 3


def test_a_negative_priority_goes_before_a_backlog(open_queue):
    queue = open_queue()
    outgoing = [Outgoing(MessageId(f"id{body}"), bytes([body])) for body in range(5)]
    queue._backend.send([*outgoing, Outgoing(MessageId("urgent"), b"\x09", priority=-1)])
    assert 9 in consume(queue, 2)


def test_ids_are_deduplicated_within_their_scope(open_queue, tmp_path):
    sender, queue = open_queue(store=tmp_path / "sender.db"), open_queue(store=tmp_path / "in.db")
    messages = [
        Outgoing(MessageId("same"), bytes([body]), deduplicate=True, id_scope=scope)
        for body, scope in enumerate(["charge", "refund", "charge"])
    ]
    sender._backend.send(messages)
    assert [message.id.is_duplicate for message in messages] == [False, False, True]
    assert consume(queue, 2) == [0, 1]
    open_queue()._backend.send([*messages, Outgoing(MessageId("last"), b"\x09")])
    assert consume(queue) == [9]


def test_a_purged_id_can_be_sent_again(open_queue, tmp_path):
    queue = open_queue(store=tmp_path / "store.db", retry=make_retry_policy(1))
    queue.send(1, id="x")
    fail_next(queue)
    assert queue.purge("poison") == 1
    queue.send(2, id="x")
    assert consume(queue) == [2]


def test_a_send_joins_the_applications_transaction_on_the_store(open_queue, tmp_path):
    queue = open_queue(store=tmp_path / "store.db")
    with contextlib.closing(sqlite3.connect(tmp_path / "store.db")) as db:
        for body, end_transaction in enumerate([db.rollback, db.commit]):
            db.execute("BEGIN IMMEDIATE")
            queue._backend.send([Outgoing(MessageId(f"id{body}"), bytes([body]))], db)
            end_transaction()
        assert consume(queue) == [1]
        with pytest.raises(ValueError, match="store=PATH"):
            open_queue()._backend.send([Outgoing(MessageId("id"), b"\x01")], db)


def test_an_outbox_message_that_expires_is_unsent(unreachable_url, tmp_path):
    with DurableQueue(unreachable_url, "jobs", store=tmp_path / "store.db") as queue:
        ids = [queue.send(body, id=body, ttl=SHORT_TIMEOUT) for body in "ab"]
        queue.send("fresh", ttl=LONG_TIMEOUT)
        wait_until(lambda: [letter.id for letter in queue.letters("unsent")] == ids)
        assert (queue.purge("unsent", ["a"]), queue.requeue("unsent")) == (1, 1)
        assert queue.letters("unsent") == []
        assert not queue.send("a", id="a").is_duplicate


def test_an_outbox_for_another_address_is_reported_and_can_be_requeued(
    unreachable_url, open_queue, tmp_path, caplog
):
    with DurableQueue(unreachable_url, "jobs", store=tmp_path / "store.db") as queue:
        queue.send_many(range(2))
    queue = open_queue(store=tmp_path / "store.db")
    assert "2 unsent messages" in caplog.text
    assert [letter.body for letter in queue.letters("unsent")] == [0, 1]
    assert (queue.purge("unsent"), queue.requeue("unsent")) == (0, 2)
    assert consume(queue, 2) == [0, 1]


def test_without_create_nothing_is_declared(broker, broker_url, open_queue, channel, tmp_path):
    with pytest.raises(QueueNotFound, match="no queue 'jobs'"):
        open_queue(create=False, store=tmp_path / "store.db")
    assert not (tmp_path / "store.db").exists()
    channel.queue_declare("jobs", durable=True, arguments={"x-queue-type": "quorum"})
    channel.basic_publish("", "jobs", b"\x01")
    queue = open_queue(create=False)
    assert_counts(queue, ready=1)
    assert (queue.letters("poison"), queue.purge("dead")) == ([], 0)
    queues = broker.api("GET", f"queues/{get_virtual_host(broker_url)}")
    assert [each["name"] for each in queues] == ["jobs"]


def test_the_first_releases_queues_and_headers_are_consumed(open_queue, channel):
    quorum = {
        "x-queue-type": "quorum",
        "x-overflow": "reject-publish",
        "x-delivery-limit": 2**31 - 1,
        "x-consumer-timeout": 2**32 - 1,
    }
    targets = {"ccr.poison.jobs": None, "ccr.dead.jobs": None}
    targets |= dict.fromkeys(["jobs", "ccr.front.jobs"], "ccr.dead.jobs")
    targets |= {f"ccr.wait-{ms}.jobs": "ccr.front.jobs" for ms in (250, 4000, 64000, 1024000)}
    for name, target in targets.items():
        dead_lettering = {
            "x-dead-letter-strategy": "at-least-once",
            "x-dead-letter-exchange": "",
            "x-dead-letter-routing-key": target,
        }
        channel.queue_declare(
            name, durable=True, arguments=quorum | (dead_lettering if target else {})
        )
    channel.exchange_declare("ccr.saved.jobs", durable=True)
    now = int(time.time() * 1000)
    for name, body, expiration, headers in [
        ("jobs", "new", None, {}),
        ("ccr.front.jobs", "retried", None, {"ccr-attempts": 3, "ccr-reason": "aborted"}),
        ("ccr.wait-250.jobs", "delayed", "250", {"ccr-due": now + 400}),
        (
            "ccr.poison.jobs",
            "bad",
            None,
            {"ccr-attempts": 18, "ccr-reason": "x", "ccr-shelved": now},
        ),
    ]:
        properties = pika.BasicProperties(
            "application/msgpack", None, headers, 2, expiration=expiration, message_id=body
        )
        channel.basic_publish("", name, msgspec.msgpack.encode(body), properties)
    queue, attempts = open_queue(), {}
    for _ in range(3):
        with queue.receive(TEST_TIMEOUT) as message:
            attempts[message.id] = message.attempt
    assert attempts == {"new": 1, "retried": 4, "delayed": 1}
    assert not queue._backend._topology.is_foreign
    [letter] = queue._backend.list_letters("poison", None)
    assert (letter.id, letter.attempts, letter.reason, letter.time) == ("bad", 18, "x", now / 1000)


def test_the_first_releases_outbox_and_inbox_rows_are_honored(
    broker, broker_url, open_queue, tmp_path
):
    file = DurableQueue(tmp_path / "store.db", "other")
    key = f"{HOST}:{broker.port}/{get_virtual_host(broker_url)}\tjobs"
    with file:
        statement = "INSERT INTO ccr_messages (queue, state, due, id, body) VALUES (?, 0, 0, ?, ?)"
        for id in ("handled", "new"):
            body = msgspec.msgpack.encode([id, msgspec.msgpack.encode(id), 0, 0, 0, "", 0])
            execute_sql(file, statement, f"outbox\t{key}", id, body)
        statement = "INSERT INTO ccr_ids (queue, id, until) VALUES (?, 'handled', ?)"
        execute_sql(file, statement, f"inbox\t{key}", time.time() + LONG_TIMEOUT)
    queue = open_queue(store=tmp_path / "store.db")
    assert consume(queue) == ["new"]
    assert_counts(queue)
