"""Attached children, continuations and long-running tasks."""

import concurrent.futures
import os
import threading
from pathlib import Path

import pytest
from support import (
    LONG_TIMEOUT,
    TEST_TIMEOUT,
    BlockingCallable,
    InjectedError,
    await_value,
    block_workers,
    do_nothing,
    drain,
    make_port,
    raise_injected_error,
    run_ready_jobs,
    run_script,
    take,
    wait_until,
    wrap_as_kind,
)

import ccrcore as ccr

Status = ccr.TaskStatus


def wait_for_status(task):
    assert task.wait(TEST_TIMEOUT)
    return task.status


def attach(function, *args):
    return ccr.spawn(function, *args, attached=True)


def test_a_parent_ends_only_after_its_grandchild(dispatcher, kind):
    release = ccr.Port()
    parent = dispatcher.spawn(wrap_as_kind(kind, lambda: attach(attach, await_value, release)))
    wait_until(lambda: parent.status is Status.WAITING_FOR_CHILDREN)
    run_ready_jobs(dispatcher)
    assert not parent.done()
    release.post("value")
    assert parent.result(TEST_TIMEOUT).result(0).result(0) == "value"


def test_a_detached_child_neither_delays_nor_fails_its_parent(dispatcher):
    async def parent():
        with pytest.raises(InjectedError):
            await ccr.spawn(raise_injected_error)
        return ccr.spawn(await_value, ccr.Port())

    assert not dispatcher.spawn(parent).result(TEST_TIMEOUT).done()


@pytest.mark.parametrize(
    "wait", [lambda: await_value(ccr.Port()), lambda: ccr.Port().take(), do_nothing]
)
@pytest.mark.needs_threads
def test_a_childs_failure_cancels_the_parents_wait_and_its_siblings(pool, kind, wait):
    siblings = ccr.Port()

    def parent():
        siblings.post(attach(await_value, ccr.Port()))
        attach(wrap_as_kind(kind, raise_injected_error))
        return wait()

    group = pool.spawn(parent).exception(TEST_TIMEOUT)
    assert type(group) is ExceptionGroup
    assert [type(error) for error in group.exceptions] == [InjectedError]
    assert siblings.take(0).status is Status.CANCELLED


@pytest.mark.needs_threads
def test_the_group_holds_every_failure_once(pool):
    async def parent():
        barrier = threading.Barrier(2, timeout=TEST_TIMEOUT)
        first = attach(lambda: raise_injected_error(barrier.wait()))
        attach(lambda: raise_injected_error(barrier.wait()))
        await first

    group = pool.spawn(parent).exception(TEST_TIMEOUT)
    assert [type(error) for error in group.exceptions] == [InjectedError, InjectedError]


@pytest.mark.needs_threads
def test_a_parent_that_waits_for_its_failed_child_lists_the_failure_once(dispatcher):
    group = dispatcher.spawn(lambda: attach(raise_injected_error).result()).exception(TEST_TIMEOUT)
    assert [type(error) for error in group.exceptions] == [InjectedError]


def test_a_failing_parent_cancels_its_children_and_waits_for_their_cleanup(pool):
    log = ccr.Port()

    async def child():
        try:
            await log.send("started")
            await ccr.Port()
        finally:
            await ccr.sleep(0.001)
            log.post("cleaned")

    async def parent():
        attach(child)
        raise_injected_error(await log)

    assert isinstance(pool.spawn(parent).exception(TEST_TIMEOUT), InjectedError)
    assert drain(log) == ["cleaned"]


@pytest.mark.parametrize("body_ended", [False, True])
def test_cancellation_reaches_attached_descendants_only(dispatcher, body_ended):
    tasks = ccr.Port()

    async def parent():
        tasks.post(ccr.spawn(await_value, ccr.Port()))
        attach(lambda: tasks.post(attach(await_value, ccr.Port())))
        if not body_ended:
            await ccr.Port()

    task = dispatcher.spawn(parent)
    detached, grandchild = take(tasks, 2)
    task.cancel()
    assert wait_for_status(task) is grandchild.status is Status.CANCELLED
    assert not detached.done()


def test_cancelling_a_child_does_not_cancel_its_parent(dispatcher):
    assert (
        dispatcher.spawn(lambda: attach(raise_injected_error).cancel()).result(TEST_TIMEOUT) is True
    )


def test_a_handler_keeps_its_concurrency_slot_until_its_children_end(dispatcher, errors):
    port, release = make_port(1, 2), ccr.Port()
    dispatcher.activate(
        ccr.receive(
            port,
            lambda _: attach(await_value, ccr.receive(release, raise_injected_error)) and None,
            persist=True,
        )
    )
    run_ready_jobs(dispatcher)
    assert len(port) == 1
    for _ in range(2):
        release.post(None)
        assert isinstance(errors.take(TEST_TIMEOUT).exceptions[0], InjectedError)


def test_attached_requires_a_parent(dispatcher):
    with pytest.raises(RuntimeError, match="parent"):
        dispatcher.spawn(raise_injected_error, attached=True)


@pytest.mark.parametrize("end", ["release.post(None)", "root.cancel()"])
def test_a_very_deep_task_tree_ends(end):
    lines = run_script(f"""
        release, leaf_started = ccr.Port(), ccr.Port()

        async def descend(depth):
            if depth:
                ccr.spawn(descend, depth - 1, attached=True)
            else:
                leaf_started.post(None)
                await release

        root = ccr.spawn(descend, 50_000)
        leaf_started.take()
        {end}
        print(root.wait(20))
    """)
    assert lines == ["True"]


def test_a_cancellation_racing_a_growing_task_tree_misses_no_child(pool):
    def spawn_tree(depth, tasks):
        for _ in range(3 if depth else 0):
            tasks.post(attach(spawn_tree, depth - 1, tasks))
        yield ccr.sleep(LONG_TIMEOUT)

    for delay in range(200):
        tasks = ccr.Port()
        root = pool.spawn(spawn_tree, 3, tasks)
        seen = take(tasks, delay % 30)
        root.cancel()
        assert wait_for_status(root) is Status.CANCELLED
        assert all(task.done() for task in seen + drain(tasks))


def test_then_runs_on_the_result(dispatcher, kind):
    promise = ccr.Promise()
    last = promise.task.then(wrap_as_kind(kind, abs)).then(str)
    assert last.status is Status.WAITING_FOR_ACTIVATION
    promise.set_result(-1)
    assert last.result(TEST_TIMEOUT) == "1"
    assert last.then(int).result(TEST_TIMEOUT) == 1


def test_then_propagates_a_failure_or_a_cancellation(dispatcher):
    calls, waiting = ccr.Port(), dispatcher.spawn(await_value, ccr.Port())
    assert isinstance(
        dispatcher.spawn(raise_injected_error).then(calls.post).exception(TEST_TIMEOUT),
        InjectedError,
    )
    continuation = waiting.then(calls.post)
    waiting.cancel()
    assert wait_for_status(continuation) is Status.CANCELLED
    assert len(calls) == 0


def test_cancelling_a_continuation_does_not_cancel_its_antecedent():
    promise = ccr.Promise()
    continuation = promise.task.then(raise_injected_error)
    continuation.cancel()
    assert wait_for_status(continuation) is Status.CANCELLED
    promise.set_result(1)
    assert promise.task.result(0) == 1


def test_on_cancel_is_called_once_and_the_promise_sets_the_outcome():
    calls = ccr.Port()
    promise = ccr.Promise(on_cancel=lambda: calls.post(None))
    promise.task.cancel()
    promise.task.cancel()
    assert (len(calls), promise.task.done()) == (1, False)
    promise.set_result("finished anyway")
    assert promise.task.result(0) == "finished anyway"


def test_a_futures_failure_or_cancellation_is_raised_by_its_choice(wait_mode):
    for end, error in [
        (lambda f: f.set_exception(InjectedError()), InjectedError),
        (lambda f: f.cancel(), ccr.Cancelled),
    ]:
        future = concurrent.futures.Future()
        wait = wait_mode.start_pending(ccr.choice(ccr.Port(), future))
        end(future)
        with pytest.raises(error):
            wait.result()


def test_a_long_running_task_needs_no_worker(dispatcher, kind):
    with block_workers(dispatcher) as blocker:
        task = dispatcher.spawn(wrap_as_kind(kind, threading.current_thread), long_running=True)
        thread = task.result(TEST_TIMEOUT)
        blocker.open()
    assert thread is not dispatcher.spawn(threading.current_thread).result(TEST_TIMEOUT)


def test_tasks_spawned_by_a_long_running_task_run_in_fifo_order(dispatcher):
    log = ccr.Port()
    with block_workers(dispatcher):
        spawner = dispatcher.spawn(
            lambda: [ccr.spawn(log.post, n) for n in range(5)], long_running=True
        )
        spawner.result(TEST_TIMEOUT)
    assert take(log, 5) == list(range(5))


def test_a_long_running_task_can_be_attached_and_cancelled(dispatcher):
    started = ccr.Port()

    def child():
        started.post(None)
        ccr.Port().take()

    parent = dispatcher.spawn(lambda: ccr.spawn(child, attached=True, long_running=True))
    started.take(TEST_TIMEOUT)
    parent.cancel()
    assert wait_for_status(parent) is Status.CANCELLED


def test_close_waits_for_a_long_running_task_and_joins_its_thread(dispatcher):
    with BlockingCallable() as blocker:
        task = dispatcher.spawn(lambda: blocker() or threading.current_thread(), long_running=True)
        blocker.wait_for_callers()
        ccr.activate(ccr.after(0.02, blocker.open))
        dispatcher.close()
        assert not task.result(0).is_alive()


def test_the_os_reports_a_workers_name_and_priority():
    def get_name_and_priority():
        thread = threading.get_native_id()
        name = Path(f"/proc/self/task/{thread}/comm").read_text()
        return name.startswith("camera"), os.getpriority(os.PRIO_PROCESS, thread)

    before = get_name_and_priority()
    with ccr.Dispatcher(1, "camera", priority=19):
        assert ccr.run(get_name_and_priority) == (True, 19)
        assert ccr.spawn(get_name_and_priority, long_running=True).result(TEST_TIMEOUT) == (
            True,
            19,
        )
    assert get_name_and_priority() == before


@pytest.mark.parametrize("priority", [20, -21, "high", 1.5])
def test_an_invalid_priority_is_rejected(priority):
    with pytest.raises((TypeError, ValueError), match="priority"):
        ccr.Dispatcher(1, priority=priority)


def test_a_failure_propagated_by_then_is_reported_once(dispatcher, errors):
    with dispatcher:
        ccr.spawn(raise_injected_error).then(do_nothing).then(do_nothing)
    assert [type(error) for error in drain(errors)] == [InjectedError]


def test_a_parent_cannot_suppress_its_childs_failure(dispatcher):
    async def parent():
        attach(raise_injected_error)
        with pytest.raises(ccr.Cancelled):
            await ccr.Port()
        return "suppressed"

    assert type(dispatcher.spawn(parent).exception(TEST_TIMEOUT)) is ExceptionGroup


def test_a_child_attached_after_a_sibling_failed_does_not_hang_the_parent(dispatcher):
    async def parent():
        attach(raise_injected_error)
        try:
            await ccr.Port()
        finally:
            attach(await_value, ccr.Port())

    assert type(dispatcher.spawn(parent).exception(TEST_TIMEOUT)) is ExceptionGroup


def test_an_ask_completes_after_the_handlers_children(dispatcher):
    port = ccr.Port()
    dispatcher.activate(ccr.receive(port, lambda function: attach(function).done(), persist=True))
    assert type(port.ask(raise_injected_error).exception(TEST_TIMEOUT)) is ExceptionGroup
    assert port.ask(do_nothing).result(TEST_TIMEOUT) is False


def test_a_parent_whose_children_were_cancelled_with_it_does_not_complete(dispatcher):
    with BlockingCallable() as blocker:
        parent = dispatcher.spawn(lambda: blocker(attach(await_value, ccr.Port())))
        blocker.wait_for_callers()
        parent.cancel()
    assert wait_for_status(parent) is Status.CANCELLED
