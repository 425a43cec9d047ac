"""A wait raises `Deadlock` only if it can never complete."""

import pytest
from support import SHORT_TIMEOUT, TEST_TIMEOUT, await_value, drain, make_port, yield_value

import ccrcore as ccr

WAITS = {"await": await_value, "yield": yield_value, "result": ccr.Task.result}


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
@pytest.mark.parametrize("task_count", [2, 5])
def test_tasks_that_wait_for_each_other_in_a_cycle_raise_deadlock(pool, errors, wait, task_count):
    async def wait_for_next(port):
        return await ccr.spawn(wait, await port)

    for _ in range(30):
        ports = [ccr.Port() for _ in range(task_count)]
        tasks = [pool.spawn(wait_for_next, port) for port in ports]
        for port, task in zip(ports, tasks[1:] + tasks[:1], strict=True):
            port.post(task)
        assert all(isinstance(task.exception(TEST_TIMEOUT), ccr.Deadlock) for task in tasks)
    pool.close()
    # If an outer task completes the cycle, the failure of its inner task is never retrieved.
    assert all(isinstance(error, ccr.Deadlock) for error in drain(errors))


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_a_child_that_waits_for_its_parent_raises_deadlock(dispatcher, wait):
    parent = dispatcher.spawn(lambda: ccr.spawn(wait, ccr.current_task(), attached=True))
    assert pytest.RaisesGroup(ccr.Deadlock).matches(parent.exception(TEST_TIMEOUT))


def test_an_inline_task_that_waits_for_its_calling_task_raises_deadlock(dispatcher):
    task = dispatcher.spawn(lambda: ccr.run(ccr.current_task().result))
    assert isinstance(task.exception(TEST_TIMEOUT), ccr.Deadlock)


@pytest.mark.parametrize(
    "wait", [ccr.Task.wait, lambda activation: activation.idle().wait(), await_value]
)
def test_a_handler_that_waits_for_its_own_activation_raises_deadlock(dispatcher, wait):
    port = ccr.Port()
    activation = dispatcher.activate(ccr.receive(port, wait, persist=True))
    assert isinstance(port.ask(activation).exception(TEST_TIMEOUT), ccr.Deadlock)


@pytest.mark.parametrize(
    "wait",
    [lambda task: task.wait(SHORT_TIMEOUT), lambda task: ccr.choice(task, make_port(None)).wait()],
    ids=["timeout", "choice"],
)
@pytest.mark.needs_threads
def test_a_cycle_that_another_event_can_break_is_not_a_deadlock(pool, wait):
    def run_first():
        return pool.spawn(wait, ccr.current_task()).result()

    assert pool.spawn(run_first).result(TEST_TIMEOUT) in (False, (1, None))


def test_waiting_for_a_watcher_that_has_been_cancelled_is_not_a_deadlock(dispatcher):
    async def stop_watcher():
        watcher = ccr.spawn(await_value, ccr.current_task())
        await ccr.sleep(SHORT_TIMEOUT)
        watcher.cancel()
        await watcher.ended()
        return watcher.status

    assert dispatcher.spawn(stop_watcher).result(TEST_TIMEOUT) is ccr.TaskStatus.CANCELLED
