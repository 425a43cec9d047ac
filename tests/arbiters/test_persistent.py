"""Persistent arbiters."""

import threading

import pytest
from support import (
    TEST_TIMEOUT,
    BlockingCallable,
    block_workers,
    do_nothing,
    drain,
    make_port,
    run_ready_jobs,
    take,
    wrap_as_kind,
)

import ccrcore as ccr

# Factories of arbiters that take one item from `port` per handler call.
PERSISTENT_ARBITERS = {
    "receive": lambda port, handler, **options: ccr.receive(port, handler, persist=True, **options),
    "batch": lambda port, handler, **options: ccr.batch(port, 1, handler, persist=True, **options),
    "join": lambda port, handler, **options: ccr.join([port], handler, persist=True, **options),
}


@pytest.fixture(params=PERSISTENT_ARBITERS)
def make_persistent(request):
    return PERSISTENT_ARBITERS[request.param]


def test_handlers_run_in_order_until_the_port_is_closed_and_drained(pool, kind):
    port, seen = make_port(*range(50)), []
    task = pool.activate(ccr.receive(port, wrap_as_kind(kind, seen.append), persist=True))
    for number in range(50, 100):
        port.post(number)
    assert not task.done()
    port.close()
    assert task.result(TEST_TIMEOUT) is None
    assert seen == list(range(100))


@pytest.mark.needs_threads
def test_items_stay_in_the_port_until_the_serial_handler_returns(pool, make_persistent):
    port = ccr.Port(capacity=2)
    with BlockingCallable() as blocker:
        pool.activate(make_persistent(port, blocker))
        port.post(1)
        blocker.wait_for_callers()
        assert [port.try_post(number) for number in (2, 3, 4)] == [True, True, False]
        run_ready_jobs(pool)
        assert drain(port) == [2, 3]


@pytest.mark.parametrize("concurrency", [1, 3, 20])
def test_concurrency_counts_suspended_handlers(dispatcher, make_persistent, concurrency):
    port, started, release = make_port(*range(30)), ccr.Port(), ccr.Port()

    async def handler(_):
        started.post(None)
        await release

    dispatcher.activate(make_persistent(port, handler, concurrency=concurrency))
    take(started, concurrency)
    run_ready_jobs(dispatcher)
    assert (len(started), len(port)) == (0, 30 - concurrency)
    release.post(None)
    take(started, 1)
    run_ready_jobs(dispatcher)
    assert (len(started), len(port)) == (0, 29 - concurrency)


@pytest.mark.needs_threads
def test_concurrency_runs_handlers_on_several_threads(pool, make_persistent):
    port = make_port(*range(5))
    with BlockingCallable() as blocker:
        pool.activate(make_persistent(port, blocker, concurrency=3))
        blocker.wait_for_callers(3)
        run_ready_jobs(pool)
        assert drain(port) == [3, 4]


def test_serial_handlers_never_overlap(pool):
    port, lock, overlaps = ccr.Port(), threading.Lock(), []

    def handler(number):
        if lock.acquire(blocking=False):
            threading.Event().wait(1e-5)
            lock.release()
        else:
            overlaps.append(number)

    task = pool.activate(ccr.receive(port, handler, persist=True))
    posters = [pool.spawn(port.post, number) for number in range(300)]
    assert all(poster.wait(TEST_TIMEOUT) for poster in posters)
    port.close()
    task.result(TEST_TIMEOUT)
    assert overlaps == []


@pytest.mark.needs_threads
def test_two_persistent_receivers_share_a_ports_items(pool):
    port, seen = ccr.Port(), ([], [])
    with BlockingCallable() as blocker:

        def make_receiver(items):
            return ccr.receive(port, lambda item: (items.append(item), blocker()), persist=True)

        tasks = [pool.activate(make_receiver(items)) for items in seen]
        for number in range(100):
            port.post(number)
        blocker.wait_for_callers(2)
    port.close()
    assert [task.result(TEST_TIMEOUT) for task in tasks] == [None, None]
    assert sorted(seen[0] + seen[1]) == list(range(100))
    assert all(items and items == sorted(items) for items in seen)


@pytest.mark.needs_threads
def test_the_task_ends_only_after_its_last_handler(pool, make_persistent):
    port = make_port("last")
    with BlockingCallable() as blocker:
        task = pool.activate(make_persistent(port, blocker))
        blocker.wait_for_callers()
        port.close()
        run_ready_jobs(pool)
        assert not task.done()
    assert task.result(TEST_TIMEOUT) is None


def test_idle_fires_immediately_when_no_item_is_ready(wait_mode, pool, make_persistent):
    task = pool.activate(make_persistent(ccr.Port(), do_nothing))
    wait_mode.run(task.idle())
    assert not task.done()


def test_idle_waits_for_a_running_handler(wait_mode, pool, make_persistent):
    with BlockingCallable() as blocker:
        task = pool.activate(make_persistent(make_port(1), blocker))
        blocker.wait_for_callers()
        wait = wait_mode.start_pending(task.idle())
    wait.result()


@pytest.mark.needs_threads
def test_idle_waits_for_an_item_whose_handler_has_not_started(wait_mode, pool):
    port, seen = ccr.Port(), []
    task = pool.activate(ccr.receive(port, seen.append, persist=True))
    with block_workers(pool, workers=4):
        port.post("item")
        wait = wait_mode.start_pending(task.idle())
    wait.result()
    assert seen == ["item"]


def test_idle_ignores_items_that_cannot_fire_the_arbiter(wait_mode, pool):
    port = make_port(1, 2, 3)
    wait_mode.run(pool.activate(ccr.batch(port, 2, do_nothing, persist=True)).idle())
    assert drain(port) == [3]


def test_idle_waits_for_items_that_handlers_post(wait_mode, pool, kind):
    pages, visited = make_port(1), []

    def visit(page):
        visited.append(page)
        if page < 64:
            pages.post(2 * page)
            pages.post(2 * page + 1)

    task = pool.activate(ccr.receive(pages, wrap_as_kind(kind, visit), persist=True, concurrency=4))
    wait_mode.run(task.idle())
    assert sorted(visited) == list(range(1, 128))


def test_stop_takes_no_more_items_and_lets_running_handlers_end(dispatcher, make_persistent):
    port, started, release, ended = make_port(1, 2, 3), ccr.Port(), ccr.Port(), []

    async def handler(_):
        started.post(None)
        ended.append(await release)

    task = dispatcher.activate(make_persistent(port, handler))
    started.take(TEST_TIMEOUT)
    task.stop()
    run_ready_jobs(dispatcher)
    assert not task.done()
    release.post("normally")
    assert task.result(TEST_TIMEOUT) is None
    assert ended == ["normally"]
    assert drain(port) == [2, 3]


def test_stop_ends_an_idle_arbiter(dispatcher, make_persistent):
    port = ccr.Port()
    task = dispatcher.activate(make_persistent(port, do_nothing))
    task.stop()
    port.post("late")
    assert task.result(TEST_TIMEOUT) is None
    assert drain(port) == ["late"]


def test_a_handler_may_stop_its_own_arbiter(dispatcher, make_persistent):
    port = ccr.Port()
    task = dispatcher.activate(make_persistent(port, lambda _: task.stop()))
    port.post(1)
    port.post(2)
    assert task.result(TEST_TIMEOUT) is None
    assert drain(port) == [2]


def test_cancelling_the_task_removes_the_arbiter(dispatcher, make_persistent):
    port = ccr.Port()
    task = dispatcher.activate(make_persistent(port, do_nothing))
    assert task.cancel() is True
    port.post("late")
    assert task.wait(TEST_TIMEOUT)
    assert task.status is ccr.TaskStatus.CANCELLED
    assert drain(port) == ["late"]


def test_cancelling_the_task_cancels_a_waiting_handler(dispatcher, make_persistent):
    steps = ccr.Port()

    async def handler(_):
        steps.post("started")
        try:
            await ccr.Port()
        except ccr.Cancelled:
            steps.post("cancelled")
            raise

    task = dispatcher.activate(make_persistent(make_port(1), handler))
    assert steps.take(TEST_TIMEOUT) == "started"
    task.cancel()
    assert task.wait(TEST_TIMEOUT)
    assert drain(steps) == ["cancelled"]
