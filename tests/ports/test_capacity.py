"""Bounded ports: backpressure, sends and the dropping policies."""

import pytest
from support import SHORT_TIMEOUT, TEST_TIMEOUT, drain, make_port, start_blocked_call, take

import ccrcore as ccr


@pytest.mark.parametrize("capacity", [1, 2, 3, 100])
def test_a_port_holds_exactly_its_capacity(capacity):
    port = ccr.Port(capacity)
    assert [port.try_post(n) for n in range(capacity + 1)] == [True] * capacity + [False]
    assert port.dropped == 0
    assert drain(port) == list(range(capacity))


@pytest.mark.parametrize(
    "free_slot",
    [
        pytest.param(lambda port: port.take(), id="take"),
        pytest.param(lambda port: port.try_take(), id="try_take"),
        pytest.param(lambda port: port.take_many(1), id="take_many"),
        pytest.param(lambda port: port.clear(), id="clear"),
        pytest.param(lambda port: ccr.batch(port, 1).wait(), id="batch"),
        pytest.param(lambda port: ccr.join([port, make_port(0)]).wait(), id="join"),
        pytest.param(lambda port: ccr.receive(port, when=bool).wait(), id="filter"),
    ],
)
def test_post_blocks_on_a_full_port_until_a_slot_is_free(free_slot):
    port = make_port("old", capacity=1)
    poster = start_blocked_call(port.post, "new")
    assert len(port) == 1
    free_slot(port)
    poster.result()
    assert drain(port) == ["new"]


def test_a_post_that_times_out_has_delivered_nothing():
    port = make_port("old", capacity=1)
    with pytest.raises(TimeoutError):
        port.post("new", timeout=SHORT_TIMEOUT)
    assert port.take() == "old"
    assert len(port) == 0


def test_send_adds_its_item(wait_mode):
    port = ccr.Port()
    assert wait_mode.run(port.send("item")) is None
    assert drain(port) == ["item"]


def test_send_delivers_nothing_until_it_is_awaited():
    port = ccr.Port()
    send = port.send("item")
    assert len(port) == 0
    send.wait()
    assert len(port) == 1


def test_waiting_senders_are_admitted_in_fifo_order(wait_mode):
    port = make_port(0, capacity=1)
    sends = [wait_mode.start_pending(port.send(number)) for number in (1, 2, 3)]
    assert len(port) == 1
    assert take(port, 4) == [0, 1, 2, 3]
    assert [send.result() for send in sends] == [None] * 3


def test_send_wakes_a_taker(wait_mode):
    port = ccr.Port(capacity=1)
    taker = start_blocked_call(port.take)
    wait_mode.run(port.send("item"))
    assert taker.result() == "item"


def test_backpressure_bounds_the_queue_depth(dispatcher):
    port = ccr.Port(capacity=3)

    async def produce():
        for number in range(500):
            await port.send(number)
        port.close()

    async def consume():
        return [(number, len(port)) async for number in port]

    dispatcher.spawn(produce)
    numbers, depths = zip(*dispatcher.spawn(consume).result(TEST_TIMEOUT), strict=True)
    assert numbers == tuple(range(500))
    assert max(depths) <= 3


@pytest.mark.parametrize(
    ("overflow", "expected_content"), [("drop_oldest", [3, 4]), ("drop_newest", [0, 1])]
)
def test_a_dropping_port_never_blocks_and_counts_drops(overflow, expected_content):
    port = make_port(*range(5), capacity=2, overflow=overflow)
    assert port.dropped == 3
    assert drain(port) == expected_content


@pytest.mark.parametrize(
    ("overflow", "expected_content"), [("drop_oldest", "new"), ("drop_newest", "old")]
)
def test_a_send_to_a_dropping_port_never_waits(wait_mode, overflow, expected_content):
    port = make_port("old", capacity=1, overflow=overflow)
    wait_mode.run(port.send("new"))
    assert port.dropped == 1
    assert drain(port) == [expected_content]


@pytest.mark.parametrize(
    ("overflow", "expected_result"), [("drop_oldest", True), ("drop_newest", False)]
)
def test_try_post_returns_whether_its_item_was_enqueued(overflow, expected_result):
    port = make_port("old", capacity=1, overflow=overflow)
    assert port.try_post("new") is expected_result
    assert port.dropped == 1
