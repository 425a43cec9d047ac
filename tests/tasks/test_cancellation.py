"""`Task.cancel`."""

import pytest
from support import (
    LONG_TIMEOUT,
    TEST_TIMEOUT,
    BlockingCallable,
    InjectedError,
    block_workers,
    drain,
    make_port,
    run_ready_jobs,
    wait_until,
    wrap_as_kind,
)

import ccrcore as ccr

BLOCKING_CALLS = {
    "take": lambda: ccr.Port().take(),
    "take with a timeout": lambda: ccr.Port().take(LONG_TIMEOUT),
    "take_many": lambda: ccr.Port().take_many(2),
    "post": lambda: make_port(1, capacity=1).post(2),
    "wait": lambda: ccr.choice(ccr.Port(), ccr.Port()).wait(),
    "sleep": lambda: ccr.sleep(LONG_TIMEOUT).wait(),
    "result": lambda: ccr.Task(int).result(LONG_TIMEOUT),
}


def test_a_task_cancelled_before_it_starts_never_runs(dispatcher, kind):
    calls = []
    with block_workers(dispatcher):
        task = dispatcher.spawn(wrap_as_kind(kind, calls.append), "ran")
        assert task.cancel() is True
    dispatcher.close()
    assert task.status is ccr.TaskStatus.CANCELLED
    assert calls == []


def test_result_and_exception_of_a_cancelled_task_raise_cancelled():
    task = ccr.Task(int)
    assert task.cancel() is True
    assert task.wait(TEST_TIMEOUT) is True
    assert task.done()
    for get_outcome in (task.result, task.exception):
        with pytest.raises(ccr.Cancelled):
            get_outcome()


def test_cancel_returns_false_once_the_task_has_ended(dispatcher):
    task = dispatcher.spawn(abs, -1)
    task.wait(TEST_TIMEOUT)
    assert task.cancel() is False
    assert task.result() == 1


@pytest.mark.parametrize("style", ["coroutine", "generator"])
def test_finally_blocks_run_and_may_wait(dispatcher, style):
    cleanup, steps = ccr.Port(), []

    async def coroutine():
        try:
            await ccr.Port()
        finally:
            steps.append(await cleanup)

    def generator():
        try:
            yield ccr.Port()
        finally:
            steps.append((yield cleanup))

    task = dispatcher.spawn(coroutine if style == "coroutine" else generator)
    run_ready_jobs(dispatcher)
    assert task.cancel() is True
    run_ready_jobs(dispatcher)
    assert not task.done()
    cleanup.post("cleaned up")
    assert task.wait(TEST_TIMEOUT)
    assert task.status is ccr.TaskStatus.CANCELLED
    assert steps == ["cleaned up"]


def test_a_failure_while_cleaning_up_faults_the_task(dispatcher):
    async def fail_in_cleanup():
        try:
            await ccr.Port()
        finally:
            raise InjectedError

    task = dispatcher.spawn(fail_in_cleanup)
    run_ready_jobs(dispatcher)
    task.cancel()
    assert isinstance(task.exception(TEST_TIMEOUT), InjectedError)


def test_a_running_function_can_poll_cancelled_and_complete_normally(dispatcher):
    first_poll = ccr.Port()

    def poll():
        first_poll.post(ccr.cancelled())
        wait_until(ccr.cancelled)
        return "partial result"

    task = dispatcher.spawn(poll)
    assert first_poll.take(TEST_TIMEOUT) is False
    assert task.cancel() is True
    assert task.result(TEST_TIMEOUT) == "partial result"
    assert dispatcher.spawn(ccr.cancelled).result(TEST_TIMEOUT) is False


def test_cancelled_is_false_outside_a_task():
    assert ccr.cancelled() is False


@pytest.mark.parametrize("name", BLOCKING_CALLS)
def test_a_cancelled_function_gets_cancelled_from_its_next_blocking_call(dispatcher, name):
    with BlockingCallable() as blocker:
        task = dispatcher.spawn(lambda: (blocker(), BLOCKING_CALLS[name]()))
        blocker.wait_for_callers()
        task.cancel()
    with pytest.raises(ccr.Cancelled):
        task.result(TEST_TIMEOUT)


@pytest.mark.parametrize("name", BLOCKING_CALLS)
@pytest.mark.needs_threads
def test_cancel_wakes_a_function_that_is_already_blocked(dispatcher, name):
    task = dispatcher.spawn(BLOCKING_CALLS[name])
    run_ready_jobs(dispatcher)
    assert task.status is ccr.TaskStatus.RUNNING
    task.cancel()
    with pytest.raises(ccr.Cancelled):
        task.result(TEST_TIMEOUT)


def test_a_coroutine_whose_port_is_always_ready_can_be_cancelled(dispatcher):
    port, started = make_port("token"), ccr.Port()

    async def spin():
        started.post(None)
        while True:
            port.post(await port)

    task = dispatcher.spawn(spin)
    started.take(TEST_TIMEOUT)
    task.cancel()
    with pytest.raises(ccr.Cancelled):
        task.result(TEST_TIMEOUT)
    assert drain(port) == ["token"]


def test_cancelling_a_waiter_does_not_cancel_the_task_it_waits_for(dispatcher, waiter):
    port = ccr.Port()
    inner = dispatcher.spawn(waiter, port)
    outer = dispatcher.spawn(waiter, inner)
    run_ready_jobs(dispatcher)
    outer.cancel()
    with pytest.raises(ccr.Cancelled):
        outer.result(TEST_TIMEOUT)
    port.post("item")
    assert inner.result(TEST_TIMEOUT) == "item"


def test_waiting_for_a_cancelled_task_raises_cancelled(dispatcher, waiter):
    inner = dispatcher.spawn(waiter, ccr.Port())
    outer = dispatcher.spawn(waiter, inner)
    run_ready_jobs(dispatcher)
    inner.cancel()
    with pytest.raises(ccr.Cancelled):
        outer.result(TEST_TIMEOUT)
