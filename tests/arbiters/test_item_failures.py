"""Routing of the exception and the item when a persistent `when`, `key` or `on_drop` raises."""

import weakref

import pytest
from support import (
    TEST_TIMEOUT,
    InjectedError,
    WeakrefTarget,
    assert_freed,
    do_nothing,
    drain,
    make_port,
    raise_injected_error,
    run_ready_jobs,
)

import ccrcore as ccr


def check_item(item):
    return 1 if item == "valid" else raise_injected_error()


def make_filter(port):
    return ccr.receive(port, str.upper, when=check_item, persist=True)


def make_align(port, **options):
    return ccr.align([port, make_port("valid")], lambda item, _: item.upper(), **options)


ARBITERS = {
    "when": make_filter,
    "interleave": lambda port: ccr.interleave(concurrent=make_filter(port)),
    "key": lambda port: make_align(port, key=check_item, persist=True),
    "on_drop": lambda port: make_align(
        port, key="valid".__eq__, on_drop=raise_injected_error, persist=True
    ),
}


@pytest.fixture(params=ARBITERS)
def port(request, dispatcher):
    """A port whose reader raises InjectedError for any item except "valid"."""
    port = ccr.Port(1)
    dispatcher.activate(ARBITERS[request.param](port))
    return port


def test_the_requester_gets_the_failure_and_the_slot_is_freed(port):
    for _ in range(3):
        assert isinstance(port.ask("invalid", TEST_TIMEOUT).exception(TEST_TIMEOUT), InjectedError)
    assert port.ask("valid", TEST_TIMEOUT).result(TEST_TIMEOUT) == "VALID"


def test_the_causality_of_the_item_gets_the_failure(port, dispatcher):
    with ccr.causality(ccr.Port()) as caught:
        port.post("invalid")
    assert isinstance(caught.take(TEST_TIMEOUT), InjectedError)
    run_ready_jobs(dispatcher)
    assert len(port) == len(caught) == 0


def test_an_unretrieved_failure_is_reported_once_with_its_item(port, errors):
    port.post("invalid")
    assert port.ask("valid", TEST_TIMEOUT).result(TEST_TIMEOUT) == "VALID"
    (error,) = drain(errors)
    assert error.__notes__[0].endswith("failed on the item 'invalid'")


def test_the_failure_of_a_cancelled_ask_is_reported(dispatcher, errors):
    port = ccr.Port()
    port.ask("invalid").cancel()
    dispatcher.activate(make_filter(port))
    assert isinstance(errors.take(TEST_TIMEOUT), InjectedError)


def test_a_failed_item_is_freed_even_if_its_repr_raises(dispatcher, errors):
    class Unprintable(WeakrefTarget):
        __repr__ = raise_injected_error

    port = make_port(item := Unprintable())
    reference = weakref.ref(item)
    del item
    dispatcher.activate(make_filter(port))
    assert "Unprintable" in errors.take(TEST_TIMEOUT).__notes__[0]
    assert_freed(reference)


def test_a_filter_that_fails_on_the_port_of_its_own_causality_does_not_loop(dispatcher, errors):
    with ccr.causality(ccr.Port()) as caught:
        dispatcher.activate(
            ccr.receive(caught, do_nothing, when=raise_injected_error, persist=True)
        )
        dispatcher.spawn(raise_injected_error)
    assert isinstance(errors.take(TEST_TIMEOUT), InjectedError)


def test_a_filter_that_raises_cancelled_is_reported_as_a_failure(dispatcher, errors):
    def raise_cancelled(_):
        raise ccr.Cancelled

    port = make_port("invalid")
    dispatcher.activate(ccr.receive(port, do_nothing, when=raise_cancelled, persist=True))
    assert "'invalid'" in errors.take(TEST_TIMEOUT).__notes__[0]
    assert len(port) == 0


def test_a_filter_that_is_cancelled_leaves_its_item(dispatcher):
    def cancel_activation(_):
        ccr.current_task().cancel()
        raise ccr.Cancelled

    port = make_port("valid")
    task = dispatcher.activate(ccr.receive(port, do_nothing, when=cancel_activation, persist=True))
    assert task.wait(TEST_TIMEOUT)
    assert drain(port) == ["valid"]


def test_failures_of_both_key_and_on_drop_are_reported(dispatcher, errors):
    ports = [make_port("invalid"), make_port("1")]
    dispatcher.activate(
        ccr.align(ports, do_nothing, key=float, on_drop=raise_injected_error, persist=True)
    )
    group = errors.take(TEST_TIMEOUT)
    assert [type(error) for error in group.exceptions] == [ValueError, InjectedError]


def test_keys_that_cannot_be_compared_fail_every_requester(dispatcher):
    ports = [ccr.Port(), ccr.Port()]
    replies = [ports[0].ask(1), ports[1].ask("text")]
    dispatcher.activate(ccr.align(ports, do_nothing, key=lambda item: item, persist=True))
    assert [type(reply.exception(TEST_TIMEOUT)) for reply in replies] == [TypeError, TypeError]
