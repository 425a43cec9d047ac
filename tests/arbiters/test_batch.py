"""`batch`."""

import asyncio
import time

import pytest
from support import (
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    do_nothing,
    drain,
    make_closed_port,
    make_port,
    take,
)

import ccrcore as ccr
from ccrcore.native import WordPort
from ccrcore.queue import LifoQueue, Queue, SimpleQueue
from ccrcore.testing import Simulation


def test_a_batch_takes_exactly_its_count(wait_mode):
    port = make_port(*range(5))
    assert wait_mode.run(ccr.batch(port, 3)) == [0, 1, 2]
    assert drain(port) == [3, 4]


@pytest.mark.parametrize("within", [None, LONG_TIMEOUT])
def test_a_batch_takes_nothing_until_it_is_complete(wait_mode, within):
    port = make_port(1)
    wait = wait_mode.start_pending(ccr.batch(port, 3, within=within))
    port.post(2)
    assert wait.is_pending()
    assert drain(port) == [1, 2]
    for number in (3, 4, 5):
        port.post(number)
    assert wait.result() == [3, 4, 5]


def test_a_batch_may_be_as_large_as_the_capacity(wait_mode):
    port = ccr.Port(capacity=100)
    wait = wait_mode.start_pending(ccr.batch(port, 100))
    for number in range(100):
        port.post(number)
    assert wait.result() == list(range(100))


def test_within_delivers_a_partial_batch(wait_mode):
    started = time.monotonic()
    assert wait_mode.run(ccr.batch(make_port(1, 2), 10, within=SHORT_TIMEOUT)) == [1, 2]
    assert time.monotonic() - started >= SHORT_TIMEOUT


def test_within_counts_from_the_first_item(wait_mode):
    port = ccr.Port()
    wait = wait_mode.start_pending(ccr.batch(port, 10, within=SHORT_TIMEOUT))
    ccr.sleep(2 * SHORT_TIMEOUT).wait()
    assert wait.is_pending()
    posted = time.monotonic()
    port.post("first")
    assert wait.result() == ["first"]
    assert time.monotonic() - posted >= SHORT_TIMEOUT


def test_later_items_do_not_extend_the_within_deadline(wait_mode):
    port = ccr.Port()
    wait = wait_mode.start_pending(ccr.batch(port, 10**6, within=5 * SHORT_TIMEOUT))
    periodic_timer = ccr.post_every(port, SHORT_TIMEOUT / 2, "item")
    try:
        assert set(wait.result()) == {"item"}
    finally:
        periodic_timer.cancel()


def test_within_never_delivers_an_empty_list(wait_mode):
    port = ccr.Port()
    wait = wait_mode.start_pending(ccr.batch(port, 10, within=SHORT_TIMEOUT))
    port.post("first")
    if port.try_take() is None:  # This thread was preempted, and the batch took the item.
        assert wait.result() == ["first"]
        return
    ccr.sleep(2 * SHORT_TIMEOUT).wait()
    port.post("second")
    assert wait.result() == ["second"]


def test_closing_the_port_delivers_a_partial_batch(wait_mode):
    port = make_port(1, 2)
    wait = wait_mode.start_pending(ccr.batch(port, 3))
    port.close()
    assert wait.result() == [1, 2]


def test_a_batch_of_a_closed_and_drained_port_raises_closed(wait_mode):
    with pytest.raises(ccr.Closed):
        wait_mode.run(ccr.batch(make_closed_port(), 3))


@pytest.mark.parametrize(("count", "last"), [(6, []), (7, [[6]])])
def test_a_persistent_batch_delivers_its_last_partial_batch_and_ends(pool, count, last):
    port, batches = make_port(*range(count)), []
    task = pool.activate(ccr.batch(port, 3, batches.append, persist=True))
    port.close()
    assert task.result(TEST_TIMEOUT) is None
    assert batches == [[0, 1, 2], [3, 4, 5], *last]


def test_a_persistent_batch_restarts_within_for_each_batch(dispatcher):
    port, batches = make_port(1, 2, 3, 4), ccr.Port()
    dispatcher.activate(ccr.batch(port, 3, batches.post, within=SHORT_TIMEOUT, persist=True))
    assert take(batches, 2) == [[1, 2, 3], [4]]
    posted = time.monotonic()
    port.post(5)
    assert batches.take(TEST_TIMEOUT) == [5]
    assert time.monotonic() - posted >= SHORT_TIMEOUT


@pytest.mark.parametrize("make_source", [ccr.Port, WordPort, Queue, LifoQueue, SimpleQueue])
def test_within_survives_restarts_of_the_wait(make_source):
    with Simulation() as simulation:
        source = make_source()
        with pytest.raises(TimeoutError):
            ccr.batch(source, 5, within=10).wait(100)
        (source.post if isinstance(source, ccr.Port) else source.put)(1)
        for _ in range(3):
            assert ccr.choice(ccr.batch(source, 5, within=10), ccr.after(3)).wait()[0] == 1
        assert ccr.batch(source, 5, within=10).wait() == [1]
        assert simulation.now == 110


def test_within_survives_restarts_of_an_asyncio_wait():
    async def poll_batch():
        arbiter = ccr.choice(
            ccr.batch(make_port(1), 5, within=5 * SHORT_TIMEOUT), ccr.after(SHORT_TIMEOUT)
        )
        while (outcome := await arbiter)[0] != 0:
            pass
        return outcome[1]

    assert asyncio.run(asyncio.wait_for(poll_batch(), TEST_TIMEOUT)) == [1]


@pytest.mark.parametrize("use_interleave", [False, True])
def test_leftover_items_keep_their_arrival_time_behind_a_slow_handler(use_interleave):
    async def record_batch(items):
        calls.append((simulation.now, items))
        await ccr.sleep(6)

    with Simulation() as simulation:
        port, calls = ccr.Port(), []
        arbiter = ccr.batch(port, 2, record_batch, within=10, persist=True)
        ccr.activate(ccr.interleave(exclusive=arbiter) if use_interleave else arbiter)
        for item in "abcde":
            port.post(item)
            ccr.sleep(1).wait()
        ccr.sleep(100).wait()
    assert calls == [(1, ["a", "b"]), (7, ["c", "d"]), (14, ["e"])]


def test_within_counts_from_the_oldest_item_that_another_taker_left():
    with Simulation() as simulation:
        port = ccr.Port()
        task = ccr.activate(ccr.batch(port, 5, within=10))
        for item in "abc":
            port.post(item)
            ccr.sleep(2).wait()
        assert ccr.receive(port, when=lambda item: item == "c").wait() == "c"
        assert port.take() == "a"
        assert (task.result(), simulation.now) == (["b"], 12)


def test_items_that_precede_the_first_timed_batch_count_from_its_creation():
    with Simulation() as simulation:
        port = make_port(*range(101))
        ccr.sleep(50).wait()
        arbiter = ccr.batch(port, 100, within=10)
        ccr.sleep(4).wait()
        assert len(arbiter.wait()) == 100
        assert (arbiter.wait(), simulation.now) == ([100], 60)


def test_an_arrival_on_another_clock_counts_from_the_first_wait():
    arbiter = ccr.batch(make_port(1), 5, within=10)
    with Simulation() as simulation:
        assert (arbiter.wait(), simulation.now) == ([1], 10)


def test_an_interleave_keeps_its_order_across_timed_and_untimed_ports():
    with Simulation():
        timed, untimed, calls = ccr.Port(), ccr.Port(), []
        branches = [ccr.batch(timed, 1, calls.extend, within=9), ccr.receive(untimed, calls.append)]
        ccr.activate(ccr.interleave(exclusive=branches))
        for number, port in enumerate([untimed, timed, timed, untimed, timed]):
            port.post(number)
    assert calls == list(range(5))


@pytest.mark.parametrize("overflow", ["wait", "drop_oldest"])
def test_a_timed_batch_fires_when_its_port_is_full(wait_mode, overflow):
    port = make_port(1, 2, capacity=3, overflow=overflow)
    wait = wait_mode.start_pending(ccr.batch(port, 500, within=LONG_TIMEOUT))
    port.post(3)
    assert wait.result() == [1, 2, 3]


def test_a_timed_batch_does_not_delay_the_posters_of_a_small_port(dispatcher):
    port = ccr.Port(8)
    dispatcher.activate(ccr.batch(port, 500, do_nothing, within=LONG_TIMEOUT, persist=True))
    for number in range(80):
        port.post(number, TEST_TIMEOUT)
