"""Closing a port, and `when_closed`."""

import pytest
from support import TEST_TIMEOUT, drain, make_closed_port, make_port, start_blocked_call

import ccrcore as ccr

TAKE_CALLS = [
    pytest.param(lambda port: port.take(), id="take"),
    pytest.param(lambda port: port.take_many(5)[0], id="take_many"),
]


def test_closed_is_set_immediately_and_close_is_idempotent():
    port = make_port("item")
    assert port.closed is False
    port.close()
    port.close()
    assert port.closed is True
    assert drain(port) == ["item"]


@pytest.mark.parametrize("method", ["post", "try_post", "ask"])
@pytest.mark.parametrize("overflow", ["wait", "drop_oldest", "drop_newest"])
def test_a_post_after_close_raises_closed(method, overflow):
    port = make_port("old", capacity=1, overflow=overflow)
    port.close()
    with pytest.raises(ccr.Closed):
        getattr(port, method)("new")
    assert drain(port) == ["old"]


def test_a_send_after_close_raises_closed(wait_mode):
    port = make_closed_port()
    with pytest.raises(ccr.Closed):
        wait_mode.run(port.send("item"))
    assert len(port) == 0


@pytest.mark.parametrize("take", [*TAKE_CALLS, pytest.param(ccr.Port.try_take, id="try_take")])
def test_takers_get_the_remaining_items_then_raise_closed(take):
    port = make_closed_port("last")
    assert take(port) == "last"
    with pytest.raises(ccr.Closed):
        take(port)


def test_receivers_get_the_remaining_items_then_raise_closed(wait_mode):
    port = make_closed_port("last")
    assert wait_mode.run(ccr.receive(port)) == "last"
    with pytest.raises(ccr.Closed):
        wait_mode.run(ccr.receive(port))


@pytest.mark.parametrize("take", TAKE_CALLS)
def test_close_wakes_a_blocked_taker(take):
    port = ccr.Port()
    taker = start_blocked_call(take, port)
    port.close()
    with pytest.raises(ccr.Closed):
        taker.result()


def test_close_wakes_every_waiting_receiver(wait_mode):
    port = ccr.Port()
    waits = [wait_mode.start_pending(ccr.receive(port)) for _ in range(3)]
    port.close()
    for wait in waits:
        with pytest.raises(ccr.Closed):
            wait.result()


def test_close_fails_waiting_senders_and_posters(wait_mode):
    port = make_port("old", capacity=1)
    waits = [wait_mode.start_pending(port.send("sent")), start_blocked_call(port.post, "posted")]
    port.close()
    for wait in waits:
        with pytest.raises(ccr.Closed):
            wait.result()
    assert drain(port) == ["old"]


def test_for_ends_when_the_port_is_closed_and_drained():
    port = make_port(1)
    reader = start_blocked_call(lambda: [item for item in port])
    port.post(None)
    port.close()
    assert reader.result() == [1, None]


def test_async_for_ends_when_the_port_is_closed_and_drained(dispatcher):
    async def read():
        return [item async for item in port]

    port = make_port(1)
    reader = dispatcher.spawn(read)
    dispatcher.spawn(port.post, None)
    dispatcher.spawn(port.close)
    assert reader.result(TEST_TIMEOUT) == [1, None]


def test_when_closed_fires_for_every_waiter(wait_mode):
    port = ccr.Port()
    waits = [wait_mode.start_pending(ccr.when_closed(port)) for _ in range(3)]
    port.close()
    assert [wait.result() for wait in waits] == [None] * 3
    assert wait_mode.run(ccr.when_closed(port)) is None


@pytest.mark.parametrize("empty_port", [ccr.Port.take, ccr.Port.try_take, ccr.Port.clear])
def test_when_closed_waits_for_the_port_to_drain_and_takes_nothing(wait_mode, empty_port):
    port = ccr.Port()
    wait = wait_mode.start_pending(ccr.when_closed(port, lambda: "drained"))
    port.post("item")
    port.close()
    assert wait.is_pending()
    assert len(port) == 1
    empty_port(port)
    assert wait.result() == "drained"
