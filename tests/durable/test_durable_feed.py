"""A durable queue feeding a port."""

import gc

import pytest
from support import (
    LONG_TIMEOUT,
    TEST_TIMEOUT,
    InjectedError,
    drain,
    raise_injected_error,
    take,
    wait_until,
)
from support.durable import assert_counts, consume, make_retry_policy

import ccrcore as ccr
from ccrcore.durable import PoisonMessage, Transaction


def test_fed_messages_join_and_commit_together(open_queue, dispatcher):
    orders, payments, output = open_queue("orders"), open_queue("payments"), open_queue("out")
    ports = [ccr.Port(), ccr.Port()]

    def match(order, payment):
        with Transaction(order, payment):
            order.send(output, [order.body, payment.body])

    dispatcher.activate(ccr.join(ports, match, persist=True))
    with orders.feed(ports[0]), payments.feed(ports[1]):
        orders.send_many(range(40))
        payments.send_many(range(100, 140))
        assert consume(output, 40) == [[n, 100 + n] for n in range(40)]
    assert_counts(orders)
    assert_counts(payments)


def test_only_prefetch_messages_are_leased_until_one_is_settled(open_queue):
    queue, port = open_queue(retry=make_retry_policy(9)), ccr.Port()
    queue.send_many(range(5))
    with queue.feed(port, prefetch=2):
        first, second = take(port, 2)
        assert_counts(queue, ready=3, leased=2)
        first.abort()
        with port.take(TEST_TIMEOUT) as again:
            assert (again.body, again.attempt) == (0, 2)
        with second, port.take(TEST_TIMEOUT) as third:
            assert third.body == 2


@pytest.mark.parametrize("capacity", [None, 1])
def test_stopping_releases_unreceived_messages_and_uses_no_attempt(open_queue, capacity):
    queue, port = open_queue(), ccr.Port(capacity and capacity + 1)
    port.post("not ours")
    queue.send_many(range(3))
    with queue.feed(port):
        wait_until(lambda: len(port) > 1)
    assert drain(port) == ["not ours"]
    assert_counts(queue, ready=3)
    with queue.receive(TEST_TIMEOUT) as message:
        assert (message.body, message.attempt) == (0, 1)


def test_a_message_that_its_receiver_drops_is_redelivered(open_queue):
    queue, port = open_queue(lease=0.3), ccr.Port()
    queue.send(1)
    with queue.feed(port, prefetch=1):
        port.take(TEST_TIMEOUT)
        wait_until(lambda: gc.collect() >= 0 and len(port))
        with port.take(0) as message:
            assert message.attempt == 2


@pytest.mark.parametrize("closing", ["port", "queue"])
def test_a_feed_ends_with_its_port_or_its_queue(open_queue, closing):
    queue, port = open_queue(), ccr.Port()
    feed = queue.feed(port)
    {"port": port, "queue": queue}[closing].close()
    assert feed.task.result(TEST_TIMEOUT) is None


def test_a_feed_fails_on_a_poison_message_under_fault(open_queue, caplog):
    queue, port = open_queue(retry=make_retry_policy(1, "fault")), ccr.Port()
    queue.send(1)
    feed = queue.feed(port)
    port.take(TEST_TIMEOUT).abort()
    assert feed.task.wait(TEST_TIMEOUT)
    assert "stopped feeding" in caplog.text
    with pytest.raises(PoisonMessage):
        feed.stop()


def test_a_dropping_port_is_refused(open_queue):
    with pytest.raises(ValueError, match="drops"):
        open_queue().feed(ccr.Port(1, overflow="drop_oldest"))


def test_stopping_a_feed_from_inside_a_transaction_does_not_wait(open_queue):
    queue = open_queue()
    with queue.feed(ccr.Port()) as feed:
        queue.transact(lambda _: feed.stop())
        assert feed.task.result(TEST_TIMEOUT) is None


def test_a_feed_ends_with_a_port_that_still_holds_a_message(open_queue):
    queue, port = open_queue(), ccr.Port()
    queue.send(1)
    feed = queue.feed(port)
    wait_until(lambda: len(port))
    port.close()
    assert feed.task.result(TEST_TIMEOUT) is None
    port.take(0).commit()
    assert_counts(queue)


@pytest.mark.parametrize("is_batch", [False, True])
def test_a_failed_handlers_message_is_aborted_and_the_failure_is_still_reported(
    open_queue, dispatcher, errors, is_batch
):
    queue, port = open_queue(retry=make_retry_policy(2)), ccr.Port()
    queue.send_many(range(3))
    dispatcher.activate(
        ccr.batch(port, 1, raise_injected_error, persist=True)
        if is_batch
        else ccr.receive(port, raise_injected_error, persist=True)
    )
    with queue.feed(port, prefetch=1):
        assert [type(error) for error in take(errors, 6)] == [InjectedError] * 6
        assert_counts(queue, poison=3)
    assert {letter.reason for letter in queue.letters("poison")} == {"InjectedError: boom"}


def test_a_handler_that_returns_leaves_its_message_leased(open_queue, dispatcher):
    queue, port, forwarded = open_queue(), ccr.Port(), ccr.Port()
    queue.send(1)
    activation = dispatcher.activate(ccr.receive(port, forwarded.post))
    with queue.feed(port):
        activation.result(TEST_TIMEOUT)
        assert_counts(queue, leased=1)
        forwarded.take(0).commit()


def test_a_cancelled_handlers_message_is_released(open_queue, dispatcher):
    queue, port, attempts = open_queue(), ccr.Port(), ccr.Port()

    async def handle_slowly(message):
        attempts.post(message.attempt)
        await ccr.sleep(LONG_TIMEOUT)

    queue.send(1)
    activation = dispatcher.activate(ccr.receive(port, handle_slowly))
    with queue.feed(port):
        assert attempts.take(TEST_TIMEOUT) == 1
        activation.cancel()
        with port.take(TEST_TIMEOUT) as message:
            assert message.attempt == 1
