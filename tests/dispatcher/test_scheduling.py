"""Threads, the order of work, and queues."""

import os
import threading

import pytest
from support import (
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    block_workers,
    do_nothing,
    get_thread_name,
    make_port,
    run_ready_jobs,
    run_script,
    take,
)

import ccrcore as ccr


def get_thread_names(name):
    return {thread.name for thread in threading.enumerate() if thread.name.startswith(f"{name}-")}


def test_a_dispatcher_has_named_workers_and_a_clock_until_it_closes():
    with ccr.Dispatcher(3, "named") as dispatcher, block_workers(dispatcher, workers=3):
        names = get_thread_names("named")
    assert "named-clock" in names
    assert [name.removeprefix("named-").isdigit() for name in sorted(names)] == [1, 1, 1, 0]
    assert get_thread_names("named") == set()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_default_is_one_worker_per_usable_cpu():
    lines = run_script("""
        import os, threading

        for cpus in (os.sched_getaffinity(0), {min(os.sched_getaffinity(0))}):
            os.sched_setaffinity(0, cpus)
            with ccr.Dispatcher():
                print(1 <= threading.active_count() - 2 <= len(cpus))
    """)
    assert lines == ["True", "True"]


def test_no_more_tasks_run_at_once_than_there_are_workers(pool):
    with block_workers(pool, workers=4):
        extra = pool.spawn(do_nothing)
        assert extra.wait(0.05) is False
    assert extra.wait(TEST_TIMEOUT)


def test_external_work_is_first_in_first_out(dispatcher):
    order = ccr.Port()
    with block_workers(dispatcher):
        for number in range(500):
            dispatcher.spawn(order.post, number)
    assert take(order, 500) == list(range(500))


def test_a_worker_takes_the_newest_of_its_own_tasks(dispatcher):
    order = ccr.Port()
    dispatcher.spawn(lambda: [ccr.spawn(order.post, number) for number in range(5)])
    assert take(order, 5) == [4, 3, 2, 1, 0]


def test_a_worker_steals_the_oldest_task():
    order, all_stolen = [], threading.Event()

    def child(number):
        order.append(number)
        if len(order) == 5:
            all_stolen.set()

    def owner(thief):
        for number in range(5):
            ccr.spawn(child, number)
        thief.open()
        return all_stolen.wait(TEST_TIMEOUT)

    with ccr.Dispatcher(2) as dispatcher, block_workers(dispatcher) as thief:
        assert dispatcher.spawn(owner, thief).result() is True
    assert order == [0, 1, 2, 3, 4]


def test_a_worker_can_spawn_more_than_any_fixed_deque_holds(pool):
    done = ccr.Port()
    pool.spawn(lambda: [ccr.spawn(done.post, number) for number in range(20_000)])
    assert sorted(take(done, 20_000)) == list(range(20_000))


def respawn(stop):
    if not stop.closed:
        ccr.spawn(respawn, stop)


def repost(stop):
    port = make_port(None)
    ccr.activate(ccr.receive(port, lambda _: stop.closed or port.post(None), persist=True))


async def ping_pong(stop):
    async def relay(source, target):
        while not stop.closed:
            target.post(await source)

    ping, pong = make_port(None), ccr.Port()
    ccr.spawn(relay, ping, pong)
    await relay(pong, ping)


async def always_ready(stop):
    port = make_port(None)
    while not stop.closed:
        port.post(await port)


@pytest.mark.parametrize("endless_work", [respawn, repost, ping_pong, always_ready])
def test_local_work_starves_neither_external_work_nor_timers_nor_other_queues(
    dispatcher, endless_work
):
    stop, other = ccr.Port(), ccr.DispatcherQueue("other", dispatcher)
    dispatcher.spawn(endless_work, stop)
    try:
        assert dispatcher.activate(ccr.after(SHORT_TIMEOUT, do_nothing)).wait(TEST_TIMEOUT)
        assert dispatcher.spawn(do_nothing).wait(TEST_TIMEOUT)
        assert other.spawn(do_nothing).wait(TEST_TIMEOUT)
    finally:
        stop.close()
        run_ready_jobs(dispatcher)


@pytest.mark.parametrize("endless_work", [repost, ping_pong])
def test_a_chain_of_messages_does_not_starve_the_workers_own_deque(dispatcher, endless_work):
    stop = ccr.Port()
    dispatcher.spawn(lambda: (ccr.spawn(stop.close), ccr.spawn(endless_work, stop)))
    try:
        ccr.when_closed(stop).wait(TEST_TIMEOUT)
    finally:
        stop.close()


def test_queues_are_served_round_robin(dispatcher):
    order = ccr.Port()
    busy, light = ccr.DispatcherQueue("busy", dispatcher), ccr.DispatcherQueue("light", dispatcher)
    with block_workers(dispatcher):
        for _ in range(500):
            busy.spawn(order.post, "busy")
        for _ in range(10):
            light.spawn(order.post, "light")
    assert take(order, 20).count("light") == 10


def test_a_queue_runs_on_its_dispatcher_or_else_the_default_one(dispatcher):
    default = ccr.run(get_thread_name).rpartition("-")[0]
    assert ccr.DispatcherQueue("a", dispatcher).spawn(get_thread_name).result().startswith("solo-")
    assert ccr.DispatcherQueue("b").spawn(get_thread_name).result().startswith(f"{default}-")
