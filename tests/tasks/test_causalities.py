"""A causality receives the failures of all work that originates in its `with` block."""

import _thread
import contextvars
import signal

import pytest
from support import (
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    InjectedError,
    await_value,
    do_nothing,
    drain,
    make_closed_port,
    make_port,
    raise_injected_error,
    run_ready_jobs,
    run_script,
    wrap_as_kind,
)

import ccrcore as ccr


@pytest.fixture
def error_port():
    """A causality's error port. The test must take every error that it causes."""
    port = ccr.Port()
    yield port
    assert drain(port) == []


def receives_injected_error(port):
    return isinstance(port.take(TEST_TIMEOUT), InjectedError)


def test_a_tasks_failure_is_routed_immediately_and_still_raised(dispatcher, error_port, kind):
    with ccr.causality(error_port):
        task = dispatcher.spawn(wrap_as_kind(kind, raise_injected_error))
    assert error_port.take(TEST_TIMEOUT) is task.exception(TEST_TIMEOUT)


@pytest.mark.parametrize("persist", [False, True])
@pytest.mark.parametrize(
    "post",
    [
        lambda port: port.post(1),
        lambda port: port.try_post(1),
        lambda port: port.send(1).wait(),
        lambda port: ccr.spawn(await_value, port.send(1)),
        lambda port: ccr.activate(port.send(1)),
        lambda port: ccr.post_after(port, SHORT_TIMEOUT),
        lambda port: ccr.spawn(do_nothing).then(port.post),
        lambda port: ccr.spawn(port.post, 1, long_running=True),
        lambda port: ccr.io.blocking(port.post, 1),
        lambda port: ccr.io.submit(await_value(port.send(1))),
        lambda port: ccr.io.outcome(ccr.spawn(do_nothing), port),
    ],
)
def test_a_causality_follows_a_message_through_handlers(dispatcher, error_port, post, persist):
    first, second = ccr.Port(), ccr.Port()
    dispatcher.activate(ccr.receive(first, second.post, persist=persist))
    dispatcher.activate(
        ccr.receive(second, lambda _: ccr.spawn(raise_injected_error) and None, persist=persist)
    )
    with ccr.causality(error_port):
        post(first)
    assert receives_injected_error(error_port)


def test_a_causality_follows_a_sender_that_blocked(dispatcher, error_port):
    port = make_port("first", capacity=1)
    with ccr.causality(error_port):
        dispatcher.spawn(await_value, port.send("second"))
    run_ready_jobs(dispatcher)
    assert port.take(0) == "first"
    dispatcher.activate(ccr.receive(port, raise_injected_error))
    assert receives_injected_error(error_port)


def test_a_causality_does_not_leak_to_the_next_message(dispatcher, error_port, errors, kind):
    port = ccr.Port()
    dispatcher.activate(ccr.receive(port, wrap_as_kind(kind, raise_injected_error), persist=True))
    with ccr.causality(error_port):
        port.post(1)
    port.post(2)
    assert receives_injected_error(error_port)
    assert receives_injected_error(errors)


def test_an_arbiter_activated_in_the_block_inherits_the_causality(dispatcher, error_port):
    port = ccr.Port()
    with ccr.causality(error_port):
        dispatcher.activate(ccr.receive(port, raise_injected_error, persist=True))
    port.post(1)
    assert receives_injected_error(error_port)


def test_the_item_is_unchanged_for_every_taker(wait_mode, error_port):
    with ccr.causality(error_port):
        port = make_port(*range(6))
    assert (port.take(0), port.take_many(2)) == (0, [1, 2])
    assert wait_mode.run(ccr.receive(port, when=lambda item: item == 5)) == 5
    assert wait_mode.run(ccr.batch(port, 2)) == [3, 4]


def test_the_innermost_causality_gets_the_failure_and_its_handler_uses_the_outer_one(
    dispatcher, error_port
):
    inner = ccr.Port()
    with ccr.causality(error_port), ccr.causality(inner):
        task = dispatcher.spawn(raise_injected_error)
    assert task.wait(TEST_TIMEOUT)
    assert (len(inner), len(error_port)) == (1, 0)
    dispatcher.activate(ccr.receive(inner, raise_injected_error, persist=True))
    assert receives_injected_error(error_port)


@pytest.mark.parametrize(
    "factory", [make_closed_port, lambda: make_port(0, capacity=1)], ids=["closed", "full"]
)
def test_a_port_that_cannot_take_the_failure_forwards_it_to_the_outer_causality(
    dispatcher, error_port, errors, factory
):
    with ccr.causality(error_port), ccr.causality(factory()):
        dispatcher.spawn(raise_injected_error)
    assert receives_injected_error(error_port)
    with ccr.causality(factory()):
        dispatcher.spawn(raise_injected_error)
    assert receives_injected_error(errors)


@pytest.mark.parametrize(
    "factory",
    [
        lambda ports: ccr.join(ports, raise_injected_error),
        lambda ports: ccr.join(ports, raise_injected_error, persist=True),
        lambda ports: ccr.gather(ports, 3, raise_injected_error),
        lambda ports: ccr.align(ports, raise_injected_error, key=int),
        lambda ports: ccr.choice(ccr.Port(), ccr.join(ports, raise_injected_error)),
        lambda ports: ccr.interleave(exclusive=[ccr.join(ports, raise_injected_error)]),
        lambda ports: ccr.interleave(teardown=[ccr.join(ports, raise_injected_error)]),
    ],
)
def test_a_joins_failure_reaches_each_causality_of_its_items_once(dispatcher, error_port, factory):
    other, ports = ccr.Port(), []
    for causality_port in (error_port, other, error_port):
        with ccr.causality(causality_port):
            ports.append(make_port(1))
    dispatcher.activate(factory(ports))
    assert error_port.take(TEST_TIMEOUT) is other.take(TEST_TIMEOUT)
    run_ready_jobs(dispatcher)


def test_a_joins_failure_forwarded_outward_reaches_a_shared_error_port_once(dispatcher, error_port):
    ports = []
    for _ in range(2):
        with ccr.causality(error_port), ccr.causality(make_closed_port()):
            ports.append(make_port(1))
    assert dispatcher.activate(ccr.join(ports, raise_injected_error)).wait(TEST_TIMEOUT)
    assert len(drain(error_port)) == 1


def test_a_requester_and_a_parent_take_precedence_over_the_causality(dispatcher, error_port):
    port = ccr.Port()
    dispatcher.activate(ccr.receive(port, raise_injected_error, persist=True))
    with ccr.causality(error_port):
        dispatcher.spawn(lambda: ccr.spawn(raise_injected_error, attached=True))
        assert type(error_port.take(TEST_TIMEOUT)) is ExceptionGroup
    with ccr.causality(other := ccr.Port()):
        reply = port.ask(1)
    assert isinstance(reply.exception(TEST_TIMEOUT), InjectedError)
    assert len(other) == 0


def test_a_cancellation_is_not_routed(dispatcher, error_port):
    with ccr.causality(error_port):
        task = dispatcher.spawn(await_value, ccr.Port())
    task.cancel()
    assert task.wait(TEST_TIMEOUT)
    assert len(error_port) == 0


def test_a_token_does_not_carry_one_requests_causality_to_the_next(dispatcher, error_port):
    token, requests, earlier = make_port("token"), ccr.Port(), ccr.Port()

    def handle_request(token_item, request):
        token.post(token_item)
        request()

    dispatcher.activate(ccr.join([token, requests], handle_request, persist=True))
    for causality_port, request in [(earlier, do_nothing), (error_port, raise_injected_error)]:
        with ccr.causality(causality_port):
            requests.post(request)
    assert receives_injected_error(error_port)
    run_ready_jobs(dispatcher)
    assert len(earlier) == 0


@pytest.mark.parametrize(
    ("port_count", "round_count"),
    [(1, 100_000), (2, 4000)],
    ids=["same port", "two alternating ports"],
)
def test_reposting_a_token_from_a_join_handler_grows_no_memory(port_count, round_count):
    (growth,) = run_script(f"""
        import functools, gc, sys

        tokens, requests, done = [ccr.Port() for _ in range({port_count})], ccr.Port(), ccr.Port()

        def handle_request(next_port, token, request):
            next_port.post(token)
            done.post(None)

        def count_blocks_after(round_count):
            for _ in range(round_count // 100):
                for _ in range(100):
                    with ccr.causality(ccr.Port()):
                        requests.post(None)
                ccr.batch(done, 100).wait(20)
            gc.collect()
            return sys.getallocatedblocks()

        for index, port in enumerate(tokens):
            handler = functools.partial(handle_request, tokens[index - 1])
            ccr.activate(ccr.join([port, requests], handler, persist=True))
        with ccr.causality(ccr.Port()):
            tokens[0].post("token")
        before = count_blocks_after(500)
        print(count_blocks_after({round_count}) - before)
    """)
    assert int(growth) < 1000


def test_invalid_use_is_rejected(error_port):
    with pytest.raises(TypeError, match="Port"):
        ccr.causality([])
    block = ccr.causality(error_port)
    with block, pytest.raises(RuntimeError, match="already open"), block:
        pass


def test_collecting_an_abandoned_handler_preserves_the_causality_of_the_collecting_thread(
    dispatcher,
):
    port, collector_error_port = ccr.Port(), ccr.Port()
    with ccr.causality(ccr.Port()):
        port.post("item")

    async def handler(_):
        await ccr.Port()

    async def receive_item():
        await ccr.receive(port, handler)

    body, other_context = receive_item(), contextvars.Context()
    while len(port):
        other_context.run(body.send, None)
    with ccr.causality(collector_error_port):
        body.close()
        dispatcher.spawn(raise_injected_error).wait(TEST_TIMEOUT)
    assert len(collector_error_port) == 1


def test_ctrl_c_just_after_a_handler_leaves_the_thread_outside_its_causality(dispatcher):
    port, errors = ccr.Port(), ccr.Port()
    with ccr.causality(errors):
        port.post(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        ccr.receive(port, _thread.interrupt_main).wait()
        do_nothing()  # the last point at which KeyboardInterrupt can be raised
    assert dispatcher.spawn(raise_injected_error).exception(TEST_TIMEOUT)
    assert len(errors) == 0
