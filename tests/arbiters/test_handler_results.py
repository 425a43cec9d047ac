"""How a handler's return value is awaited and routed to requesters."""

import functools

import numpy as np
import pytest
from support import (
    TEST_TIMEOUT,
    InjectedError,
    drain,
    make_closed_port,
    make_port,
    run_ready_jobs,
    take,
    wrap_as_kind,
)

import ccrcore as ccr


def ask_batch(wait_mode, handler):
    """Returns the replies to two asks in a batch whose middle item is a plain post."""
    port = ccr.Port()
    first = port.ask(1)
    port.post(2)
    last = port.ask(3)
    wait_mode.run(ccr.batch(port, 3, handler))
    return first, last


@pytest.mark.parametrize("container", [list, tuple, np.array])
def test_each_requester_of_a_batch_gets_its_own_element(wait_mode, kind, container):
    replies = ask_batch(
        wait_mode, wrap_as_kind(kind, lambda items: container([10 * n for n in items]))
    )
    assert [reply.result(TEST_TIMEOUT) for reply in replies] == [10, 30]


@pytest.mark.parametrize("scalar", [None, 7, "abc", b"abc", np.float64(7), np.array(7)], ids=repr)
def test_a_scalar_goes_to_every_requester_of_a_batch(wait_mode, scalar):
    assert all(
        reply.result(TEST_TIMEOUT) is scalar for reply in ask_batch(wait_mode, lambda _: scalar)
    )


def test_an_exception_among_the_elements_fails_only_its_requester(wait_mode):
    first, last = ask_batch(wait_mode, lambda _: [InjectedError(), None, "ok"])
    assert isinstance(first.exception(TEST_TIMEOUT), InjectedError)
    assert last.result(TEST_TIMEOUT) == "ok"


@pytest.mark.parametrize("handler", [lambda items: items[:2], dict.fromkeys, set, iter])
def test_a_result_that_cannot_be_split_fails_every_requester(wait_mode, handler):
    for reply in ask_batch(wait_mode, handler):
        with pytest.raises(ValueError, match="one element for each item"):
            reply.result(TEST_TIMEOUT)


def test_the_result_of_a_task_that_a_batch_handler_returns_is_split(wait_mode):
    replies = ask_batch(wait_mode, lambda items: ccr.io.blocking(sorted, [-n for n in items]))
    assert [reply.result(TEST_TIMEOUT) for reply in replies] == [-3, -1]


def test_the_exception_of_a_cancelled_requester_is_reported(dispatcher, errors):
    port = ccr.Port()
    with dispatcher:
        port.ask(1).cancel()
        ccr.activate(ccr.batch(port, 1, lambda _: [InjectedError()]))
    assert [type(error) for error in drain(errors)] == [InjectedError]


def test_a_persistent_batch_replies_to_each_batch_separately(pool):
    port = ccr.Port()
    pool.activate(ccr.batch(port, 4, lambda items: [-n for n in items], within=0, persist=True))
    replies = [port.ask(number) for number in range(50)]
    assert [reply.result(TEST_TIMEOUT) for reply in replies] == [-n for n in range(50)]


def test_the_requesters_of_a_gather_all_get_the_whole_result(wait_mode):
    left, right = ccr.Port(), ccr.Port()
    replies = [left.ask(1), right.ask(2)]
    wait_mode.run(ccr.gather([left, right], 2, list.__add__))
    assert [reply.result(TEST_TIMEOUT) for reply in replies] == [[1, 2], [1, 2]]


def test_a_returned_arbiter_is_awaited_for_the_result(wait_mode, kind):
    port, later = ccr.Port(), ccr.Port()
    reply = port.ask("request")
    wait = wait_mode.start(
        ccr.receive(port, wrap_as_kind(kind, lambda _: ccr.receive(later, str.upper)))
    )
    later.post("value")
    assert wait.result() == reply.result(TEST_TIMEOUT) == "VALUE"


def test_a_returned_send_waits_for_capacity(dispatcher, kind):
    sink = ccr.Port(1)
    dispatcher.activate(
        ccr.receive(make_port(*range(20)), wrap_as_kind(kind, sink.send), persist=True)
    )
    assert take(sink, 20) == list(range(20))


@pytest.mark.parametrize("long_running", [False, True])
def test_a_task_waits_for_a_returned_send_but_no_other_arbiter(dispatcher, long_running):
    sink = ccr.Port()
    assert dispatcher.spawn(sink.send, 1, long_running=long_running).result(TEST_TIMEOUT) is None
    arbiter = dispatcher.spawn(ccr.receive, sink, long_running=long_running).result(TEST_TIMEOUT)
    assert arbiter.wait(0) == 1


def test_handlers_that_return_arbiters_indefinitely_raise_recursion_error(dispatcher):
    def repeat(_):
        port.post(None)
        return ccr.receive(port, repeat)

    port = make_port(None)
    assert isinstance(dispatcher.activate(repeat(None)).exception(TEST_TIMEOUT), RecursionError)


def test_a_returned_task_counts_against_an_explicit_concurrency(dispatcher):
    promises = [ccr.Promise() for _ in range(3)]
    port = make_closed_port(*promises)
    activation = dispatcher.activate(
        ccr.receive(port, lambda p: p.task, persist=True, concurrency=2)
    )
    for promise, expected_length in zip(promises, (1, 0, 0), strict=True):
        run_ready_jobs(dispatcher)
        assert (len(port), activation.done()) == (expected_length, False)
        promise.set_result()
    assert activation.result(TEST_TIMEOUT) is None


@pytest.mark.parametrize("concurrency", [None, 1])
def test_a_returned_task_is_sent_as_the_reply_without_being_awaited(dispatcher, concurrency):
    port, promise = ccr.Port(), ccr.Promise()
    activation = dispatcher.activate(
        ccr.receive(port, lambda _: promise.task, persist=True, concurrency=concurrency)
    )
    assert port.ask(None).result(TEST_TIMEOUT) is promise.task
    activation.cancel()
    assert activation.wait(TEST_TIMEOUT)
    promise.set_result()


async def async_generator(*_):
    yield


class AsyncGeneratorCallable:
    __call__ = async_generator


@pytest.mark.parametrize(
    "function",
    [
        async_generator,
        functools.partial(async_generator, 1),
        AsyncGeneratorCallable(),
        AsyncGeneratorCallable().__call__,
    ],
)
def test_an_async_generator_function_is_rejected_before_anything_is_taken(dispatcher, function):
    port = make_port("stays")
    for invalid_call in (
        lambda: ccr.receive(port, function),
        lambda: ccr.after(0, function),
        lambda: dispatcher.spawn(function),
        lambda: ccr.run(function),
        lambda: ccr.Task(function),
        lambda: dispatcher.spawn(int).then(function),
    ):
        with pytest.raises(TypeError, match="async generator"):
            invalid_call()
    with pytest.raises(TypeError, match="async"):
        ccr.io.blocking(async_generator)
    assert drain(port) == ["stays"]


def test_a_decorated_async_generator_function_fails_when_it_is_called(dispatcher):
    decorated = functools.wraps(async_generator)(lambda: async_generator())
    assert "async generator" in str(dispatcher.spawn(decorated).exception(TEST_TIMEOUT))


@pytest.mark.parametrize("long_running", [False, True])
def test_anext_with_a_default_loses_no_item(dispatcher, long_running):
    port, taken = ccr.Port(), ccr.Port()

    async def consume():
        iterator = aiter(port)
        while (item := await anext(iterator, None)) is not None:
            taken.post(item)

    task = dispatcher.spawn(consume, long_running=long_running)
    for item in range(50):
        run_ready_jobs(dispatcher)
        port.post(item)
        assert taken.take(TEST_TIMEOUT) == item
    port.close()
    task.result(TEST_TIMEOUT)
