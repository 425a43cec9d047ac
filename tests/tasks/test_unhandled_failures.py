"""Unretrieved failures are raised by `close`, and by a persistent arbiter's task."""

import asyncio
import gc
import weakref

import pytest
from support import (
    TEST_TIMEOUT,
    InjectedError,
    WeakrefTarget,
    await_value,
    do_nothing,
    drain,
    make_closed_port,
    make_port,
    raise_injected_error,
    wait_until,
    wrap_as_kind,
)

import ccrcore as ccr


def raise_item(item):
    raise InjectedError(item)


def get_items(group):
    return [error.args[0] for error in group.exceptions]


def create_cancelled_task():
    task = ccr.Task(int)
    task.cancel()
    return task


FAILURE_SOURCES = {
    "dropped task": lambda: ccr.spawn(raise_injected_error) and None,
    "kept task": lambda: ccr.spawn(raise_injected_error),
    "task of a queue": lambda: ccr.DispatcherQueue("queue", ccr.current_dispatcher()).spawn(
        raise_injected_error
    ),
    "one-shot handler": lambda: ccr.activate(ccr.receive(make_port(1), raise_injected_error)),
    "persistent handler": lambda: ccr.activate(
        ccr.receive(make_port(1), raise_injected_error, persist=True)
    ),
    "interleave": lambda: ccr.activate(
        ccr.interleave(exclusive=ccr.receive(make_port(1), raise_injected_error))
    ),
    "done callback": lambda: ccr.spawn(do_nothing).add_done_callback(raise_injected_error),
    "promise": lambda: ccr.Promise().set_exception(InjectedError),
    "blocking call": lambda: ccr.io.blocking(raise_injected_error),
    "asyncio call": lambda: ccr.io.submit(await_value(ccr.after(0, raise_injected_error))),
}


@pytest.mark.parametrize("source", FAILURE_SOURCES)
def test_leaving_the_block_raises_a_failure_that_was_logged_once(source, caplog):
    with pytest.RaisesGroup(InjectedError), ccr.Dispatcher(1) as dispatcher:
        _kept = FAILURE_SOURCES[source]()
    dispatcher.close()
    assert len(caplog.records) == 1


def test_a_failure_that_on_error_received_is_not_raised(errors):
    with ccr.Dispatcher(1, on_error=errors.post):
        activation = ccr.activate(ccr.receive(make_port(1), raise_injected_error, persist=True))
    assert activation.result(0) is None
    assert [type(error) for error in drain(errors)] == [InjectedError]


def test_the_exception_of_the_block_itself_is_raised_with_a_note():
    with pytest.raises(KeyError, match="also logged 1 unhandled"), ccr.Dispatcher(1):
        ccr.spawn(raise_injected_error).wait()
        raise KeyError


def test_the_first_hundred_failures_are_kept_and_the_rest_are_counted():
    dispatcher = ccr.Dispatcher(1)
    for first_item in (0, 130):
        items = make_closed_port(*range(first_item, first_item + 130))
        assert dispatcher.activate(ccr.receive(items, raise_item, persist=True)).wait(TEST_TIMEOUT)
        gc.collect()
    with pytest.raises(ExceptionGroup, match="160 more") as raised:
        dispatcher.close()
    assert len(set(get_items(raised.value))) == 100


def test_retrieving_an_activations_group_removes_only_its_failures_from_the_dispatcher(kind):
    with pytest.raises(ExceptionGroup) as raised, ccr.Dispatcher(1):
        activation = ccr.activate(
            ccr.receive(make_closed_port(*range(120)), wrap_as_kind(kind, raise_item), persist=True)
        )
        group = activation.exception(TEST_TIMEOUT)
        ccr.spawn(raise_item, "other")
    assert activation.status is ccr.TaskStatus.FAULTED
    assert get_items(group) == list(range(100))
    assert "20 more" in group.__notes__[0]
    assert get_items(raised.value) == ["other"]


@pytest.mark.parametrize("ending", ["stop", "cancel"])
def test_an_activation_that_failed_is_faulted_however_it_ends(ending):
    with ccr.Dispatcher(1):
        activation = ccr.activate(ccr.receive(make_port(1), raise_injected_error, persist=True))
        activation.idle().wait(TEST_TIMEOUT)
        getattr(activation, ending)()
        assert pytest.RaisesGroup(InjectedError).matches(activation.exception(TEST_TIMEOUT))


@pytest.mark.parametrize("persist", [False, True])
def test_another_tasks_cancellation_fails_a_handler(dispatcher, errors, kind, persist):
    port = make_port(create_cancelled_task())
    dispatcher.activate(ccr.receive(port, wrap_as_kind(kind, ccr.Task.result), persist=persist))
    dispatcher.close()
    (error,) = drain(errors)
    assert "was not cancelled" in str(error)
    assert isinstance(error.__cause__, ccr.Cancelled)


async def await_cancelled_future():
    future = asyncio.get_running_loop().create_future()
    future.cancel()
    await future


@pytest.mark.parametrize(
    "attach",
    [
        lambda: ccr.spawn(create_cancelled_task().result, attached=True),
        lambda: ccr.io.blocking(create_cancelled_task().result, attached=True),
        lambda: ccr.io.submit(await_cancelled_future(), attached=True),
    ],
    ids=["task", "blocking call", "asyncio call"],
)
def test_another_tasks_cancellation_fails_an_attached_child(dispatcher, attach):
    group = dispatcher.spawn(lambda: attach() and None).exception(TEST_TIMEOUT)
    assert pytest.RaisesGroup(pytest.RaisesExc(RuntimeError, match="was not cancelled")).matches(
        group
    )


def test_a_promise_whose_task_was_never_accessed_is_dropped_silently(caplog):
    with ccr.Dispatcher(1):
        ccr.Promise()
    assert caplog.records == []


def ask_failing_handler(argument):
    port = ccr.Port()
    ccr.activate(ccr.receive(port, raise_injected_error, persist=True))
    return port.ask(argument).result()


FAILING_CALLS = {
    "run": lambda argument: ccr.run(raise_injected_error, argument),
    "spawn": lambda argument: ccr.spawn(raise_injected_error, argument).result(),
    "coroutine": lambda argument: ccr.run(
        wrap_as_kind("coroutine", raise_injected_error), argument
    ),
    "generator": lambda argument: ccr.run(
        wrap_as_kind("generator", raise_injected_error), argument
    ),
    "inline": lambda argument: ccr.run(ccr.run, raise_injected_error, argument),
    "long_running": lambda argument: ccr.spawn(
        raise_injected_error, argument, long_running=True
    ).result(),
    "then": lambda argument: ccr.spawn(lambda: argument).then(raise_injected_error).result(),
    "wait": lambda argument: ccr.receive(make_port(argument), raise_injected_error).wait(),
    "ask": ask_failing_handler,
    "blocking": lambda argument: ccr.io.blocking(raise_injected_error, argument).result(),
    "submit": lambda argument: ccr.io.submit(
        await_value(ccr.receive(make_port(argument), raise_injected_error))
    ).result(),
}


@pytest.mark.parametrize("call", FAILING_CALLS)
@pytest.mark.needs_threads
def test_a_failed_call_frees_its_arguments_without_gc(dispatcher, call):
    def fail():
        argument = WeakrefTarget()
        try:
            FAILING_CALLS[call](argument)
        except InjectedError:
            return weakref.ref(argument)

    def is_freed():
        # Without the GIL, a thread merges its queued reference counts only when it next runs.
        ccr.io.submit(asyncio.sleep(0)).result()
        return reference() is None

    gc.disable()
    try:
        with dispatcher:
            reference = fail()
        ccr.io._services[-1].get_dispatcher().close()  # an idle worker would never merge them
        wait_until(is_freed)
    finally:
        gc.enable()


def test_a_failure_that_is_kept_for_close_does_not_keep_its_arguments():
    with (
        pytest.RaisesGroup(InjectedError, ccr.BrokenPromise, flatten_subgroups=True),
        ccr.Dispatcher(1),
    ):
        port = ccr.Port()
        ccr.activate(ccr.receive(port, raise_injected_error, persist=True))
        promise = ccr.Promise()
        ccr.spawn(await_value, promise.task)
        port.post(promise)
        del promise
