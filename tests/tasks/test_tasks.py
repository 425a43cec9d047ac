"""Spawning tasks, and their results and statuses."""

import pytest
from support import (
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    BlockingCallable,
    InjectedError,
    block_workers,
    do_nothing,
    drain,
    get_thread_name,
    make_port,
    raise_injected_error,
    run_ready_jobs,
    start_blocked_call,
    take,
    wrap_as_kind,
)

import ccrcore as ccr
from ccrcore import TaskStatus


def test_spawn_passes_the_arguments_and_returns_the_result(dispatcher, kind):
    task = dispatcher.spawn(wrap_as_kind(kind, divmod), 7, 2)
    assert task.result(TEST_TIMEOUT) == (3, 1)
    assert task.exception() is None
    assert task.done()
    assert task.status is TaskStatus.COMPLETED


def test_a_failure_is_raised_by_every_result_call(dispatcher, kind):
    task = dispatcher.spawn(wrap_as_kind(kind, raise_injected_error))
    for _ in range(2):
        with pytest.raises(InjectedError) as raised:
            task.result(TEST_TIMEOUT)
        assert raised.value is task.exception()
        assert raised.traceback[-1].name == "raise_injected_error"
    assert task.status is TaskStatus.FAULTED


@pytest.mark.parametrize("error_type", [SystemExit, KeyboardInterrupt, StopIteration])
def test_no_exception_kills_a_worker(dispatcher, error_type):
    error = error_type()

    def fail():
        raise error

    assert dispatcher.spawn(fail).exception(TEST_TIMEOUT) is error
    assert dispatcher.spawn(abs, -1).result(TEST_TIMEOUT) == 1


def test_an_exception_that_is_returned_is_a_result(dispatcher, kind):
    error = InjectedError()
    assert dispatcher.spawn(wrap_as_kind(kind, lambda: error)).result(TEST_TIMEOUT) is error


def test_run_spawns_and_waits(kind):
    assert ccr.run(wrap_as_kind(kind, divmod), 7, 2) == (3, 1)
    assert ccr.run(wrap_as_kind(kind, get_thread_name)) != get_thread_name()
    with pytest.raises(InjectedError):
        ccr.run(wrap_as_kind(kind, raise_injected_error))


def test_a_timed_out_wait_for_a_task_leaves_it_running(dispatcher, waiter):
    port = ccr.Port()
    task = dispatcher.spawn(waiter, port)
    assert task.wait(SHORT_TIMEOUT) is False
    with pytest.raises(TimeoutError):
        task.result(SHORT_TIMEOUT)
    with pytest.raises(TimeoutError):
        task.exception(timeout=0)
    port.post("item")
    assert task.wait(TEST_TIMEOUT) is True
    assert task.result(timeout=0) == "item"


def test_wait_does_not_raise_the_failure(dispatcher):
    task = dispatcher.spawn(raise_injected_error)
    assert task.wait() is True
    assert isinstance(task.exception(), InjectedError)


def test_a_task_wakes_all_its_waiters(dispatcher, waiter):
    port = ccr.Port()
    task = dispatcher.spawn(waiter, port)
    tasks = [dispatcher.spawn(waiter, task) for _ in range(3)]
    threads = [start_blocked_call(task.result) for _ in range(2)]
    port.post("item")
    assert [other.result() for other in tasks + threads] == ["item"] * 5
    assert dispatcher.spawn(waiter, task).result(TEST_TIMEOUT) == "item"


def test_waiting_for_a_failed_task_raises_its_exception(dispatcher, pool, waiter):
    failing = pool.spawn(raise_injected_error)
    assert dispatcher.spawn(waiter, failing).exception(TEST_TIMEOUT) is failing.exception(
        TEST_TIMEOUT
    )


def test_a_suspended_task_occupies_no_thread(dispatcher, waiter):
    port = ccr.Port()
    tasks = [dispatcher.spawn(waiter, ccr.receive(port, get_thread_name)) for _ in range(2000)]
    run_ready_jobs(dispatcher)
    for _ in tasks:
        port.post(None)
    assert {task.result(TEST_TIMEOUT) for task in tasks} == {
        dispatcher.spawn(get_thread_name).result()
    }


def test_a_generator_can_delegate_and_catch_what_its_wait_raises(dispatcher):
    def read_all(port):
        items = []
        try:
            while True:
                items.append((yield port))
        except ccr.Closed:
            return items

    def outer(port):
        return sum((yield from read_all(port)))

    port = make_port(1, 2)
    task = dispatcher.spawn(outer, port)
    dispatcher.spawn(port.close)
    assert task.result(TEST_TIMEOUT) == 3


def test_a_constructed_task_goes_through_each_status(dispatcher):
    with dispatcher, BlockingCallable() as blocker:
        task = ccr.Task(blocker, "argument")
        run_ready_jobs(dispatcher)
        assert task.status is TaskStatus.CREATED
        with block_workers(dispatcher):
            task.start()
            assert task.status is TaskStatus.WAITING_TO_RUN
        blocker.wait_for_callers()
        assert task.status is TaskStatus.RUNNING
        assert not task.done()
    assert task.status is TaskStatus.COMPLETED


def test_a_constructed_task_can_be_waited_for_before_it_starts(kind):
    task = ccr.Task(wrap_as_kind(kind, divmod), 7, 2)
    call = start_blocked_call(task.result)
    task.start()
    assert call.result() == (3, 1)


def test_a_task_starts_only_once():
    calls = []
    task = ccr.Task(calls.append, "ran")
    task.start()
    with pytest.raises(RuntimeError):
        task.start()
    task.result(TEST_TIMEOUT)
    assert calls == ["ran"]


def test_an_unfired_arbiter_is_waiting_for_activation(dispatcher):
    task = dispatcher.activate(ccr.receive(ccr.Port(), do_nothing))
    assert task.status is TaskStatus.WAITING_FOR_ACTIVATION


def test_task_status_has_the_documented_members():
    assert set(TaskStatus.__members__) == {
        "CREATED",
        "WAITING_FOR_ACTIVATION",
        "WAITING_TO_RUN",
        "RUNNING",
        "WAITING_FOR_CHILDREN",
        "COMPLETED",
        "CANCELLED",
        "FAULTED",
    }


@pytest.mark.parametrize("ending", ["COMPLETED", "FAULTED", "CANCELLED"])
def test_each_done_callback_is_called_once_with_the_ended_task(dispatcher, ending):
    calls = ccr.Port()

    def callback(task):
        calls.post((task, task.status))

    with block_workers(dispatcher):
        task = dispatcher.spawn(raise_injected_error if ending == "FAULTED" else do_nothing)
        task.add_done_callback(callback)
        task.add_done_callback(callback)
        assert len(calls) == 0
        if ending == "CANCELLED":
            task.cancel()
    assert take(calls, 2) == [(task, TaskStatus[ending])] * 2
    task.add_done_callback(callback)
    assert take(calls, 1) == [(task, TaskStatus[ending])]
    run_ready_jobs(dispatcher)
    assert drain(calls) == []
    if ending == "FAULTED":
        task.exception()
