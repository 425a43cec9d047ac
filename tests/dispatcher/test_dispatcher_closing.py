"""`Dispatcher.close` and leaving its `with` block."""

import logging
import threading
import weakref

import pytest
from support import (
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    BlockingCallable,
    InjectedError,
    assert_freed,
    block_workers,
    do_nothing,
    drain,
    make_port,
    run_ready_jobs,
    start_blocked_call,
    wait_until,
    wrap_as_kind,
)

import ccrcore as ccr


def test_close_waits_for_tasks_and_for_the_tasks_they_spawn(kind):
    done = []

    def step(remaining):
        done.append(remaining)
        if remaining:
            ccr.spawn(wrap_as_kind(kind, step), remaining - 1)

    with ccr.Dispatcher(2):
        ccr.spawn(step, 20)
    assert done == list(range(20, -1, -1))


def test_close_waits_for_a_sleeping_task(dispatcher, waiter):
    task = dispatcher.spawn(waiter, ccr.after(3 * SHORT_TIMEOUT, lambda: "woke"))
    dispatcher.close()
    assert task.result(timeout=0) == "woke"


def test_close_waits_for_a_task_that_waits_for_a_port(dispatcher, waiter):
    port = ccr.Port()
    task = dispatcher.spawn(waiter, port)
    closing = start_blocked_call(dispatcher.close)
    port.post("item")
    closing.result()
    assert task.result(timeout=0) == "item"


def test_close_waits_for_a_running_handler(dispatcher):
    with BlockingCallable() as blocker:
        dispatcher.activate(ccr.receive(make_port(1), blocker))
        blocker.wait_for_callers()
        closing = start_blocked_call(dispatcher.close)
    closing.result()


def test_close_waits_for_the_tasks_of_every_queue(dispatcher, kind):
    done = []
    for name in "abc":
        ccr.DispatcherQueue(name, dispatcher).spawn(wrap_as_kind(kind, done.append), name)
    dispatcher.close()
    assert sorted(done) == ["a", "b", "c"]


def test_close_drains_a_pipeline_of_ready_arbiters(kind):
    first, second, done = make_port(*range(50)), ccr.Port(capacity=2), []
    with ccr.Dispatcher(2):
        ccr.activate(ccr.receive(second, wrap_as_kind(kind, done.append), persist=True))
        ccr.activate(ccr.receive(first, second.post, persist=True))
    assert done == list(range(50))


def test_close_stops_arbiters_that_are_not_ready(dispatcher):
    port = make_port(1)
    persistent = dispatcher.activate(ccr.batch(port, 2, do_nothing, persist=True))
    one_shots = [
        dispatcher.activate(ccr.batch(port, 2)),
        dispatcher.activate(ccr.after(LONG_TIMEOUT)),
    ]
    dispatcher.close()
    assert persistent.result(timeout=0) is None
    assert [task.status for task in one_shots] == [ccr.TaskStatus.CANCELLED] * 2
    port.post(2)
    assert drain(port) == [1, 2]


def test_close_joins_every_thread_including_spare_threads():
    port = ccr.Port()
    with ccr.Dispatcher(1, "joined"):
        taker = ccr.spawn(lambda: (port.take(), threading.current_thread())[1])
        poster = ccr.spawn(lambda: (port.post(None), threading.current_thread())[1])
    assert not taker.result().is_alive()
    assert not poster.result().is_alive()
    assert [t for t in threading.enumerate() if t.name.startswith("joined")] == []


def test_every_caller_of_close_waits_until_the_dispatcher_is_closed(dispatcher):
    with block_workers(dispatcher):
        calls = [start_blocked_call(dispatcher.close) for _ in range(2)]
    assert [call.result() for call in calls] == [None, None]


def test_close_with_cancel_cancels_tasks_first_and_lets_them_clean_up(dispatcher):
    steps = []

    async def wait_then_clean_up():
        try:
            await ccr.Port()
        finally:
            await ccr.sleep(SHORT_TIMEOUT)
            steps.append("cleaned up")

    tasks = [dispatcher.spawn(wait_then_clean_up), dispatcher.spawn(ccr.Port().take)]
    run_ready_jobs(dispatcher)
    dispatcher.close(cancel=True)
    assert [task.status for task in tasks] == [ccr.TaskStatus.CANCELLED] * 2
    assert steps == ["cleaned up"]


def test_close_with_cancel_reaches_running_and_unstarted_tasks(dispatcher):
    with BlockingCallable() as blocker:
        running = dispatcher.spawn(lambda: (blocker(), wait_until(ccr.cancelled)))
        blocker.wait_for_callers()
        unstarted = dispatcher.spawn(do_nothing)
        closing = start_blocked_call(lambda: dispatcher.close(cancel=True))
    closing.result()
    assert running.status is ccr.TaskStatus.COMPLETED
    assert unstarted.status is ccr.TaskStatus.CANCELLED


def test_close_with_cancel_ends_an_arbiter_that_is_always_ready(dispatcher):
    port = make_port("token")
    task = dispatcher.activate(ccr.receive(port, port.post, persist=True))
    dispatcher.close(cancel=True)
    assert task.done()
    assert drain(port) == ["token"]


def test_leaving_the_block_on_an_exception_cancels_tasks(waiter):
    with pytest.raises(InjectedError), ccr.Dispatcher(1):
        task = ccr.spawn(waiter, ccr.Port())
        raise InjectedError
    assert task.status is ccr.TaskStatus.CANCELLED


def test_close_blocked_only_by_idle_waiters_logs_their_waits(dispatcher):
    port, messages = ccr.Port(name="unused"), ccr.Port()

    async def orphaned_waiter():
        await port

    class CaptureHandler(logging.Handler):
        def emit(self, record):
            messages.post(record.getMessage())

    logger, capture = logging.getLogger("ccrcore"), CaptureHandler()
    logger.addHandler(capture)
    try:
        dispatcher.spawn(orphaned_waiter)
        closing = start_blocked_call(dispatcher.close)
        message = messages.take(TEST_TIMEOUT)
        with pytest.raises(TimeoutError):
            messages.take(0.3)
    finally:
        logger.removeHandler(capture)
        port.post(None)
    closing.result()
    assert "orphaned_waiter" in message
    assert "unused" in message


def test_a_closed_dispatcher_is_freed_whichever_thread_last_held_its_tasks():
    def use_dispatcher():
        with ccr.Dispatcher(4) as dispatcher:
            tasks = dispatcher.spawn(lambda: [ccr.spawn(int) for _ in range(20)]).result(
                TEST_TIMEOUT
            )
            while tasks:
                tasks.pop().result(TEST_TIMEOUT)
        return weakref.ref(dispatcher)

    assert_freed(*[use_dispatcher() for _ in range(20)])
