"""Consuming from RabbitMQ: prefetch, crashes, timeouts, alarms and signals."""

import contextlib
import ctypes
import signal
import threading
import time

import pytest
from support import LONG_TIMEOUT, SHORT_TIMEOUT, TEST_TIMEOUT, ThreadCall, wait_until
from support.broker_fixtures import (
    channel,
    consume_until_prefetching,
    get_virtual_host,
    inspect_queue,
    location,
    proxy,
    raise_memory_alarm,
)
from support.durable import (
    assert_counts,
    consume,
    fail_next,
    make_retry_policy,
    run_child,
    start_child,
)
from support.signal_injection import inject_at_each_bytecode

import ccrcore as ccr
from ccrcore.durable import DurableQueue, RetryPolicy, StorageError
from ccrcore.durable._amqp import backend, fetcher
from ccrcore.durable._backend import Failure

__all__ = ["channel", "location", "proxy"]  # fixtures

pytestmark = pytest.mark.broker

BACKLOG_SIZE = 600


def receive_attempts(queue, count):
    """The attempt number of each body."""
    attempts = {}
    for _ in range(count):
        with queue.receive(TEST_TIMEOUT) as message:
            attempts[message.body] = message.attempt
    return attempts


def test_a_waiting_receiver_is_subscribed(open_queue, channel):
    queue = open_queue()
    waiting = ThreadCall(consume, queue)
    wait_until(lambda: inspect_queue(channel).consumer_count == 1)
    channel.basic_publish("", "jobs", b"\x07")
    assert waiting.result() == [7]


def test_a_backlog_is_prefetched_in_order_up_to_a_bound(open_queue, channel, monkeypatch):
    monkeypatch.setattr(fetcher, "_PREFETCH_BUFFER_TIMEOUT", LONG_TIMEOUT)
    queue = open_queue()
    queue.send_many(range(BACKLOG_SIZE))
    bodies = consume_until_prefetching(queue)
    remaining_count = BACKLOG_SIZE - len(bodies)
    assert_counts(queue, ready=remaining_count)
    prefetched_count = remaining_count - inspect_queue(channel).message_count
    assert 0 < prefetched_count <= fetcher.MAX_PREFETCH_COUNT
    assert bodies + consume(queue, remaining_count) == list(range(BACKLOG_SIZE))


@pytest.mark.parametrize("state", ["busy", "idle", "closed"])
def test_prefetched_messages_go_to_other_consumers_with_no_attempt_used(open_queue, state):
    queue, other = open_queue(), open_queue()
    queue.send_many(range(BACKLOG_SIZE))
    consumed_count = len(consume_until_prefetching(queue))
    with contextlib.ExitStack() as stack:
        if state == "busy":
            stack.enter_context(queue.receive(TEST_TIMEOUT))
            consumed_count += 1
        elif state == "closed":
            queue.close()
        attempts = receive_attempts(other, BACKLOG_SIZE - consumed_count)
    assert attempts == dict.fromkeys(range(consumed_count, BACKLOG_SIZE), 1)
    assert_counts(other)


def test_an_isolated_message_excludes_the_next_for_at_most_a_lease(location, open_queue):
    queue = open_queue(lease=0.2)
    queue.send_many(range(2))
    run_child(location, "held = open_queue().receive_many(2); kill_self()", -signal.SIGKILL)
    with queue.receive(TEST_TIMEOUT) as first, queue.receive(TEST_TIMEOUT) as second:
        assert (first.body, second.body) == (0, 1)


def test_a_crashed_message_does_not_wait_for_prefetching_to_end(open_queue, channel, monkeypatch):
    monkeypatch.setattr(fetcher, "_PREFETCH_BUFFER_TIMEOUT", LONG_TIMEOUT)
    monkeypatch.setattr(fetcher, "_PREFETCH_CLAIM_TIMEOUT", LONG_TIMEOUT)
    queue = open_queue()
    queue.send_many(range(BACKLOG_SIZE))
    channel.basic_get("jobs")
    bodies = consume_until_prefetching(queue)
    channel.close()  # the broker returns message 0, as after a crash
    bodies += consume(queue, BACKLOG_SIZE - len(bodies))
    assert sorted(bodies) == list(range(BACKLOG_SIZE))


@pytest.mark.parametrize("remaining_count", [0, 2])
def test_closing_after_a_burst_of_commits_redelivers_none(open_queue, remaining_count):
    for _ in range(8):  # the broker buffers acknowledgements only while its disk lags
        queue = open_queue()
        queue.send_many(range(100 + remaining_count))
        # The older message prevents one acknowledgement for the whole batch.
        with queue.receive(TEST_TIMEOUT), queue.receive_many(99, TEST_TIMEOUT) as batch:
            assert len(batch) == 99
        queue.close()
        other = open_queue()
        assert_counts(other, ready=remaining_count)
        expected = dict.fromkeys(range(100, 100 + remaining_count), 1)
        assert receive_attempts(other, remaining_count) == expected
        other.close()


def test_a_queue_with_a_single_active_consumer_is_consumed(open_queue, channel):
    arguments = {"x-queue-type": "quorum", "x-single-active-consumer": True}
    channel.queue_declare("jobs", durable=True, arguments=arguments)
    queue = open_queue()
    queue.send_many(range(BACKLOG_SIZE))
    with queue.receive(TEST_TIMEOUT) as first:
        attempts = {first.body: first.attempt} | receive_attempts(queue, BACKLOG_SIZE - 1)
    assert attempts == dict.fromkeys(range(BACKLOG_SIZE), 1)
    assert_counts(queue)


def test_a_forked_child_does_not_keep_a_dead_consumers_message(location, open_queue):
    queue = open_queue()
    queue.send(1)
    program = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        message = open_queue(lease=3600).receive()
        if os.fork():
            kill_self()
        sys.stdin.read()
        os._exit(0)
    """
    with start_child(location, program) as process:
        assert process.wait(TEST_TIMEOUT) == -signal.SIGKILL
        assert receive_attempts(queue, 1) == {1: 2}


def test_a_receiver_that_timed_out_keeps_no_message(open_queue):
    queue, other = open_queue(), open_queue()
    with pytest.raises(TimeoutError):
        queue.receive(0.3)
    other.send_many(range(3))
    assert receive_attempts(other, 3) == {0: 1, 1: 1, 2: 1}


def test_crashes_poison_the_message_that_causes_them_and_no_prefetched_one(location, open_queue):
    queue = open_queue(retry=make_retry_policy(1))
    queue.send_many(range(200))
    program = """
        queue = open_queue(retry=RetryPolicy(0, 0))
        while True:
            with queue.receive() as message:
                if message.body == 100:
                    print(len(queue._backend._leases.list_buffered()))
                    kill_self()
    """
    [buffered_count] = run_child(location, program, -signal.SIGKILL)
    assert int(buffered_count) > 0
    run_child(location, program, -signal.SIGKILL)
    assert receive_attempts(queue, 99) == dict.fromkeys(range(101, 200), 1)
    assert [(each.body, each.attempts) for each in queue.letters("poison")] == [(100, 1)]


def test_a_crash_does_not_poison_a_message_pushed_to_an_idle_receiver(location, open_queue):
    queue = open_queue(retry=make_retry_policy(1))
    program = """
        from ccrcore.durable._amqp import fetcher
        fetcher.BUFFER_TIMEOUT = 3600
        queue = open_queue(retry=RetryPolicy(0, 0))
        try:
            queue.receive(0.5)
        except TimeoutError:
            queue.send("pushed")
        while not queue._backend._leases.list_buffered():
            pass
        kill_self()
    """
    run_child(location, program, -signal.SIGKILL)
    assert receive_attempts(queue, 1) == {"pushed": 1}


def test_a_lease_survives_a_c_call_that_holds_the_gil(open_queue):
    queue = open_queue(lease=1)
    queue.send(1)
    with queue.receive(TEST_TIMEOUT):
        ctypes.PyDLL(None).sleep(5)  # the broker disconnects after 3 s of silence
    assert_counts(queue)


def test_a_retry_waits_for_its_backoff_and_a_permanent_failure_has_none(open_queue):
    queue = open_queue(retry=RetryPolicy(backoff=0.6))
    queue.send(1)
    start_time = time.time()
    fail_next(queue)
    [delivery] = queue._backend.claim(1, TEST_TIMEOUT)
    assert (delivery.attempt, time.time() >= start_time + 0.3) == (2, True)
    queue._backend.abort([delivery], Failure("declared", "the traceback", is_permanent=True))
    [letter] = queue._backend.list_letters("poison", None)
    assert (letter.attempts, letter.reason, letter.traceback) == (2, "declared", "the traceback")
    assert start_time < letter.time <= time.time()


def test_closing_the_stop_port_ends_a_claim(open_queue, channel):
    queue, stop = open_queue(), ccr.Port()
    waiting = ThreadCall(queue._backend.claim, 1, None, stop)
    wait_until(lambda: inspect_queue(channel).consumer_count == 1)
    stop.close()
    assert waiting.result() == []


@pytest.mark.parametrize("is_connected", [False, True])
def test_calls_return_while_the_network_delivers_nothing(proxy, is_connected, monkeypatch):
    monkeypatch.setattr(backend, "RELEASE_TIMEOUT", SHORT_TIMEOUT)
    queue = DurableQueue(proxy.url, "jobs", lease=LONG_TIMEOUT)  # heartbeats would take 3 minutes
    if is_connected:
        queue.counts()
    monkeypatch.setattr(backend, "REPLY_TIMEOUT", SHORT_TIMEOUT)
    proxy.is_forwarding.clear()
    for timeout in (0, SHORT_TIMEOUT):
        with pytest.raises(TimeoutError):
            ThreadCall(queue.receive, timeout).result()
    with pytest.raises(StorageError, match="no message was confirmed"):
        ThreadCall(queue.send, 1).result()
    ThreadCall(queue.close).result()


def test_an_alarm_blocks_no_receive_and_duplicates_no_message(broker, open_queue, monkeypatch):
    queue = open_queue(retry=make_retry_policy(1))
    queue.send_many(["poison", "bad", "good"])
    fail_next(queue)
    with raise_memory_alarm(broker), monkeypatch.context() as patch:
        patch.setattr(backend, "REPLY_TIMEOUT", 0.5)
        fail_next(queue)
        assert consume(queue) == ["good"]
        with pytest.raises(StorageError, match="alarm"):
            queue.send_many([bytes(2**20)] * 32)
        with pytest.raises(StorageError, match="alarm"):
            queue.letters("poison")
    assert_counts(queue, poison=2)
    assert [letter.body for letter in queue.letters("poison")] == ["poison", "bad"]


def test_a_connection_limit_is_transient(broker, broker_url, open_queue):
    queue = open_queue()
    queue.send(1)
    limit = f"vhost-limits/{get_virtual_host(broker_url)}/max-connections"
    broker.api("PUT", limit, {"value": 1})
    with pytest.raises(TimeoutError):
        queue.receive(0.3)
    broker.api("DELETE", limit)
    assert consume(queue) == [1]


@pytest.mark.parametrize("operation", ["claim", "commit", "release"])
def test_a_signal_leaks_no_lease_and_counts_no_attempt(open_queue, operation):
    queue = open_queue()
    source = queue._backend

    def scenario():
        queue.send(1)
        deliveries = [] if operation == "claim" else list(source.claim(1, TEST_TIMEOUT))

        def claim():
            deliveries[:] = source.claim(1, TEST_TIMEOUT)

        yield {
            "claim": claim,
            "commit": lambda: source.commit(deliveries, (), ()),
            "release": lambda: source.release(deliveries),
        }[operation]
        is_committed = bool(deliveries) and not deliveries[0].message.is_unacked
        source.release(deliveries)
        if operation != "commit" or not is_committed:
            assert receive_attempts(queue, 1) == {1: 1}
        assert not source._leases.leased

    inject_at_each_bytecode(scenario)
    assert_counts(queue)


def test_a_call_that_interrupts_another_raises_deadlock(open_queue):
    queue = open_queue()
    with queue._backend._leases.lock:
        assert queue._backend.is_reentrant_call()
        with pytest.raises(ccr.Deadlock):
            queue.counts()
    assert not queue._backend.is_reentrant_call()


def test_closing_ends_every_thread(location, tmp_path):
    threads = set(threading.enumerate())
    with DurableQueue(location.address, "jobs", store=tmp_path / "store.db") as queue:
        queue.send(1)
        assert consume(queue) == [1]
    names = ("ccr-amqp", "ccr-heartbeat", "ccr-fetcher", "ccr-mover", "ccr-outbox")
    wait_until(lambda: all(each.name not in names for each in set(threading.enumerate()) - threads))
