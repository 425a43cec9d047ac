"""What every back end of the durable queues must do."""

import dataclasses
import gc
import signal
import sqlite3
import time
from datetime import UTC, datetime, timedelta

import pytest
from support import (
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    InjectedError,
    ThreadCall,
    raise_injected_error,
)
from support.durable import (
    assert_counts,
    consume,
    execute_sql,
    fail_next,
    make_retry_policy,
    run_child,
)

import ccrcore as ccr
from ccrcore.durable import PoisonMessage, RetryPolicy, Transaction, Unsendable

SHORT_LEASE = 0.5


@dataclasses.dataclass
class Order:
    number: int
    items: tuple[str, ...]


def test_messages_are_delivered_in_order_with_their_ids(open_queue):
    queue = open_queue()
    ids = [queue.send("a"), *queue.send_many([None, {"b": [1, 2.5, b"c"]}])]
    assert_counts(queue, ready=3)
    for id, body in zip(ids, ["a", None, {"b": [1, 2.5, b"c"]}], strict=True):
        with queue.receive(TEST_TIMEOUT) as message:
            assert (message.id, message.body, message.attempt) == (id, body, 1)
    assert_counts(queue)


def test_queues_are_separate(open_queue):
    one, other = open_queue("one"), open_queue("other")
    one.send(1, id="same")
    other.send(2, id="same")
    assert (consume(other), consume(one)) == ([2], [1])


@pytest.mark.parametrize("timeout", [0, SHORT_TIMEOUT])
def test_an_empty_queue_times_out(open_queue, timeout):
    with pytest.raises(TimeoutError):
        open_queue().receive(timeout)


def test_a_message_outlives_its_killed_sender(location, open_queue):
    run_child(location, "open_queue().send('kept'); kill_self()", -signal.SIGKILL)
    assert consume(open_queue()) == ["kept"]


def test_a_waiting_receiver_gets_another_processes_message(location, open_queue):
    waiting = ThreadCall(consume, open_queue())
    run_child(location, "with open_queue() as queue: queue.send('hello')")
    assert waiting.result() == ["hello"]


def test_a_repeated_id_is_dropped_even_after_the_first_was_handled(open_queue):
    queue = open_queue()
    queue.send("first", id="x")
    queue.send("again", id="x")
    assert consume(queue) == ["first"]
    queue.send_many(["again", "second", "again"], ids=["x", "y", "y"])
    queue.send("last")
    assert consume(queue, 2) == ["second", "last"]


def test_an_id_may_be_used_again_after_the_window(open_queue):
    queue = open_queue(dedup_window=SHORT_TIMEOUT)
    queue.send(1, id="x")
    assert consume(queue) == [1]
    time.sleep(2 * SHORT_TIMEOUT)
    queue.send(2, id="x")
    assert consume(queue) == [2]


def test_a_delayed_message_waits_and_blocks_no_other(open_queue):
    queue = open_queue()
    queue.send("late", delay=LONG_TIMEOUT)
    start = time.time()
    queue.send("soon", delay=0.1)
    assert consume(queue) == ["soon"]
    assert time.time() >= start + 0.1
    assert_counts(queue, delayed=1)


def test_an_expired_message_goes_to_the_dead_letters(open_queue):
    queue = open_queue()
    queue.send("stale", ttl=SHORT_TIMEOUT)
    queue.send("fresh", ttl=LONG_TIMEOUT)
    time.sleep(2 * SHORT_TIMEOUT)
    assert consume(queue) == ["fresh"]
    assert_counts(queue, dead=1)
    assert [(x.body, x.reason) for x in queue.letters("dead")] == [("stale", "expired")]
    assert queue.requeue("dead") == 1
    assert consume(queue) == ["stale"]


def test_a_leased_message_is_not_delivered_to_another_receiver(open_queue):
    queue = open_queue()
    queue.send(1)
    with queue.receive(TEST_TIMEOUT):
        assert_counts(queue, leased=1)
        with pytest.raises(TimeoutError):
            open_queue().receive(SHORT_TIMEOUT)


def test_sends_and_sql_commit_with_the_message_or_not_at_all(open_queue):
    queue, output = open_queue(retry=make_retry_policy(9)), open_queue("out")
    execute_sql(queue, "CREATE TABLE seen (attempt)")
    queue.send("job")

    def handle(finish):
        with queue.receive(TEST_TIMEOUT) as message:
            message.send(output, message.attempt)
            message.on_commit(
                lambda db: db.execute("INSERT INTO seen VALUES (?)", [message.attempt])
            )
            finish(message)

    with pytest.raises(InjectedError):
        handle(raise_injected_error)
    with pytest.raises(InjectedError):
        handle(lambda message: message.on_commit(raise_injected_error))
    with pytest.raises(sqlite3.OperationalError, match="no such table"):
        handle(lambda message: message.on_commit(lambda db: db.execute("DELETE FROM missing")))
    handle(lambda message: message.abort())
    handle(lambda message: assert_counts(output))
    assert execute_sql(queue, "SELECT * FROM seen") == [(5,)]
    assert consume(output) == [5]
    assert_counts(queue)
    assert_counts(output)


def test_a_settled_message_refuses_further_operations(open_queue):
    queue = open_queue()
    queue.send(1)
    with queue.receive(TEST_TIMEOUT) as message:
        message.commit()
    for call in (message.commit, message.abort, lambda: message.send(queue, 2)):
        with pytest.raises(RuntimeError, match="already"):
            call()


def test_a_message_gets_every_attempt_of_every_cycle_and_is_then_poison(open_queue):
    queue = open_queue(retry=RetryPolicy(retries=1, cycles=2, cycle_delay=SHORT_TIMEOUT, backoff=0))
    id = queue.send("bad")
    assert [fail_next(queue).attempt for _ in range(6)] == [1, 2, 3, 4, 5, 6]
    assert_counts(queue, poison=1)
    [letter] = queue.letters("poison")
    assert letter[:4] == (id, "bad", 6, "ZeroDivisionError: on purpose")


def test_a_message_between_cycles_is_delayed_and_blocks_no_other(open_queue):
    queue = open_queue(retry=RetryPolicy(retries=1, cycle_delay=LONG_TIMEOUT, backoff=0))
    queue.send("bad")
    fail_next(queue)
    fail_next(queue)
    queue.send("good")
    assert consume(queue) == ["good"]
    assert_counts(queue, delayed=1)


@pytest.mark.parametrize(
    ("on_poison", "expected_counts"),
    [("move", {"poison": 1}), ("drop", {}), ("reject", {"dead": 1})],
)
def test_on_poison_determines_the_final_state_of_a_message(open_queue, on_poison, expected_counts):
    queue = open_queue(retry=make_retry_policy(1, on_poison))
    queue.send_many(["bad", "good"])
    fail_next(queue)
    assert consume(queue) == ["good"]
    assert_counts(queue, **expected_counts)


def test_fault_keeps_the_message_until_it_is_set_aside(open_queue):
    queue = open_queue(retry=make_retry_policy(1, "fault"))
    id = queue.send("bad")
    fail_next(queue)
    for _ in range(2):
        with pytest.raises(PoisonMessage, match="on purpose") as caught:
            queue.receive(TEST_TIMEOUT)
        assert caught.value.id == id
    queue.send("good")
    assert queue.set_aside(id)
    assert not queue.set_aside(id)
    assert consume(queue) == ["good"]
    assert_counts(queue, poison=1)


def test_letters_are_requeued_and_purged_by_id_or_all_at_once(open_queue):
    queue = open_queue(retry=make_retry_policy(1))
    queue.send_many(range(4), ids=list("abcd"))
    for _ in range(4):
        fail_next(queue)
    assert_counts(queue, poison=4)
    assert [letter.id for letter in queue.letters("poison", 2)] == ["a", "b"]
    assert queue.purge("poison", []) == queue.purge("dead") == 0
    assert queue.purge("poison", ["a", "unknown"]) == 1
    assert queue.requeue("poison", ["c"]) == 1
    with queue.receive(TEST_TIMEOUT) as message:
        assert (message.id, message.attempt) == ("c", 1)
    assert queue.purge("poison") == 2
    assert_counts(queue)


def test_a_message_that_kills_its_process_is_poisoned_and_the_rest_of_its_batch_is_not(
    location, open_queue
):
    queue = open_queue(retry=make_retry_policy(2))
    queue.send_many(["before", "crash", "after"])
    consumer = f"""
        queue = open_queue(retry=RetryPolicy(1, 0, backoff=0), lease={SHORT_LEASE})
        while True:
            with queue.receive_many(10) as batch:
                if any(message.body == "crash" for message in batch):
                    kill_self()
                for message in batch:
                    message.send(open_queue("done"), message.body)
    """
    for _ in range(2):
        run_child(location, consumer, -signal.SIGKILL)
    assert consume(open_queue("done")) == ["before"]
    assert consume(queue) == ["after"]
    while not queue.counts().poison:
        with pytest.raises(TimeoutError):
            queue.receive(SHORT_TIMEOUT)
    assert [(x.body, x.attempts) for x in queue.letters("poison")] == [("crash", 2)]


@pytest.mark.parametrize("claim", ["queue.receive_many(3)", "[queue.receive() for _ in 'abc']"])
def test_a_crash_does_not_use_the_last_attempt_of_a_co_leased_message(location, open_queue, claim):
    queue = open_queue(retry=make_retry_policy(1))
    queue.send_many(["before", "crash", "after"])
    assert_counts(queue, ready=3)
    prelude = f"queue = open_queue(retry=RetryPolicy(0, 0), lease={SHORT_LEASE})"
    run_child(location, f"{prelude}; held = {claim}; kill_self()", -signal.SIGKILL)
    assert_counts(queue, ready=3)
    with queue.receive_many(3, TEST_TIMEOUT) as batch:
        assert [(message.body, message.attempt) for message in batch] == [("before", 1)]
    run_child(location, f"{prelude}; held = queue.receive_many(3); kill_self()", -signal.SIGKILL)
    assert_counts(queue, ready=2)
    assert consume(queue) == ["after"]
    assert [(x.body, x.attempts) for x in queue.letters("poison")] == [("crash", 1)]


def test_a_message_that_was_alone_in_a_crash_gets_no_extra_attempt(location, open_queue):
    queue = open_queue(retry=make_retry_policy(1))
    queue.send_many(["crash", "next"])
    run_child(
        location, f"held = open_queue(lease={SHORT_LEASE}).receive(); kill_self()", -signal.SIGKILL
    )
    assert_counts(queue, ready=2)
    assert consume(queue) == ["next"]
    assert [(x.body, x.attempts) for x in queue.letters("poison")] == [("crash", 1)]


def test_a_live_handlers_lease_renews_itself(open_queue):
    queue, other_queue = open_queue(lease=SHORT_LEASE), open_queue(lease=SHORT_LEASE)
    queue.send(1)
    with queue.receive(TEST_TIMEOUT), pytest.raises(TimeoutError):
        other_queue.receive(2.5 * SHORT_LEASE)
    assert_counts(queue)


def test_a_message_that_is_dropped_unsettled_is_redelivered(open_queue):
    queue = open_queue(lease=SHORT_LEASE)
    queue.send(1)
    queue.receive(TEST_TIMEOUT)
    gc.collect()
    with queue.receive(TEST_TIMEOUT) as message:
        assert message.attempt == 2


def test_a_typed_queue_returns_its_type(open_queue):
    queue = open_queue(type=Order)
    queue.send(Order(1, ("tea",)))
    assert consume(queue) == [Order(1, ("tea",))]


def test_one_unsendable_body_stops_the_whole_batch(open_queue):
    queue = open_queue(max_size=100)
    for bad in (object(), b"x" * 100, (1, 2)):
        with pytest.raises(Unsendable):
            queue.send_many(["fine", bad])
    assert_counts(queue)


def test_an_undecodable_body_goes_to_poison_unchanged_and_the_next_is_handled(open_queue):
    open_queue().send("text")
    queue = open_queue(type=int, retry=make_retry_policy(3, "drop"))
    queue.send(7)
    assert consume(queue) == [7]
    assert_counts(queue, poison=1)
    [letter] = queue.letters("poison")
    assert (letter.body, letter.raw) == (None, b"\xa4text")
    assert "cannot be decoded" in letter.reason


def test_a_failed_batch_is_tried_again_one_by_one(open_queue):
    queue = open_queue(retry=make_retry_policy(9))
    queue.send_many(range(3))
    assert_counts(queue, ready=3)
    with pytest.raises(InjectedError), queue.receive_many(10, TEST_TIMEOUT) as batch:
        batch_size = len(batch)
        raise_injected_error()
    seen = []
    while len(seen) < 3:
        with queue.receive_many(10, TEST_TIMEOUT) as batch:
            assert len(batch) == 1 or all(message.attempt == 1 for message in batch)
            seen += [(message.body, message.attempt) for message in batch]
    assert sorted(seen) == [(body, 2 if body < batch_size else 1) for body in range(3)]


def test_messages_of_two_queues_commit_together(open_queue):
    left, right = (
        open_queue("left", retry=make_retry_policy(9)),
        open_queue("right", retry=make_retry_policy(9)),
    )
    left.send(1)
    right.send(2)
    with (
        pytest.raises(InjectedError),
        Transaction(left.receive(TEST_TIMEOUT), right.receive(TEST_TIMEOUT)) as transaction,
    ):
        transaction[1].on_commit(raise_injected_error)
    with Transaction(left.receive(TEST_TIMEOUT), right.receive(TEST_TIMEOUT)) as transaction:
        assert [message.attempt for message in transaction] == [2, 2]
    assert_counts(left)
    assert_counts(right)


def test_closing_wakes_receivers_and_releases_leased_messages(open_queue):
    queue = open_queue()
    queue.send(1)
    message = queue.receive(TEST_TIMEOUT)
    waiting = [ThreadCall(queue.receive) for _ in range(3)]
    queue.close()
    for call in (*(each.result for each in waiting), message.commit, lambda: queue.send(2)):
        with pytest.raises(ccr.Closed):
            call()
    assert consume(open_queue()) == [1]


def test_many_threads_handle_each_message_once(open_queue):
    queue = open_queue()

    def work(start):
        seen = []
        for body in range(start, start + 50):
            queue.send(body)
            seen += consume(queue)
        return seen

    workers = [ThreadCall(work, start) for start in range(0, 400, 50)]
    assert sorted(body for worker in workers for body in worker.result()) == list(range(400))
    assert_counts(queue)


def test_a_lower_priority_is_delivered_first_and_each_keeps_its_order(location, open_queue):
    queue = open_queue()
    bodies = [[priority, index] for index in range(3) for priority in (5, 0, -5)]
    for body in bodies:
        queue.send(body, priority=body[0])
    assert_counts(queue, ready=len(bodies))
    received = consume(queue, len(bodies))
    assert sorted(received, key=lambda body: body[0]) == sorted(bodies)
    if not location.address.startswith("amqp"):  # RabbitMQ interleaves its two levels
        assert received == sorted(bodies)


@pytest.mark.parametrize(
    ("arguments", "error_type"),
    [
        ({"priority": 1.5}, TypeError),
        ({"priority": False}, TypeError),
        ({"priority": 2**31}, ValueError),
        ({"priority": -(2**31) - 1}, ValueError),
        ({"connection": "shop.db"}, TypeError),
    ],
)
def test_a_bad_send_argument_is_named(open_queue, arguments, error_type):
    queue = open_queue()
    with pytest.raises(error_type, match=next(iter(arguments))):
        queue.send(1, **arguments)
    assert_counts(queue)


def test_a_retry_waits_for_its_backoff_and_blocks_no_other_message(open_queue):
    queue = open_queue(retry=RetryPolicy(backoff=LONG_TIMEOUT))
    queue.send_many(["bad", "good"])
    fail_next(queue)
    assert consume(queue) == ["good"]
    assert_counts(queue, delayed=1)


def test_each_backoff_doubles(open_queue):
    queue = open_queue(retry=RetryPolicy(backoff=0.1))
    queue.send("bad")
    message = queue.receive(TEST_TIMEOUT)
    for min_delay in (0.05, 0.1, 0.2):  # jitter shortens a delay by up to half
        start_time = time.time()
        message.abort()
        message = queue.receive(TEST_TIMEOUT)
        assert time.time() - start_time >= min_delay - 0.001  # stored times are in milliseconds


def test_each_id_reports_whether_its_message_was_a_duplicate(open_queue):
    queue = open_queue()
    first_id = queue.send(1, id="x")
    ids = [first_id, queue.send(1, id=first_id), *queue.send_many([1, 2, 2], ids=["x", "y", "y"])]
    assert [id.is_duplicate for id in ids] == [False, True, True, False, True]
    with queue.receive(TEST_TIMEOUT) as message:
        ids = [message.send(queue, 3, id=id) for id in ("y", "z")]
    assert [id.is_duplicate for id in ids] == [True, False]


def test_purge_deletes_the_deduplication_ids_of_its_messages(open_queue):
    queue = open_queue(retry=make_retry_policy(1))
    queue.send("bad", id="x")
    fail_next(queue)
    assert_counts(queue, poison=1)
    assert queue.send("corrected", id="x").is_duplicate
    assert queue.purge("poison") == 1
    assert not queue.send("corrected", id="x").is_duplicate
    assert consume(queue) == ["corrected"]


def test_a_letter_has_the_root_cause_the_traceback_and_the_time(open_queue):
    def look_up_price():
        try:
            {}["tea"]
        except KeyError as error:
            raise InjectedError("x" * 100_000) from error

    def price_order():
        try:
            look_up_price()
        except InjectedError as error:
            raise ExceptionGroup("pricing", [error, ValueError("\udc80")]) from None

    queue = open_queue(retry=make_retry_policy(1))
    queue.send("bad")
    start_time = datetime.now(UTC) - timedelta(seconds=1)
    with pytest.raises(ExceptionGroup), queue.receive(TEST_TIMEOUT):
        price_order()
    assert_counts(queue, poison=1)
    [letter] = queue.letters("poison")
    assert letter.reason.endswith("; caused by KeyError: 'tea'; ValueError: \\udc80")
    assert "in look_up_price" in letter.traceback
    assert len(letter.traceback) <= 8000
    assert start_time <= letter.time <= datetime.now(UTC)


def test_undecodable_messages_are_logged_in_a_bounded_number_of_lines(open_queue, caplog):
    open_queue().send_many([{"name\nforged line": 1}] * 40)
    queue = open_queue(type=Order, fsync=False)
    queue.send(Order(1, ()))
    assert consume(queue) == [Order(1, ())]
    assert_counts(queue, poison=40)
    assert len(caplog.messages) == 12
    assert all("to poison" in line and "\n" not in line for line in caplog.messages)


def test_an_undecodable_backlog_does_not_postpone_the_timeout(open_queue):
    @dataclasses.dataclass
    class SlowToRefuse:
        def __post_init__(self):
            time.sleep(0.1)
            raise ValueError("refused")

    open_queue().send_many([{}] * 20)
    queue = open_queue(type=SlowToRefuse)
    assert_counts(queue, ready=20)
    with pytest.raises(TimeoutError):
        queue.receive(SHORT_TIMEOUT)
    assert queue.counts().poison <= 3
