"""Long wait lists and arbiters with many ports have the same semantics as small ones."""

import asyncio
import random
import threading

import pytest
from support import (
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    InjectedError,
    block_workers,
    do_nothing,
    drain,
    raise_injected_error,
    run_ready_jobs,
)

import ccrcore as ccr

WIDTH = 80  # above the thresholds for an interleave's index and for a gather's shortfall


def create_ports(count=WIDTH):
    return [ccr.Port() for _ in range(count)]


def activate_indexed(queue, ports, handler, **groups):
    """Returns an interleave over `ports` that has admitted a message, and so uses its index."""
    warm_up = ccr.Port()
    branches = [ccr.receive(port, handler) for port in ports]
    task = queue.activate(ccr.interleave(exclusive=[*branches, ccr.receive(warm_up, id)], **groups))
    warm_up.ask(None).result(TEST_TIMEOUT)
    warm_up.close()
    task.idle().wait(TEST_TIMEOUT)
    return task


def test_identical_joins_are_matched_in_fifo_order_skipping_cancelled_ones(dispatcher):
    left, right = create_ports(2)
    tasks = [dispatcher.activate(ccr.join([left, right])) for _ in range(WIDTH)]
    for item in range(WIDTH):
        left.post(item)
    for task in tasks[::3]:
        task.cancel()
        task.wait(TEST_TIMEOUT)
    del tasks[::3]
    for item, task in enumerate(tasks):
        right.post(item)
        assert task.result(TEST_TIMEOUT) == (item, item)


def test_a_taker_behind_blocked_waiters_is_matched(dispatcher):
    port, other = create_ports(2)
    for arbiter in ccr.when_closed(port), ccr.join([port, other]), ccr.batch(port, 2):
        for _ in range(WIDTH):
            dispatcher.activate(arbiter)
    for item in range(3):
        taker = dispatcher.activate(port)
        port.post(item)
        assert taker.result(TEST_TIMEOUT) == item


def test_every_when_closed_waiter_fires_after_the_last_take(dispatcher):
    port = ccr.Port()
    tasks = [dispatcher.activate(ccr.when_closed(port)) for _ in range(WIDTH)]
    port.post(1)
    port.close()
    run_ready_jobs(dispatcher)
    assert not any(task.done() for task in tasks)
    port.take()
    assert [task.result(TEST_TIMEOUT) for task in tasks] == [None] * WIDTH


def test_asyncio_joins_that_wake_before_any_runs_consume_every_item():
    async def run_joins():
        ports = create_ports(2)
        joins = asyncio.gather(*[ccr.join(ports) for _ in range(WIDTH)])
        await asyncio.sleep(0)
        for item in range(WIDTH):
            for port in ports:
                port.post(item)
        return await asyncio.wait_for(joins, TEST_TIMEOUT)

    assert sorted(asyncio.run(run_joins())) == [(item, item) for item in range(WIDTH)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["join", "gather"])
def test_a_wide_receiver_fires_on_its_last_item_although_one_was_stolen(dispatcher, kind, seed):
    ports = create_ports()
    task = dispatcher.activate(ccr.join(ports) if kind == "join" else ccr.gather(ports, WIDTH))
    stolen, *others = random.Random(seed).sample(ports, WIDTH)
    stolen.post(0)
    stolen.take()
    for port in others:
        port.post(0)
        port.close()
    run_ready_jobs(dispatcher)
    assert not task.done()
    stolen.post(0)
    assert len(task.result(TEST_TIMEOUT)) == WIDTH


@pytest.mark.parametrize("kind", ["join", "gather"])
def test_a_wide_receiver_fails_once_it_can_never_fire(dispatcher, kind):
    ports = create_ports()
    task = dispatcher.activate(ccr.join(ports) if kind == "join" else ccr.gather(ports, WIDTH))
    ports[0].post(0)
    for port in ports[-1:] if kind == "join" else ports:
        port.close()
    assert isinstance(task.exception(TEST_TIMEOUT), ccr.Closed)


@pytest.mark.parametrize("is_burst", [True, False])
def test_a_wide_interleave_admits_in_arrival_order(dispatcher, is_burst):
    ports, shared, log = create_ports(), ccr.Port(), []
    filters = [
        ccr.receive(shared, log.append, when=lambda item, parity=parity: item % 2 == parity)
        for parity in range(2)
    ]
    task = activate_indexed(dispatcher, ports, log.append, concurrent=filters)
    targets = random.Random(0).choices(ports + [shared] * 10, k=2000)

    def post_all():
        for item, port in enumerate(targets):
            port.post(item)

    dispatcher.spawn(post_all).result(TEST_TIMEOUT) if is_burst else post_all()
    task.idle().wait(TEST_TIMEOUT)
    assert log == list(range(2000))


def test_a_wide_interleave_keeps_the_order_of_each_posting_thread(pool):
    ports, log = create_ports(), []
    task = activate_indexed(pool, ports, log.append)

    def post_all(seed):
        for item, port in enumerate(random.Random(seed).choices(ports, k=3000)):
            port.post((seed, item))

    threads = [threading.Thread(target=post_all, args=(seed,)) for seed in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    task.idle().wait(TEST_TIMEOUT)
    for seed in range(3):
        assert [item for sender, item in log if sender == seed] == list(range(3000))


def test_a_wide_interleave_admits_preexisting_items_in_branch_order(dispatcher):
    ports, log = create_ports(), []
    for item in reversed(range(WIDTH)):
        ports[item].post(item)
    branches = [ccr.receive(port, log.append) for port in ports]
    branches.append(ccr.receive(ports[40], raise_injected_error))  # a shared port is not indexed
    dispatcher.activate(ccr.interleave(exclusive=branches)).idle().wait(TEST_TIMEOUT)
    assert log == list(range(WIDTH))


def test_the_timed_batches_of_a_wide_interleave_keep_their_deadlines(dispatcher):
    ports, short, long, log = create_ports(), ccr.Port(), ccr.Port(), ccr.Port()
    batches = [
        ccr.batch(short, 3, log.post, within=SHORT_TIMEOUT),
        ccr.batch(long, 3, log.post, within=LONG_TIMEOUT),
    ]
    activate_indexed(dispatcher, ports, do_nothing, concurrent=batches)
    long.post("long")
    short.post("short")
    ports[0].ask(0).result(TEST_TIMEOUT)
    assert log.take(TEST_TIMEOUT) == ["short"]
    dispatcher.close()
    assert drain(log) == [["long"]]


@pytest.mark.needs_threads
def test_concurrent_handlers_of_a_wide_interleave_overlap(pool):
    ports, barrier = create_ports(), threading.Barrier(3)
    readers = [ccr.receive(port, barrier.wait) for port in ports]
    activate_indexed(pool, [], do_nothing, concurrent=readers)
    replies = [port.ask(TEST_TIMEOUT) for port in ports[:3]]
    assert sorted(reply.result(TEST_TIMEOUT) for reply in replies) == [0, 1, 2]


def test_a_wide_interleave_ends_when_its_ports_are_drained(dispatcher):
    ports, log = create_ports(), []
    task = activate_indexed(dispatcher, ports, log.append)
    for item, port in enumerate(ports):
        port.post(item)
        port.close()
    assert task.result(TEST_TIMEOUT) is None
    assert log == list(range(WIDTH))


def test_a_teardown_leaves_the_items_of_a_wide_interleave_to_other_takers(dispatcher):
    ports, stop = create_ports(), ccr.Port()
    task = activate_indexed(
        dispatcher, ports, raise_injected_error, teardown=ccr.receive(stop, str)
    )
    takers = [dispatcher.activate(port) for port in ports]
    with block_workers(dispatcher):
        for item, port in enumerate(ports):
            port.post(item)
        stop.post(1)
    assert task.result(TEST_TIMEOUT) == "1"
    assert [taker.result(TEST_TIMEOUT) for taker in takers] == list(range(WIDTH))


def test_a_suspended_wide_interleave_leaves_items_to_others_and_then_resumes(dispatcher):
    ports, queue = create_ports(), ccr.DispatcherQueue("queue", dispatcher)
    activate_indexed(queue, ports, str)
    taker = dispatcher.activate(ports[0])
    queue.suspend()
    ports[0].post(0)
    assert taker.result(TEST_TIMEOUT) == 0
    replies = [port.ask(1) for port in ports]
    queue.resume()
    assert [reply.result(TEST_TIMEOUT) for reply in replies] == ["1"] * WIDTH


@pytest.mark.needs_threads
def test_a_running_handler_of_a_wide_interleave_does_not_delay_other_takers(dispatcher):
    ports, barrier = create_ports(), threading.Barrier(2)
    activate_indexed(
        dispatcher, ports, lambda _: [barrier.wait(TEST_TIMEOUT), taker.result(TEST_TIMEOUT)]
    )
    taker = dispatcher.activate(ports[1])
    reply = ports[0].ask(None)
    barrier.wait(TEST_TIMEOUT)
    ports[1].post("item")
    assert reply.result(2 * TEST_TIMEOUT)[1] == "item"


def test_a_wide_interleave_keeps_arrival_order_behind_a_rejecting_filter(dispatcher):
    ports, log = create_ports(), []
    task = activate_indexed(dispatcher, ports, log.append)
    dispatcher.activate(ccr.receive(ports[0], when=lambda item: False))
    ports[0].ask(0).result(TEST_TIMEOUT)  # moves the interleave behind the filter in the wait list
    run_ready_jobs(dispatcher)
    with block_workers(dispatcher):
        for item, index in enumerate([1, 0, 2], start=1):
            ports[index].post(item)
    task.idle().wait(TEST_TIMEOUT)
    assert log == [0, 1, 2, 3]


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("idle_count", [0, WIDTH])
def test_an_interleave_admits_a_gather_in_the_order_of_its_last_item(dispatcher, idle_count, seed):
    rng = random.Random(seed)
    (marker, *sources), log = create_ports(4), []
    total = rng.randint(2, 6)
    branches = [
        ccr.gather(sources, total, lambda *_: log.append("gather"), persist=False),
        ccr.receive(marker, log.append),
    ]
    task = activate_indexed(dispatcher, create_ports(idle_count), do_nothing, concurrent=branches)
    expected = list(range(20))
    expected.insert(total - 1, "gather")
    with block_workers(dispatcher):
        for item in range(20):
            rng.choice(sources).post(item)
            marker.post(item)
    task.idle().wait(TEST_TIMEOUT)
    assert log == expected


def test_a_wide_interleave_survives_a_failing_filter(dispatcher, errors):
    ports, filtered = create_ports(), ccr.Port()
    activate_indexed(
        dispatcher, ports, str, concurrent=ccr.receive(filtered, id, when=raise_injected_error)
    )
    filtered.post(0)
    assert isinstance(errors.take(TEST_TIMEOUT), InjectedError)
    assert [port.ask(1).result(TEST_TIMEOUT) for port in ports] == ["1"] * WIDTH


def test_an_interleave_grows_one_branch_at_a_time(dispatcher):
    task = activate_indexed(dispatcher, create_ports(1), do_nothing)
    ports = create_ports(3 * WIDTH)
    for index, port in enumerate(ports):
        task.extend(exclusive=ccr.receive(port, str, persist=index % 3 != 0))
        assert port.ask(index).result(TEST_TIMEOUT) == str(index)
    for port in ports:
        port.post(0)
    task.idle().wait(TEST_TIMEOUT)
    assert [drain(port) for port in ports] == [[0], [], []] * WIDTH


def test_the_first_listed_branch_wins_a_port_that_extend_shares(dispatcher):
    ports = create_ports()
    task = activate_indexed(dispatcher, ports, str)
    for port in ccr.Port(), ccr.Port(), ports[0]:
        task.extend(exclusive=ccr.receive(port, float))
        task.idle().wait(TEST_TIMEOUT)
    assert [ports[0].ask(1).result(TEST_TIMEOUT) for _ in range(3)] == ["1"] * 3


def test_cancelled_tasks_leave_a_limited_queue_in_any_order(dispatcher):
    queue, log = ccr.DispatcherQueue("queue", dispatcher, max_depth=WIDTH), []
    queue.suspend()
    tasks = [queue.spawn(log.append, item) for item in range(WIDTH)]
    cancelled = random.Random(0).sample(range(WIDTH), WIDTH // 2)
    for index in cancelled:
        tasks[index].cancel()
    assert queue.stats()["queued"] == WIDTH // 2
    queue.resume()
    queue.spawn(do_nothing).result(TEST_TIMEOUT)
    assert log == [item for item in range(WIDTH) if item not in cancelled]
