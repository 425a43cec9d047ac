"""Behavior common to all one-shot arbiters: results, handlers, reuse and non-use."""

import warnings

import pytest
from support import (
    LONG_TIMEOUT,
    TEST_TIMEOUT,
    InjectedError,
    block_workers,
    drain,
    get_thread_name,
    make_closed_port,
    make_port,
    raise_injected_error,
    start_blocked_call,
    wrap_as_kind,
)

import ccrcore as ccr

# Each entry: a factory of a ready arbiter, its result without a handler, its handler's arguments.
READY_ARBITERS = {
    "receive": (lambda *handler: ccr.receive(make_port(1), *handler), 1, (1,)),
    "batch": (lambda *handler: ccr.batch(make_port(1, 2), 2, *handler), [1, 2], ([1, 2],)),
    "join": (lambda *handler: ccr.join([make_port(1), make_port(2)], *handler), (1, 2), (1, 2)),
    "after": (lambda *handler: ccr.after(0, *handler), None, ()),
    "when_closed": (lambda *handler: ccr.when_closed(make_closed_port(), *handler), None, ()),
}


@pytest.mark.parametrize("name", READY_ARBITERS)
def test_an_arbiter_without_a_handler_returns_its_items(wait_mode, name):
    make_arbiter, value, _ = READY_ARBITERS[name]
    assert wait_mode.run(make_arbiter()) == value


@pytest.mark.parametrize("name", READY_ARBITERS)
def test_an_arbiter_returns_the_result_of_its_handler(wait_mode, kind, name):
    make_arbiter, _, arguments = READY_ARBITERS[name]
    arbiter = make_arbiter(wrap_as_kind(kind, lambda *args: ("handled", args)))
    assert wait_mode.run(arbiter) == ("handled", arguments)


def test_a_handlers_failure_is_raised_to_the_waiter_and_the_item_is_consumed(wait_mode, kind):
    port = make_port(1, 2)
    with pytest.raises(InjectedError):
        wait_mode.run(ccr.receive(port, wrap_as_kind(kind, raise_injected_error)))
    assert drain(port) == [2]


def test_a_handler_may_wait_for_another_port(wait_mode, waiter):
    outer, inner = ccr.Port(), ccr.Port()
    wait = wait_mode.start_pending(ccr.receive(outer, waiter))
    outer.post(inner)
    assert wait.is_pending()
    inner.post("item")
    assert wait.result() == "item"


def test_a_one_shot_arbiter_fires_once(wait_mode):
    port, calls = ccr.Port(), []
    wait = wait_mode.start_pending(ccr.receive(port, calls.append))
    for number in range(3):
        port.post(number)
    wait.result()
    assert calls == [0]
    assert drain(port) == [1, 2]


def test_a_waited_handler_runs_in_the_waiting_thread(kind):
    assert (
        ccr.receive(make_port(1), wrap_as_kind(kind, get_thread_name)).wait(TEST_TIMEOUT)
        == get_thread_name()
    )


def test_a_handler_runs_on_the_dispatcher_of_its_task(task_wait_mode, kind):
    assert task_wait_mode.run(
        ccr.receive(make_port(1), wrap_as_kind(kind, get_thread_name))
    ).startswith("solo-")


def test_constructing_an_arbiter_takes_nothing():
    port = make_port("item")
    arbiter = ccr.receive(port)
    assert len(port) == 1
    arbiter.wait()


@pytest.mark.needs_threads
def test_activate_has_registered_the_arbiter_when_it_returns(dispatcher):
    port = ccr.Port()
    with block_workers(dispatcher):
        first_wait = dispatcher.activate(ccr.receive(port))
        second_wait = start_blocked_call(port.take)
        port.post(1)
        port.post(2)
    assert [first_wait.result(TEST_TIMEOUT), second_wait.result()] == [1, 2]


def test_an_arbiter_can_be_reused(wait_mode):
    port = make_port(1, 2, 3, 4)
    arbiter = ccr.choice(ccr.batch(port, 2), ccr.after(LONG_TIMEOUT))
    assert [wait_mode.run(arbiter), wait_mode.run(arbiter)] == [(0, [1, 2]), (0, [3, 4])]


def test_an_arbiter_can_have_several_concurrent_waiters(wait_mode):
    port = ccr.Port()
    arbiter = ccr.receive(port)
    first, second = wait_mode.start_pending(arbiter), wait_mode.start_pending(arbiter)
    port.post(1)
    port.post(2)
    assert sorted([first.result(), second.result()]) == [1, 2]


@pytest.mark.parametrize(
    "make_arbiter",
    [
        pytest.param(lambda: ccr.Port().send(1), id="send"),
        pytest.param(lambda: ccr.sleep(1), id="sleep"),
        pytest.param(lambda: ccr.choice(ccr.Port()), id="choice"),
        *(
            pytest.param(make_arbiter, id=name)
            for name, (make_arbiter, _, _) in READY_ARBITERS.items()
        ),
    ],
)
def test_an_arbiter_dropped_unused_warns(make_arbiter):
    with pytest.warns(RuntimeWarning):
        make_arbiter()


def test_a_losing_branch_counts_as_used():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ccr.choice(make_port(1), ccr.Port().send(1), ccr.sleep(LONG_TIMEOUT)).wait()
    assert caught == []
