"""A queue's depth and rate limits, suspension and statistics."""

import contextlib
import time

import pytest
from support import (
    TEST_TIMEOUT,
    BlockingCallable,
    InjectedError,
    ThreadCall,
    await_value,
    block_workers,
    do_nothing,
    drain,
    make_port,
    raise_injected_error,
    run_ready_jobs,
    start_blocked_call,
    take,
    wait_until,
)

import ccrcore as ccr

RATE_WINDOW_SECONDS = 0.1


def test_max_depth_blocks_the_producer_until_a_task_starts_or_is_cancelled(dispatcher):
    queue = ccr.DispatcherQueue("queue", dispatcher, max_depth=2)
    with block_workers(dispatcher):
        first, _ = queue.spawn(raise_injected_error), queue.spawn(do_nothing)
        third = start_blocked_call(queue.spawn, abs, -3)
        first.cancel()
        third.result()
        fourth = start_blocked_call(queue.spawn, abs, -4)
        assert queue.stats() == {"queued": 2, "waiting": 0, "throttled": 2, "discarded": 0}
    assert fourth.result().result(TEST_TIMEOUT) == 4


def test_a_throttled_producer_can_be_cancelled_and_its_task_never_runs(dispatcher, pool):
    queue, log = ccr.DispatcherQueue("queue", dispatcher, max_depth=1), ccr.Port()
    with block_workers(dispatcher):
        queue.spawn(log.post, 1)
        producer = pool.spawn(queue.spawn, log.post, 2)
        wait_until(lambda: queue.stats()["throttled"])
        producer.cancel()
        assert producer.wait(TEST_TIMEOUT)
    queue.spawn(log.post, 3)
    assert take(log, 2) == [1, 3]


def test_a_worker_never_deadlocks_on_a_full_queue(dispatcher):
    queue = ccr.DispatcherQueue("queue", dispatcher, max_depth=1)
    for producer_queue in (queue, dispatcher):
        tasks = producer_queue.spawn(lambda: [queue.spawn(abs, -n) for n in range(20)]).result(
            TEST_TIMEOUT
        )
        assert [task.result(TEST_TIMEOUT) for task in tasks] == list(range(20))


def test_discard_cancels_the_oldest_unstarted_tasks(dispatcher):
    discarded, log = ccr.Port(), ccr.Port()
    queue = ccr.DispatcherQueue(
        "queue", dispatcher, max_depth=2, overflow="discard", on_discard=discarded.post
    )
    with block_workers(dispatcher):
        tasks = [queue.spawn(log.post, number) for number in range(5)]
        assert queue.stats() == {"queued": 2, "waiting": 0, "throttled": 0, "discarded": 3}
    assert drain(discarded) == tasks[:3]
    assert {task.status for task in tasks[:3]} == {ccr.TaskStatus.CANCELLED}
    assert take(log, 2) == [3, 4]


def test_a_failure_of_on_discard_is_reported(dispatcher, errors):
    queue = ccr.DispatcherQueue(
        "queue", dispatcher, max_depth=1, overflow="discard", on_discard=raise_injected_error
    )
    with block_workers(dispatcher):
        queue.spawn(do_nothing)
        queue.spawn(do_nothing)
    assert isinstance(errors.take(0), InjectedError)


def test_a_limit_never_drops_a_continuation_or_an_arbiters_item(dispatcher):
    queue = ccr.DispatcherQueue("queue", dispatcher, max_depth=1, overflow="discard")
    port, tasks = ccr.Port(), []
    for _ in range(3):
        tasks.append(queue.spawn(await_value, port))
        run_ready_jobs(dispatcher)
        tasks.append(queue.activate(ccr.receive(port, abs)))
    with block_workers(dispatcher):
        for number in range(6):
            port.post(number)
            queue.spawn(do_nothing)
    assert sorted(task.result(TEST_TIMEOUT) for task in tasks) == list(range(6))


@pytest.mark.parametrize("source", ["spawn", "persistent", "once", "interleave"])
def test_max_rate_is_never_exceeded_and_loses_nothing(pool, source):
    rate, count = 200, 40
    queue, log, port = ccr.DispatcherQueue("queue", pool, max_rate=rate), ccr.Port(), ccr.Port()
    start_time = time.monotonic()
    if source == "persistent":
        queue.activate(ccr.receive(port, log.post, persist=True))
    elif source == "interleave":
        queue.activate(ccr.interleave(concurrent=[ccr.receive(port, log.post)]))
    for number in range(count):
        if source == "once":
            queue.activate(ccr.receive(port, log.post))
        queue.spawn(log.post, number) if source == "spawn" else port.post(number)
    assert sorted(take(log, count)) == list(range(count))
    assert time.monotonic() - start_time >= count / rate - RATE_WINDOW_SECONDS


def test_an_arbiter_over_the_rate_leaves_its_items_for_others(dispatcher):
    queue, port, log = (
        ccr.DispatcherQueue("queue", dispatcher, max_rate=1e-3),
        ccr.Port(),
        ccr.Port(),
    )
    queue.activate(ccr.receive(port, log.post, persist=True))
    port.post(1)
    assert log.take(TEST_TIMEOUT) == 1
    taker = start_blocked_call(port.take)
    port.post(2)
    assert taker.result() == 2


def test_discard_cancels_tasks_over_the_rate(dispatcher):
    queue = ccr.DispatcherQueue("queue", dispatcher, max_rate=1e-3, overflow="discard")
    log = ccr.Port()
    with block_workers(dispatcher):
        for number in range(5):
            queue.spawn(log.post, number)
    assert log.take(TEST_TIMEOUT) == 4
    assert queue.spawn(log.post, 5).status is ccr.TaskStatus.CANCELLED


@pytest.mark.parametrize("overflow", ["throttle", "discard"])
def test_racing_producers_have_each_task_run_or_discarded(pool, overflow):
    ran, discarded = ccr.Port(), ccr.Port()
    queue = ccr.DispatcherQueue(
        "queue", pool, max_depth=3, overflow=overflow, on_discard=discarded.post
    )

    def produce(first):
        return {queue.spawn(ran.post, number): number for number in range(first, 4000, 4)}

    producers = [ThreadCall(produce, first) for first in range(4)]
    for _ in range(100):
        queue.suspend()
        queue.resume()
    numbers = {task: n for producer in producers for task, n in producer.result().items()}
    pool.close()
    assert overflow == "discard" or len(discarded) == 0
    assert sorted(drain(ran) + [numbers[task] for task in drain(discarded)]) == list(range(4000))


def test_a_suspended_queue_runs_nothing_and_takes_nothing_until_it_resumes(dispatcher):
    queue, log = ccr.DispatcherQueue("queue", dispatcher), ccr.Port()
    ports = [ccr.Port() for _ in range(4)]
    queue.activate(ccr.receive(ports[0], log.post, persist=True))
    queue.activate(ccr.receive(ports[1], log.post))
    queue.activate(ccr.interleave(exclusive=[ccr.receive(ports[2], log.post)]))
    queue.spawn(await_value, ccr.receive(ports[3], log.post))
    run_ready_jobs(dispatcher)
    queue.suspend()
    run_ready_jobs(dispatcher)
    for number, port in enumerate(ports):
        port.post(number)
    queue.spawn(log.post, 4)
    dispatcher.spawn(queue.spawn, log.post, 5).result(TEST_TIMEOUT)
    run_ready_jobs(dispatcher)
    assert (queue.suspended, len(log), [len(port) for port in ports[:3]]) == (True, 0, [1, 1, 1])
    queue.resume()
    assert sorted(take(log, 6)) == list(range(6))


def test_suspend_applies_to_tasks_that_a_worker_has_already_spawned(dispatcher):
    queue, log = ccr.DispatcherQueue("queue", dispatcher), ccr.Port()
    queue.spawn(lambda: (ccr.spawn(log.post, 1), queue.suspend())).result(TEST_TIMEOUT)
    run_ready_jobs(dispatcher)
    assert len(log) == 0
    queue.resume()
    assert log.take(TEST_TIMEOUT) == 1


def test_suspend_applies_to_a_long_running_task(dispatcher):
    queue = ccr.DispatcherQueue("queue", dispatcher)
    queue.suspend()
    task = queue.spawn(lambda: queue.suspended, long_running=True)
    assert not task.wait(0.05)
    queue.resume()
    assert task.result(TEST_TIMEOUT) is False


def test_suspending_and_resuming_under_load_loses_no_wake_up(pool):
    queue, port, log = ccr.DispatcherQueue("queue", pool), ccr.Port(4), ccr.Port()
    queue.activate(ccr.receive(port, log.post, persist=True))
    poster = ThreadCall(lambda: [port.post(number, TEST_TIMEOUT) for number in range(3000)])
    for number in range(3000):
        queue.suspend()
        queue.resume()
        assert log.take(TEST_TIMEOUT) == number
    poster.result()


def test_closing_resumes_a_suspended_queue(dispatcher):
    queue, log = ccr.DispatcherQueue("queue", dispatcher), ccr.Port()
    queue.suspend()
    queue.spawn(log.post, 1)
    queue.activate(ccr.receive(make_port(2, 3), log.post, persist=True))
    dispatcher.close()
    assert sorted(drain(log)) == [1, 2, 3]


def test_closing_delivers_items_that_max_rate_delayed(dispatcher):
    queue, log = ccr.DispatcherQueue("queue", dispatcher, max_rate=200), ccr.Port()
    queue.activate(ccr.receive(make_port(*range(30)), log.post, persist=True))
    dispatcher.close()
    assert drain(log) == list(range(30))


def test_a_dispatchers_stats_count_its_work(dispatcher):
    dispatcher.spawn(await_value, ccr.Port())
    with block_workers(dispatcher):
        tasks = [dispatcher.spawn(do_nothing) for _ in range(3)]
        before = dispatcher.stats()
    assert [before[name] for name in ("threads", "queued", "waiting", "blocked")] == [1, 3, 1, 0]
    tasks[-1].result(TEST_TIMEOUT)
    wait_until(lambda: dispatcher.stats()["run"] >= before["run"] + 3)
    dispatcher.spawn(ccr.Port().take)
    wait_until(lambda: dispatcher.stats()["blocked"] == 1)
    dispatcher.close(cancel=True)
    assert dispatcher.stats()["queued"] == dispatcher.stats()["waiting"] == 0


@pytest.mark.parametrize(
    "options",
    [
        {"max_depth": 0},
        {"max_depth": 1.5},
        {"max_rate": 0},
        {"max_rate": "1"},
        {"max_rate": float("nan")},
        {"overflow": "wait"},
        {"on_discard": 1},
    ],
    ids=str,
)
def test_an_invalid_limit_raises_an_error_that_names_the_parameter(dispatcher, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        ccr.DispatcherQueue("queue", dispatcher, **options)


def test_closing_with_cancel_releases_throttled_producers(dispatcher):
    queue = ccr.DispatcherQueue("queue", dispatcher, max_depth=1)
    queue.suspend()
    queued_task = queue.spawn(raise_injected_error)
    producers = [start_blocked_call(queue.spawn, raise_injected_error) for _ in range(3)]
    dispatcher.close(cancel=True)
    assert queued_task.status is ccr.TaskStatus.CANCELLED
    for producer in producers:
        with contextlib.suppress(RuntimeError):  # raised if the dispatcher closed first
            assert producer.result().status is ccr.TaskStatus.CANCELLED


def test_two_full_queues_that_spawn_on_each_other_do_not_hang(dispatcher):
    queues = [ccr.DispatcherQueue(name, dispatcher, max_depth=1) for name in "ab"]

    def spawn_on(other):
        return len([other.spawn(do_nothing) for _ in range(5)])

    with block_workers(dispatcher):
        tasks = [queues[index].spawn(spawn_on, queues[1 - index]) for index in range(2)]
    assert [task.result(TEST_TIMEOUT) for task in tasks] == [5, 5]


def test_stats_count_a_stolen_task(pool):
    before = pool.stats()["stolen"]
    with BlockingCallable() as blocker:
        pool.spawn(lambda: blocker(ccr.spawn(blocker)))
        blocker.wait_for_callers(2)
        assert pool.stats()["stolen"] > before
