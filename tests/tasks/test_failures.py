"""Every failure is retrieved, passed to `on_error` or logged."""

import gc

import pytest
from support import (
    TEST_TIMEOUT,
    InjectedError,
    await_value,
    build_script,
    do_nothing,
    drain,
    make_port,
    raise_injected_error,
    run_python,
    run_ready_jobs,
    wait_until,
    wrap_as_kind,
)

import ccrcore as ccr


def get_logged_errors(caplog):
    return [record.exc_info[1] for record in caplog.records if record.name == "ccrcore"]


def wait_for_report(errors):
    def is_reported():
        gc.collect()
        return len(errors) > 0

    wait_until(is_reported)
    return errors.take()


def test_an_unretrieved_failure_is_reported_when_its_task_is_dropped(dispatcher, errors, kind):
    task = dispatcher.spawn(wrap_as_kind(kind, raise_injected_error))
    assert task.wait(TEST_TIMEOUT)
    run_ready_jobs(dispatcher)
    assert len(errors) == 0
    del task
    assert isinstance(wait_for_report(errors), InjectedError)


def test_a_failure_is_reported_if_its_task_has_no_reference(dispatcher, errors):
    dispatcher.spawn(raise_injected_error)
    assert isinstance(errors.take(TEST_TIMEOUT), InjectedError)


def test_a_one_shot_handlers_failure_is_reported(dispatcher, errors, kind):
    dispatcher.activate(ccr.receive(make_port(1), wrap_as_kind(kind, raise_injected_error)))
    assert isinstance(wait_for_report(errors), InjectedError)


def test_a_failure_in_a_cycle_with_its_task_is_reported(dispatcher, errors):
    def fail(task_holder):
        raise InjectedError(task_holder)

    task_holder = []
    task_holder.append(dispatcher.spawn(fail, task_holder))
    del task_holder
    assert isinstance(wait_for_report(errors), InjectedError)


def test_an_unretrieved_failure_is_reported_once_when_the_dispatcher_closes(dispatcher, errors):
    task = dispatcher.spawn(raise_injected_error)
    dispatcher.close()
    assert [type(error) for error in drain(errors)] == [InjectedError]
    del task
    gc.collect()
    assert len(errors) == 0


@pytest.mark.parametrize("retrieval", ["result", "exception", "await", "choice"])
def test_a_failure_that_was_retrieved_is_not_reported(dispatcher, errors, retrieval):
    task = dispatcher.spawn(raise_injected_error)
    if retrieval == "exception":
        task.exception()
    else:
        with pytest.raises(InjectedError):
            if retrieval == "result":
                task.result()
            elif retrieval == "await":
                dispatcher.spawn(await_value, task).result()
            else:
                ccr.choice(task).wait()
    dispatcher.close()
    assert len(errors) == 0


def test_losing_a_choice_does_not_count_as_retrieval(wait_mode, dispatcher, errors):
    task = dispatcher.spawn(raise_injected_error)
    assert task.wait(TEST_TIMEOUT)
    assert wait_mode.run(ccr.choice(make_port("won"), task)) == (0, "won")
    dispatcher.close()
    assert [type(error) for error in drain(errors)] == [InjectedError]


def test_a_cancellation_is_not_a_failure(dispatcher, errors, waiter):
    task = dispatcher.spawn(waiter, ccr.Port())
    run_ready_jobs(dispatcher)
    task.cancel()
    dispatcher.close()
    assert len(errors) == 0


def test_the_queues_on_error_overrides_the_dispatchers(dispatcher, errors, caplog):
    queue_errors = []
    ccr.DispatcherQueue("own", dispatcher, on_error=queue_errors.append).spawn(raise_injected_error)
    ccr.DispatcherQueue("plain", dispatcher).spawn(divmod, 1, 0)
    dispatcher.close()
    assert [type(error) for error in queue_errors] == [InjectedError]
    assert [type(error) for error in drain(errors)] == [ZeroDivisionError]
    assert get_logged_errors(caplog) == []


def test_with_no_on_error_a_failure_is_logged_with_its_traceback(caplog):
    with pytest.RaisesGroup(InjectedError), ccr.Dispatcher(1):
        ccr.spawn(raise_injected_error)
    assert [type(error) for error in get_logged_errors(caplog)] == [InjectedError]
    assert 'raise InjectedError("boom")' in caplog.text


def test_an_on_error_that_fails_loses_neither_exception(caplog):
    with (
        pytest.RaisesGroup(ZeroDivisionError, InjectedError),
        ccr.Dispatcher(1, on_error=lambda _: 1 / 0),
    ):
        ccr.spawn(raise_injected_error)
    assert "InjectedError: boom" in caplog.text
    assert "ZeroDivisionError" in caplog.text


def test_a_persistent_handlers_failure_is_reported_immediately_and_it_continues(
    dispatcher, errors, kind
):
    port, results = make_port(0), ccr.Port()
    handler = wrap_as_kind(kind, lambda number: results.post(1 / number))
    task = dispatcher.activate(ccr.receive(port, handler, persist=True))
    assert isinstance(errors.take(TEST_TIMEOUT), ZeroDivisionError)
    port.post(2)
    assert results.take(TEST_TIMEOUT) == 0.5
    port.close()
    assert task.result(TEST_TIMEOUT) is None


def test_a_failure_in_an_unretrieved_reply_is_reported(dispatcher, errors):
    port = ccr.Port()
    with dispatcher:
        dispatcher.activate(ccr.receive(port, raise_injected_error, persist=True))
        port.ask("request")
    assert isinstance(wait_for_report(errors), InjectedError)


def test_a_promises_unretrieved_failure_is_reported(dispatcher, errors):
    dispatcher.spawn(lambda: ccr.Promise().set_exception(InjectedError()))
    assert isinstance(wait_for_report(errors), InjectedError)


def test_a_done_callbacks_failure_is_reported_and_other_callbacks_run(dispatcher, errors):
    port, called = ccr.Port(), ccr.Port()
    task = dispatcher.activate(ccr.receive(port, do_nothing))
    task.add_done_callback(raise_injected_error)
    task.add_done_callback(called.post)
    port.post(None)
    assert called.take(TEST_TIMEOUT) is task
    assert isinstance(wait_for_report(errors), InjectedError)
    assert task.exception() is None


def test_a_failure_still_unretrieved_at_exit_reaches_stderr():
    process = run_python("-c", build_script("task = ccr.spawn(divmod, 1, 0)"))
    assert process.stderr.count("ZeroDivisionError: ") == 1
