"""Posting and taking."""

import threading
import time
from datetime import timedelta

import pytest
from support import (
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    drain,
    make_port,
    start_blocked_call,
    take,
    wait_until,
)

import ccrcore as ccr


@pytest.mark.parametrize("count", [1, 2, 3, 31, 32, 33, 64, 65, 5000])
def test_items_are_taken_in_fifo_order(count):
    port = ccr.Port()
    for _ in range(3):
        for number in range(count):
            port.post(number)
        assert len(port) == count
        assert take(port, count) == list(range(count))
        assert len(port) == 0


@pytest.mark.parametrize(
    "item", [None, False, (), (1, 2), ValueError(), StopIteration(1), ccr.Closed(), ccr.Port()]
)
def test_any_object_is_delivered_unchanged(wait_mode, item):
    port = ccr.Port()
    wait = wait_mode.start_pending(ccr.batch(port, 1))
    port.post(item)
    assert wait.result()[0] is item


@pytest.mark.parametrize("item", [None, (), (1, 2), ValueError(), StopIteration(1), ccr.Port()])
@pytest.mark.parametrize("ready", [True, False])
def test_await_returns_any_object_unchanged(dispatcher, item, ready):
    async def await_into_list():
        return [await port]

    port = make_port(item) if ready else ccr.Port()
    task = dispatcher.spawn(await_into_list)
    if not ready:
        dispatcher.spawn(port.post, item)
    assert task.result(TEST_TIMEOUT)[0] is item


def test_take_waits_for_a_post():
    port = ccr.Port()
    taker = start_blocked_call(port.take)
    port.post("item")
    assert taker.result() == "item"


def test_try_take_returns_the_oldest_item_or_the_default():
    port = ccr.Port()
    assert port.try_take() is None
    assert port.try_take("default") == "default"
    assert port.try_post(None) is True
    assert port.try_post(2) is True
    assert port.try_take(default="default") is None
    assert port.try_take() == 2


def test_take_many_returns_the_available_items_up_to_the_limit():
    port = make_port(*range(5))
    assert port.take_many(3) == [0, 1, 2]
    assert port.take_many(3) == [3, 4]


def test_take_many_waits_for_one_item_only():
    port = ccr.Port()
    taker = start_blocked_call(port.take_many, 10)
    port.post("item")
    assert taker.result() == ["item"]


@pytest.mark.parametrize("timeout", [SHORT_TIMEOUT, timedelta(seconds=SHORT_TIMEOUT)])
@pytest.mark.parametrize(
    "call",
    [
        pytest.param(lambda timeout: ccr.Port().take(timeout), id="take"),
        pytest.param(lambda timeout: ccr.Port().take_many(2, timeout), id="take_many"),
        pytest.param(lambda timeout: make_port(0, capacity=1).post(1, timeout), id="post"),
        pytest.param(lambda timeout: ccr.receive(ccr.Port()).wait(timeout), id="wait"),
    ],
)
def test_a_timeout_raises_and_is_never_early(call, timeout):
    started = time.monotonic()
    with pytest.raises(TimeoutError):
        call(timeout)
    assert time.monotonic() - started >= SHORT_TIMEOUT


def test_a_timeout_of_zero_polls():
    port = make_port(1, 2, 3)
    assert port.take(timeout=0) == 1
    assert ccr.receive(port).wait(timeout=0) == 2
    assert port.take_many(5, timeout=0) == [3]
    with pytest.raises(TimeoutError):
        port.take(timeout=0)


@pytest.mark.parametrize("timeout", [1e12, 1e300, float("inf"), timedelta.max])
def test_a_huge_timeout_does_not_overflow(timeout):
    port = ccr.Port()
    taker = start_blocked_call(port.take, timeout)
    port.post("item")
    assert taker.result() == "item"


def test_an_empty_port_is_truthy():
    assert ccr.Port()


def test_clear_discards_all_items_and_returns_the_count():
    port = make_port(*range(100))
    assert port.clear() == 100
    assert port.clear() == 0
    port.post("next")
    assert drain(port) == ["next"]


def test_port_is_generic_at_run_time():
    port = ccr.Port[int](capacity=1)
    assert isinstance(port, ccr.Port)
    assert [port.try_post(1), port.try_post(2)] == [True, False]


def test_repr_contains_the_port_name():
    assert "frames" in repr(ccr.Port(name="frames"))


def test_a_port_is_an_implicit_receive(task_wait_mode):
    port = ccr.Port()
    wait = task_wait_mode.start_pending(port)
    port.post("item")
    assert wait.result() == "item"


def test_waiters_are_matched_in_fifo_order(wait_mode):
    port = ccr.Port()
    waits = [wait_mode.start_pending(ccr.receive(port)) for _ in range(4)]
    for number, wait in enumerate(waits):
        port.post(number)
        assert wait.result() == number


def test_an_unsatisfied_waiter_does_not_block_later_waiters(wait_mode):
    port = ccr.Port()
    first_wait = wait_mode.start_pending(ccr.batch(port, 2))
    second_wait = wait_mode.start_pending(ccr.receive(port))
    port.post(1)
    assert second_wait.result() == 1
    port.post(2)
    port.post(3)
    assert first_wait.result() == [2, 3]


@pytest.mark.needs_threads
def test_a_waiter_is_not_starved_by_try_take(wait_mode):
    port = ccr.Port()
    wait = wait_mode.start_pending(ccr.receive(port))

    def try_deliver_to_waiter():
        port.post("item")
        return port.try_take() is None

    wait_until(try_deliver_to_waiter)
    assert wait.result() == "item"


@pytest.mark.parametrize("poster", ["thread", "worker"])
@pytest.mark.parametrize("persist", [False, True])
def test_post_never_runs_a_handler_on_the_callers_stack(dispatcher, poster, persist):
    port, seen, local = ccr.Port(), ccr.Port(), threading.local()

    def post():
        local.posting = True
        port.post(None)
        local.posting = False

    def handler(_):
        seen.post(getattr(local, "posting", False))

    dispatcher.activate(ccr.receive(port, handler, persist=persist))
    if poster == "thread":
        post()
    else:
        dispatcher.spawn(post)
    assert seen.take(TEST_TIMEOUT) is False


def test_a_finalizer_may_post_to_the_port_that_is_discarding_it():
    port = ccr.Port(capacity=2, overflow="drop_oldest")

    class PostingFinalizer:
        def __del__(self):
            port.post("finalized")

    port.post(PostingFinalizer())
    port.post(1)
    port.post(2)
    assert set(drain(port)) == {2, "finalized"}

    port.post(PostingFinalizer())
    assert port.clear() == 1
    assert drain(port) == ["finalized"]
