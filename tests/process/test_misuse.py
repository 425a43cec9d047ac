"""Misuse raises an error that names the cause."""

import math
from datetime import timedelta

import pytest
from support import TEST_TIMEOUT, do_nothing, drain, make_port

import ccrcore as ccr

# A rejected arbiter is dropped unused, which warns.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

COUNT_CALLS = {
    "capacity": lambda count: ccr.Port(count),
    "limit": lambda count: make_port(1).take_many(count),
    "count": lambda count: ccr.batch(ccr.Port(), count),
    "concurrency": lambda count: ccr.receive(
        ccr.Port(), do_nothing, persist=True, concurrency=count
    ),
    "threads": lambda count: ccr.Dispatcher(count),
}

# The ports are ready and the tasks have ended, so no fast path may skip the check.
TIMEOUT_CALLS = {
    "take": lambda time: make_port(1).take(time),
    "take_many": lambda time: make_port(1).take_many(1, time),
    "post": lambda time: ccr.Port().post(1, time),
    "wait": lambda time: ccr.receive(make_port(1)).wait(time),
    "result": lambda time: create_ended_task().result(time),
    "exception": lambda time: create_ended_task().exception(time),
    "task wait": lambda time: create_ended_task().wait(time),
    "within": lambda time: ccr.batch(ccr.Port(), 2, within=time),
    "after": lambda time: ccr.after(time),
    "sleep": lambda time: ccr.sleep(time),
    "timeout": lambda time: ccr.timeout(time),
    "post_after": lambda time: ccr.post_after(ccr.Port(), time),
    "post_every": lambda time: ccr.post_every(ccr.Port(), time),
}

CALLBACK_CALLS = {
    "receive": lambda invalid: ccr.receive(ccr.Port(), invalid),
    "when": lambda invalid: ccr.receive(ccr.Port(), when=invalid),
    "batch": lambda invalid: ccr.batch(ccr.Port(), 2, invalid),
    "join": lambda invalid: ccr.join([ccr.Port()], invalid),
    "after": lambda invalid: ccr.after(1, invalid),
    "when_closed": lambda invalid: ccr.when_closed(ccr.Port(), invalid),
    "spawn": lambda invalid: ccr.spawn(invalid),
    "run": lambda invalid: ccr.run(invalid),
    "Task": lambda invalid: ccr.Task(invalid),
    "add_done_callback": lambda invalid: create_ended_task().add_done_callback(invalid),
    "Dispatcher": lambda invalid: ccr.Dispatcher(1, on_error=invalid),
    "DispatcherQueue": lambda invalid: ccr.DispatcherQueue("queue", on_error=invalid),
}

PORT_CALLS = {
    "receive": lambda invalid: ccr.receive(invalid),
    "batch": lambda invalid: ccr.batch(invalid, 2),
    "join": lambda invalid: ccr.join([ccr.Port(), invalid]),
    "when_closed": lambda invalid: ccr.when_closed(invalid),
    "choice": lambda invalid: ccr.choice(ccr.Port(), invalid),
    "activate": lambda invalid: ccr.activate(invalid),
    "post_after": lambda invalid: ccr.post_after(invalid, 1),
    "post_every": lambda invalid: ccr.post_every(invalid, 1),
}


def create_ended_task():
    promise = ccr.Promise()
    promise.set_result(None)
    return promise.task


@pytest.mark.parametrize("name", COUNT_CALLS)
def test_an_invalid_count_is_rejected_by_name(name):
    for count in (0, -1):
        with pytest.raises(ValueError, match=name):
            COUNT_CALLS[name](count)
    for count in (1.5, "2"):
        with pytest.raises(TypeError, match=name):
            COUNT_CALLS[name](count)


@pytest.mark.parametrize("name", TIMEOUT_CALLS)
def test_an_invalid_time_is_rejected(name):
    for time in (-1, -math.inf, math.nan, timedelta(seconds=-1)):
        with pytest.raises(ValueError, match=r"timeout|seconds|within"):
            TIMEOUT_CALLS[name](time)
    with pytest.raises(TypeError, match=r"timeout|seconds|within"):
        TIMEOUT_CALLS[name]("1")


def test_a_period_of_zero_is_rejected():
    with pytest.raises(ValueError, match=r"seconds|period"):
        ccr.post_every(ccr.Port(), 0)


@pytest.mark.parametrize("name", CALLBACK_CALLS)
def test_a_non_callable_is_rejected_immediately(name):
    with pytest.raises(TypeError, match="callable"):
        CALLBACK_CALLS[name](42)


@pytest.mark.parametrize("invalid", [None, []])
@pytest.mark.parametrize("name", PORT_CALLS)
def test_a_non_port_is_rejected_immediately(name, invalid):
    with pytest.raises(TypeError, match=rf"{type(invalid).__name__}|None"):
        PORT_CALLS[name](invalid)


def test_an_unknown_overflow_policy_is_rejected():
    with pytest.raises(ValueError, match="overflow"):
        ccr.Port(1, overflow="explode")


def test_a_batch_larger_than_the_capacity_of_its_port_is_rejected():
    with pytest.raises(ValueError, match=r"capacity|hold"):
        ccr.batch(ccr.Port(capacity=2), 3)


def test_a_join_that_needs_more_than_the_capacity_of_a_port_is_rejected():
    port = ccr.Port(capacity=1)
    with pytest.raises(ValueError, match=r"capacity|hold"):
        ccr.join([port, ccr.Port(), port])


def test_an_empty_join_or_choice_is_rejected():
    with pytest.raises(ValueError, match="port"):
        ccr.join([])
    with pytest.raises(ValueError, match="branch"):
        ccr.choice()


def test_a_persistent_branch_is_rejected():
    with pytest.raises(ValueError, match="persist"):
        ccr.choice(ccr.Port(), ccr.receive(ccr.Port(), do_nothing, persist=True))


def test_a_persistent_arbiter_cannot_be_awaited_or_waited_for(dispatcher, waiter):
    port = make_port("stays")
    arbiter = ccr.receive(port, do_nothing, persist=True)
    with pytest.raises(ValueError, match="persist"):
        dispatcher.spawn(waiter, arbiter).result(TEST_TIMEOUT)
    with pytest.raises(ValueError, match="persist"):
        arbiter.wait(TEST_TIMEOUT)
    assert drain(port) == ["stays"]


def test_a_promise_fails_only_with_an_exception():
    promise = ccr.Promise()
    with pytest.raises(TypeError, match=r"(?i)exception"):
        promise.set_exception("not an exception")
    promise.set_result("still open")


def test_awaiting_a_foreign_object_raises_at_the_await(dispatcher):
    class Foreign:
        def __await__(self):
            yield self

    async def expect_type_error():
        with pytest.raises(TypeError, match="Foreign"):
            await Foreign()
        return await make_port("continued")

    assert dispatcher.spawn(expect_type_error).result(TEST_TIMEOUT) == "continued"


def test_yielding_a_foreign_object_raises_at_the_yield(dispatcher):
    def expect_type_error():
        with pytest.raises(TypeError, match=r"int|42"):
            yield 42
        return (yield make_port("continued"))

    assert dispatcher.spawn(expect_type_error).result(TEST_TIMEOUT) == "continued"


def test_a_closed_dispatcher_rejects_work(dispatcher):
    queue, port = ccr.DispatcherQueue("queue", dispatcher), make_port("stays")
    dispatcher.close()
    for target in (dispatcher, queue):
        with pytest.raises(RuntimeError, match="closed"):
            target.spawn(do_nothing)
        with pytest.raises(RuntimeError, match="closed"):
            target.activate(ccr.receive(port))
    with pytest.raises(RuntimeError, match="closed"):
        ccr.DispatcherQueue("late", dispatcher)
    with pytest.raises(RuntimeError, match="closed"), dispatcher:
        pass
    assert drain(port) == ["stays"]


@pytest.mark.parametrize(
    ("cls", "use"),
    [
        pytest.param(ccr.Port, lambda port: port.post(1), id="Port.post"),
        pytest.param(ccr.Port, lambda port: port.take(0), id="Port.take"),
        pytest.param(ccr.Port, lambda port: ccr.receive(port).wait(0), id="receive"),
        pytest.param(ccr.Task, lambda task: task.start(), id="Task.start"),
        pytest.param(ccr.Task, lambda task: task.result(0), id="Task.result"),
        pytest.param(ccr.Task, lambda task: ccr.choice(task).wait(0), id="choice"),
        pytest.param(ccr.Promise, lambda promise: promise.set_result(1), id="Promise"),
        pytest.param(ccr.Dispatcher, lambda dispatcher: dispatcher.spawn(int), id="spawn"),
        pytest.param(ccr.Dispatcher, lambda dispatcher: dispatcher.close(), id="close"),
        pytest.param(ccr.DispatcherQueue, lambda queue: queue.spawn(int), id="DispatcherQueue"),
    ],
)
def test_an_object_whose_init_never_ran_raises_runtime_error(cls, use):
    with pytest.raises(RuntimeError, match="__init__"):
        use(cls.__new__(cls))
