"""Requests: `Port.ask`."""

import pytest
from support import TEST_TIMEOUT, InjectedError, make_port, raise_injected_error, wrap_as_kind

import ccrcore as ccr


def test_an_ask_completes_with_the_result_of_the_handler(wait_mode, kind):
    port = ccr.Port()
    reply = port.ask(21)
    assert not reply.done()
    assert wait_mode.run(ccr.receive(port, wrap_as_kind(kind, lambda number: 2 * number))) == 42
    assert reply.result(TEST_TIMEOUT) == 42


def test_an_ask_fails_with_the_exception_of_the_handler(wait_mode, kind):
    port = ccr.Port()
    reply = port.ask("request")
    with pytest.raises(InjectedError) as raised:
        wait_mode.run(ccr.receive(port, wrap_as_kind(kind, raise_injected_error)))
    assert reply.exception(TEST_TIMEOUT) is raised.value


def test_each_ask_of_a_persistent_handler_gets_its_own_reply(pool, kind):
    port = ccr.Port()
    pool.activate(ccr.receive(port, wrap_as_kind(kind, str), persist=True, concurrency=4))
    replies = [port.ask(number) for number in range(50)]
    assert [reply.result(TEST_TIMEOUT) for reply in replies] == [str(n) for n in range(50)]


def test_a_persistent_handlers_failure_goes_only_to_the_requester(dispatcher, errors, kind):
    port = ccr.Port()
    dispatcher.activate(ccr.receive(port, wrap_as_kind(kind, lambda n: 1 / n), persist=True))
    with pytest.raises(ZeroDivisionError):
        port.ask(0).result(TEST_TIMEOUT)
    assert port.ask(2).result(TEST_TIMEOUT) == 0.5
    assert len(errors) == 0


def test_an_ask_can_be_awaited(dispatcher, waiter):
    port = ccr.Port()
    dispatcher.activate(ccr.receive(port, str.upper))
    assert dispatcher.spawn(waiter, port.ask("quiet")).result(TEST_TIMEOUT) == "QUIET"


@pytest.mark.parametrize(
    "take",
    [
        pytest.param(lambda port: port.take(), id="take"),
        pytest.param(lambda port: port.try_take(), id="try_take"),
        pytest.param(lambda port: port.take_many(2)[0], id="take_many"),
        pytest.param(lambda port: next(iter(port)), id="for"),
    ],
)
def test_an_ask_that_is_taken_directly_completes_with_none(take):
    port = ccr.Port()
    reply = port.ask("request")
    assert take(port) == "request"
    assert reply.result(TEST_TIMEOUT) is None


def test_an_ask_that_is_received_without_a_handler_completes_with_none(wait_mode):
    port = ccr.Port()
    wait = wait_mode.start_pending(ccr.receive(port))
    reply = port.ask("request")
    assert wait.result() == "request"
    assert reply.result(TEST_TIMEOUT) is None


def test_every_ask_in_a_batch_gets_the_reply(wait_mode):
    port = ccr.Port()
    replies = [port.ask(1), port.ask(2)]
    port.post(3)
    wait_mode.run(ccr.batch(port, 3, sum))
    assert [reply.result(TEST_TIMEOUT) for reply in replies] == [6, 6]


def test_every_ask_in_a_join_gets_the_reply(wait_mode):
    left, right = ccr.Port(), ccr.Port()
    replies = [left.ask(2), right.ask(5)]
    wait_mode.run(ccr.join([left, right], pow))
    assert [reply.result(TEST_TIMEOUT) for reply in replies] == [32, 32]


def test_a_filter_receives_the_item_of_an_ask(wait_mode):
    port = ccr.Port()
    rejected, accepted = port.ask("a"), port.ask("b")
    wait_mode.run(ccr.receive(port, str.upper, when=lambda item: item == "b"))
    assert accepted.result(TEST_TIMEOUT) == "B"
    assert not rejected.done()
    assert port.take() == "a"


def test_an_ask_fails_if_it_is_cleared():
    port = ccr.Port()
    reply = port.ask("request")
    port.clear()
    assert isinstance(reply.exception(TEST_TIMEOUT), ccr.Dropped)


def test_an_ask_fails_if_drop_oldest_evicts_it():
    port = ccr.Port(capacity=1, overflow="drop_oldest")
    reply = port.ask("request")
    port.post("newer")
    assert isinstance(reply.exception(TEST_TIMEOUT), ccr.Dropped)


def test_an_ask_fails_if_drop_newest_discards_it():
    port = make_port("older", capacity=1, overflow="drop_newest")
    assert isinstance(port.ask("request").exception(TEST_TIMEOUT), ccr.Dropped)


def test_an_ask_left_in_a_closed_port_still_gets_a_reply(wait_mode):
    port = ccr.Port()
    reply = port.ask("last")
    port.close()
    wait_mode.run(ccr.receive(port, str.upper))
    assert reply.result(TEST_TIMEOUT) == "LAST"
