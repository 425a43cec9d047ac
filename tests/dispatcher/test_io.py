"""asyncio code and blocking calls as tasks."""

import asyncio
import concurrent.futures
import contextvars

import pytest
from support import (
    LONG_TIMEOUT,
    TEST_TIMEOUT,
    BlockingCallable,
    InjectedError,
    block_workers,
    do_nothing,
    drain,
    make_closed_port,
    make_port,
    raise_injected_error,
    take,
)

import ccrcore as ccr
from ccrcore import io


async def call_async(function, *args):
    await asyncio.sleep(0)
    return function(*args)


async def sleep_then_clean_up(log):
    try:
        log.post("started")
        await asyncio.sleep(LONG_TIMEOUT)
    finally:
        await asyncio.sleep(0.001)
        log.post("cleaned")


@pytest.fixture(params=["submit", "blocking"])
def start(request):
    if request.param == "blocking":
        return io.blocking
    return lambda *args, **options: io.submit(call_async(*args), **options)


def test_a_call_runs_on_no_worker_and_in_a_copy_of_the_callers_context(dispatcher, start):
    variable = contextvars.ContextVar("variable")
    variable.set("value")
    with dispatcher, block_workers(dispatcher):
        assert start(variable.get).result(TEST_TIMEOUT) == "value"


@pytest.mark.parametrize("error", [InjectedError, SystemExit, KeyboardInterrupt])
def test_a_failure_fails_only_its_own_task(start, error):
    def fail():
        raise error

    assert type(start(fail).exception(TEST_TIMEOUT)) is error
    assert start(abs, -1).result(TEST_TIMEOUT) == 1


def test_a_failure_reaches_the_parent_the_causality_or_on_error(dispatcher, errors, start):
    parent = dispatcher.spawn(lambda: start(raise_injected_error, attached=True))
    assert isinstance(parent.exception(TEST_TIMEOUT).exceptions[0], InjectedError)
    with ccr.causality(ccr.Port()) as caught:
        start(raise_injected_error)
    assert isinstance(caught.take(TEST_TIMEOUT), InjectedError)
    with dispatcher:
        start(raise_injected_error)
    assert isinstance(errors.take(TEST_TIMEOUT), InjectedError)


def test_attaching_needs_a_parent(start):
    with pytest.raises(RuntimeError, match="parent"):
        start(raise_injected_error, attached=True)


@pytest.mark.parametrize("cancel_path", ["task", "parent", "outcome", "close"])
def test_cancelling_cancels_the_coroutine_and_waits_for_its_cleanup(dispatcher, cancel_path):
    log = ccr.Port()

    def parent():
        task = io.submit(sleep_then_clean_up(log), attached=cancel_path == "parent")
        if cancel_path == "outcome":
            io.outcome(task, attached=True)
        return task

    task = dispatcher.spawn(parent)
    if cancel_path in ("task", "close"):
        task = task.result(TEST_TIMEOUT)
    assert log.take(TEST_TIMEOUT) == "started"
    dispatcher.close(cancel=True) if cancel_path == "close" else task.cancel()
    assert task.wait(TEST_TIMEOUT)
    assert (task.status, drain(log)) == (ccr.TaskStatus.CANCELLED, ["cleaned"])


def test_a_cancellation_racing_the_start_always_ends_the_task():
    for _ in range(300):
        task = io.submit(asyncio.sleep(LONG_TIMEOUT))
        task.cancel()
        assert task.wait(TEST_TIMEOUT)
        assert task.status is ccr.TaskStatus.CANCELLED


def test_a_cancelled_blocking_call_completes_only_if_it_has_started():
    with BlockingCallable() as blocker:
        running_tasks = [io.blocking(blocker) for _ in range(io.BLOCKING_THREADS)]
        blocker.wait_for_callers(len(running_tasks))
        queued = io.blocking(raise_injected_error)
        queued.cancel()
        running_tasks[0].cancel()
        assert queued.status is ccr.TaskStatus.CANCELLED
        assert not running_tasks[0].done()
    assert all(task.wait(TEST_TIMEOUT) for task in running_tasks)


def test_files_are_written_and_read(tmp_path):
    assert io.write_bytes(tmp_path / "file", b"data").result(TEST_TIMEOUT) == 4
    assert io.read_bytes(str(tmp_path / "file")).result(TEST_TIMEOUT) == b"data"
    assert isinstance(io.read_bytes(tmp_path / "none").exception(TEST_TIMEOUT), FileNotFoundError)


def test_an_outcome_chooses_between_result_and_failure(wait_mode):
    assert wait_mode.run(io.outcome(io.blocking(abs, -1)).choice(str, type)) == (0, "1")
    with concurrent.futures.ThreadPoolExecutor(1) as executor:
        assert wait_mode.run(
            io.outcome(executor.submit(raise_injected_error)).choice(str, type)
        ) == (1, InjectedError)


def test_an_outcome_waits_for_capacity_without_blocking_the_loop():
    results = make_port(0, capacity=1)
    assert io.outcome(io.submit(call_async(abs, -1)), results).results is results
    assert io.submit(asyncio.sleep(0.01, "free")).result(TEST_TIMEOUT) == "free"
    assert take(results, 2) == [0, 1]


def test_a_failure_that_a_closed_port_rejects_is_reported(dispatcher, errors):
    with dispatcher:
        io.outcome(ccr.spawn(raise_injected_error), failures=make_closed_port())
    assert isinstance(errors.take(TEST_TIMEOUT), InjectedError)


def test_a_failure_waiting_for_port_capacity_is_reported_at_close(dispatcher, errors):
    failures = make_port("full", capacity=1)
    task = dispatcher.spawn(raise_injected_error)
    task.wait(TEST_TIMEOUT)
    dispatcher.spawn(io.outcome, task, None, failures).result(TEST_TIMEOUT)
    failures.close()
    dispatcher.close()
    assert InjectedError in [
        type(each) for error in drain(errors) for each in (error, error.__context__)
    ]


def test_invalid_arguments_are_rejected():
    with pytest.raises(TypeError, match="coroutine"):
        io.submit(call_async)
    with pytest.raises(TypeError, match="fn"):
        io.blocking(1)
    with pytest.raises(TypeError, match="task"):
        io.outcome(1)
    with pytest.raises(TypeError, match="results"):
        io.outcome(ccr.spawn(do_nothing), [])
