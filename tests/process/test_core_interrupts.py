"""A signal at every bytecode of the core's public calls."""

import asyncio
import logging
import signal
import threading

import pytest
from support import TEST_TIMEOUT, InjectedError, await_value, do_nothing, make_port, wait_until
from support.signal_injection import inject_at_each_bytecode

import ccrcore as ccr

pytestmark = pytest.mark.parametrize("error_type", [KeyboardInterrupt, TimeoutError])


def has_threads(prefix):
    return any(
        thread.name.startswith(prefix) and thread.is_alive() for thread in threading.enumerate()
    )


def test_a_wait_with_no_timeout_raises_the_signal_handlers_exception(error_type):
    def raise_error(*_):
        raise error_type

    promise, previous_handler = ccr.Promise(), signal.signal(signal.SIGUSR1, raise_error)
    timer = threading.Timer(0.01, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1))
    try:
        with pytest.raises(error_type):
            timer.start()
            promise.task.wait()
    finally:
        timer.join()
        signal.signal(signal.SIGUSR1, previous_handler)
    promise.set_result()


def test_ending_a_promise_runs_the_later_callbacks_and_ends_the_task(dispatcher, error_type):
    def run_scenario():
        promise, called = ccr.Promise(), []
        promise.task.add_done_callback(lambda _: do_nothing())
        promise.task.add_done_callback(called.append)
        yield lambda: promise.set_exception(RuntimeError("no running event loop"))
        promise.task.cancel()
        assert promise.task.done()
        assert called == [promise.task]
        if promise.task.status is ccr.TaskStatus.FAULTED:
            assert str(promise.task.exception()).count("io.submit") == 1

    inject_at_each_bytecode(run_scenario, error_type)


@pytest.mark.parametrize("receiver", ["log", "on_error", "causality"])
def test_a_failure_that_is_being_reported_is_not_lost(error_type, receiver, monkeypatch):
    # The logging module's locks are not signal-safe, so logging is stubbed out.
    monkeypatch.setattr(logging.Logger, "log", lambda *_, **__: None)

    def run_scenario():
        received = ccr.Port()
        on_error = (lambda error: received.post(error)) if receiver == "on_error" else None
        dispatcher = ccr.Dispatcher(1, on_error=on_error)
        with ccr.causality(received if receiver == "causality" else make_port(0, capacity=1)):
            promises = [dispatcher.spawn(ccr.Promise).result()]
        has_failed = []
        yield lambda: [
            *map(
                has_failed.append,
                map(ccr.Promise.set_exception, promises, [InjectedError], strict=True),
            )
        ]
        promises.clear()
        try:
            dispatcher.close()
        except* InjectedError as group:
            received.post(group)
        assert len(received) >= len(has_failed)

    inject_at_each_bytecode(run_scenario, error_type)


def test_cancelling_a_task_group_reaches_every_child(dispatcher, error_type):
    def run_scenario():
        promises = []

        def attach_children():
            promises.append(ccr.Promise(attached=True, on_cancel=lambda: do_nothing()))
            return ccr.spawn(await_value, ccr.Port(), attached=True)

        parent = dispatcher.spawn(attach_children)
        wait_until(lambda: parent.status is ccr.TaskStatus.WAITING_FOR_CHILDREN)
        was_called = []
        yield lambda: was_called.extend(map(ccr.Task.cancel, [parent]))
        if not was_called:
            parent.cancel()
        promises[0].set_result()
        assert parent.wait(TEST_TIMEOUT)

    inject_at_each_bytecode(run_scenario, error_type)


@pytest.mark.parametrize("priority", [None, 19])
def test_creating_a_dispatcher_leaks_no_thread(error_type, priority):
    def run_scenario():
        dispatchers = []
        yield lambda: dispatchers.append(ccr.Dispatcher(1, "created", priority=priority))
        dispatchers.clear()

    inject_at_each_bytecode(run_scenario, error_type)
    wait_until(lambda: not has_threads("created"))


def test_an_interrupted_close_can_be_repeated(error_type):
    def run_scenario():
        dispatcher, handled = ccr.Dispatcher(1, "closed"), []
        queue = ccr.DispatcherQueue("suspended", dispatcher)
        queue.suspend()
        queue.activate(ccr.batch(make_port(1), 2, handled.extend, within=99, persist=True))
        yield dispatcher.close
        dispatcher.close()
        assert handled == [1]
        assert not has_threads("closed")

    inject_at_each_bytecode(run_scenario, error_type)


def test_an_interrupted_exit_of_the_block_still_closes(error_type):
    def run_scenario():
        dispatcher = ccr.Dispatcher(1, "exited").__enter__()
        task = dispatcher.activate(ccr.receive(ccr.Port(), persist=True))
        yield lambda: dispatcher.__exit__(None, None, None)
        assert dispatcher.closed
        assert task.done()
        assert not has_threads("exited")
        assert ccr.current_dispatcher() is ccr.default_dispatcher()

    inject_at_each_bytecode(run_scenario, error_type)


QUEUE_OPTIONS = [{"max_depth": 1}, {"max_rate": 1e6}, {"max_depth": 1, "overflow": "discard"}]
CALLS = {
    "blocking": lambda queue: ccr.io.blocking(do_nothing),
    "submit": lambda queue: ccr.io.submit(queue.coroutine),
    "outcome": lambda queue: ccr.io.outcome(queue.spawn(do_nothing)),
    "suspend": lambda queue: queue.suspend(),
    "resume": lambda queue: queue.resume(),
    "stats": lambda queue: (queue.stats(), ccr.default_dispatcher(), ccr.current_dispatcher()),
}


@pytest.mark.parametrize(
    ("call", "options"),
    [
        *(pytest.param(CALLS[name], {}, id=name) for name in CALLS),
        *(
            pytest.param(lambda queue: queue.spawn(int), each, id=str(each))
            for each in QUEUE_OPTIONS
        ),
    ],
)
def test_a_dispatcher_still_works_and_closes_after_an_interrupted_call(error_type, call, options):
    def run_scenario():
        with ccr.Dispatcher(1) as dispatcher:
            queue, port = ccr.DispatcherQueue("queue", dispatcher, **options), ccr.Port()
            queue.activate(ccr.receive(port, abs, persist=True))
            if call is CALLS["resume"]:
                queue.suspend()
            queue.coroutine = asyncio.sleep(0)
            yield lambda: call(queue)
            reply = port.ask(-1)
            assert (
                dispatcher.spawn(lambda: ccr.io.blocking(abs, -1).result()).result(TEST_TIMEOUT)
                == 1
            )
        assert reply.result(0) == 1
        queue.coroutine.close()

    ccr.io.submit(asyncio.sleep(0)).result()
    inject_at_each_bytecode(run_scenario, error_type)
