"""`Promise`."""

import pytest
from support import TEST_TIMEOUT, InjectedError, run_ready_jobs, start_blocked_call

import ccrcore as ccr


def test_set_result_completes_the_task_for_every_kind_of_waiter(dispatcher, waiter):
    promise = ccr.Promise()
    task, thread = dispatcher.spawn(waiter, promise.task), start_blocked_call(promise.task.result)
    run_ready_jobs(dispatcher)
    assert promise.task.status is ccr.TaskStatus.WAITING_FOR_ACTIVATION
    promise.set_result("value")
    assert promise.task.status is ccr.TaskStatus.COMPLETED
    assert [task.result(TEST_TIMEOUT), thread.result()] == ["value", "value"]


def test_set_exception_fails_the_task():
    promise, error = ccr.Promise(), InjectedError()
    promise.set_exception(error)
    assert promise.task.status is ccr.TaskStatus.FAULTED
    assert promise.task.exception() is error


@pytest.mark.parametrize("method", ["set_result", "set_exception"])
def test_a_promise_is_resolved_only_once(method):
    promise = ccr.Promise()
    promise.set_result("first")
    with pytest.raises(RuntimeError):
        getattr(promise, method)(InjectedError())
    assert promise.task.result() == "first"


def test_a_promise_dropped_unresolved_fails_its_task():
    promise = ccr.Promise()
    call = start_blocked_call(promise.task.result)
    del promise
    with pytest.raises(ccr.BrokenPromise):
        call.result()


def test_a_promise_dropped_after_it_is_resolved_keeps_its_result():
    promise = ccr.Promise()
    task = promise.task
    promise.set_result("value")
    del promise
    assert task.result() == "value"


def test_the_task_of_a_promise_can_be_cancelled():
    promise = ccr.Promise()
    assert promise.task.cancel() is True
    with pytest.raises(ccr.Cancelled):
        promise.task.result(TEST_TIMEOUT)
