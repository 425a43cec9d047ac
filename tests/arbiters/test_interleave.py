"""`interleave`: a reader/writer lock over message handlers."""

import operator
import threading

import pytest
from support import (
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    BlockingCallable,
    InjectedError,
    ThreadCall,
    block_workers,
    do_nothing,
    drain,
    make_closed_port,
    make_port,
    raise_injected_error,
    run_ready_jobs,
    take,
    wrap_as_kind,
)

import ccrcore as ccr


class CallInterleave:
    """An activated interleave whose handlers call each message as a function."""

    def __init__(self, dispatcher, kind="function", **read_options):
        call = wrap_as_kind(kind, operator.call)
        self.writes, self.reads, self.stop = ccr.Port(), ccr.Port(), ccr.Port()
        self.arbiter = ccr.interleave(
            exclusive=[ccr.receive(self.writes, call)],
            concurrent=[ccr.receive(self.reads, call, **read_options)],
            teardown=[ccr.receive(self.stop, call)],
        )
        self.task = dispatcher.activate(self.arbiter)


def make_suspending_call(log, name, release):
    """Returns a message whose handler logs `name`, then suspends until `release` has an item."""

    async def log_and_suspend():
        log.post(name)
        await release

    return log_and_suspend


@pytest.mark.needs_threads
def test_concurrent_handlers_overlap_on_several_threads(pool):
    interleave = CallInterleave(pool)
    with BlockingCallable() as blocker:
        for _ in range(4):
            interleave.reads.post(blocker)
        blocker.wait_for_callers(4)


@pytest.mark.parametrize("order", ["writes writes", "writes reads", "reads writes"])
def test_a_coroutine_holds_the_lock_across_awaits(dispatcher, order):
    interleave, log, release = CallInterleave(dispatcher), ccr.Port(), ccr.Port()
    first, second = (getattr(interleave, name) for name in order.split())
    first.post(make_suspending_call(log, "first", release))
    second.post(lambda: log.post("second"))
    assert log.take(TEST_TIMEOUT) == "first"
    run_ready_jobs(dispatcher)
    assert (len(log), len(second)) == (0, 1)
    release.post(None)
    assert log.take(TEST_TIMEOUT) == "second"


def test_a_read_does_not_bypass_a_waiting_write(dispatcher):
    interleave, log, release = CallInterleave(dispatcher), ccr.Port(), ccr.Port()
    interleave.reads.post(make_suspending_call(log, "read", release))
    interleave.writes.post(lambda: log.post("write"))
    interleave.reads.post(lambda: log.post("late read"))
    assert log.take(TEST_TIMEOUT) == "read"
    run_ready_jobs(dispatcher)
    assert len(log) == 0
    release.post(None)
    assert take(log, 2) == ["write", "late read"]


def test_a_backlog_is_admitted_in_arrival_order(dispatcher, kind):
    ports, log = [ccr.Port() for _ in range(3)], ccr.Port()
    dispatcher.activate(
        ccr.interleave(
            exclusive=[ccr.receive(port, wrap_as_kind(kind, log.post)) for port in ports]
        )
    )
    with block_workers(dispatcher):
        for number in range(100):
            ports[number * number % 7 % 3].post(number)
    assert take(log, 100) == list(range(100))


def test_a_join_is_ordered_by_its_last_item(dispatcher):
    left, right, single, log = (ccr.Port() for _ in range(4))
    pair = ccr.join([left, right], lambda *items: log.post(items))
    dispatcher.activate(ccr.interleave(exclusive=[pair, ccr.receive(single, log.post)]))
    with block_workers(dispatcher):
        for number, port in enumerate([left, single, right, single]):
            port.post(number)
    assert take(log, 3) == [1, (0, 2), 3]


def test_every_kind_of_receiver_can_be_a_branch(dispatcher):
    log = ccr.Port()

    def record(*values):
        log.post(repr(values))

    task = dispatcher.activate(
        ccr.interleave(
            exclusive=[
                ccr.receive(make_closed_port(1, 2, 4), record, when=lambda item: item % 2 == 0),
                ccr.batch(make_closed_port(5, 6, 7), 2, record),
            ],
            concurrent=[
                ccr.gather([make_closed_port(8), make_closed_port(9)], 2, record),
                ccr.align([make_closed_port(10, 11), make_closed_port(11)], record, key=int),
            ],
        )
    )
    assert task.result(TEST_TIMEOUT) is None
    assert sorted(drain(log)) == ["(11, 11)", "(2,)", "(4,)", "([5, 6],)", "([7],)", "([8], [9])"]


def test_a_batch_branch_honors_within(dispatcher):
    port, log = ccr.Port(), ccr.Port()
    dispatcher.activate(
        ccr.interleave(exclusive=[ccr.batch(port, 9, log.post, within=SHORT_TIMEOUT)])
    )
    for item in "ab":
        port.post(item)
        assert log.take(TEST_TIMEOUT) == [item]


@pytest.mark.parametrize("port_name", ["writes", "reads"])
def test_a_failing_handler_releases_the_lock(pool, errors, kind, port_name):
    interleave = CallInterleave(pool, kind)
    getattr(interleave, port_name).post(raise_injected_error)
    assert interleave.writes.ask(lambda: "next").result(TEST_TIMEOUT) == "next"
    assert isinstance(errors.take(TEST_TIMEOUT), InjectedError)


def test_concurrency_limits_a_concurrent_branch(dispatcher):
    interleave, log, release = CallInterleave(dispatcher, concurrency=2), ccr.Port(), ccr.Port()
    for number in range(3):
        interleave.reads.post(make_suspending_call(log, number, release))
    assert sorted(take(log, 2)) == [0, 1]
    run_ready_jobs(dispatcher)
    assert len(interleave.reads) == 1
    release.post(None)
    assert log.take(TEST_TIMEOUT) == 2


def test_a_branch_with_persist_false_fires_once(dispatcher):
    interleave = CallInterleave(dispatcher, persist=False)
    first = interleave.reads.ask(int)
    interleave.reads.post(raise_injected_error)
    assert first.result(TEST_TIMEOUT) == interleave.writes.ask(int).result(TEST_TIMEOUT) == 0
    assert drain(interleave.reads) == [raise_injected_error]


def test_a_teardown_stops_admissions_waits_for_handlers_and_runs_last(dispatcher):
    interleave, log, release = CallInterleave(dispatcher), ccr.Port(), ccr.Port()
    interleave.reads.post(make_suspending_call(log, "read", release))
    assert log.take(TEST_TIMEOUT) == "read"
    with block_workers(dispatcher):
        interleave.reads.post(raise_injected_error)
        interleave.writes.post(raise_injected_error)
        interleave.stop.post(lambda: log.post("teardown") or "value")
        interleave.stop.post(raise_injected_error)
    run_ready_jobs(dispatcher)
    assert len(log) == 0
    release.post(None)
    assert interleave.task.result(TEST_TIMEOUT) == "value"
    assert drain(log) == ["teardown"]
    assert (
        drain(interleave.reads)
        == drain(interleave.writes)
        == drain(interleave.stop)
        == [raise_injected_error]
    )


def test_a_teardown_fails_unhandled_asks(dispatcher):
    interleave = CallInterleave(dispatcher)
    with block_workers(dispatcher):
        unhandled, stopping = interleave.writes.ask(int), interleave.stop.ask(lambda: "stopped")
    assert stopping.result(TEST_TIMEOUT) == "stopped"
    assert isinstance(unhandled.exception(TEST_TIMEOUT), ccr.Dropped)


def test_a_teardowns_failure_faults_the_task(dispatcher, kind):
    interleave = CallInterleave(dispatcher, kind)
    interleave.stop.post(raise_injected_error)
    assert isinstance(interleave.task.exception(TEST_TIMEOUT), InjectedError)


@pytest.mark.parametrize(
    "make_arbiter",
    [
        lambda handler: ccr.after(SHORT_TIMEOUT, handler),
        lambda handler: ccr.when_closed(make_closed_port(), handler),
        lambda handler: ccr.join([make_port(1), make_port(2)], handler),
    ],
    ids=["after", "when_closed", "join"],
)
def test_any_one_shot_arbiter_can_tear_down(dispatcher, make_arbiter):
    arbiter = ccr.interleave(
        exclusive=[ccr.receive(ccr.Port(), do_nothing)], teardown=[make_arbiter(lambda *_: "value")]
    )
    assert dispatcher.activate(arbiter).result(TEST_TIMEOUT) == "value"


def test_an_interleave_ends_when_its_non_teardown_ports_are_closed_and_drained(dispatcher):
    interleave = CallInterleave(dispatcher)
    interleave.writes.close()
    assert interleave.reads.ask(int).result(TEST_TIMEOUT) == 0
    assert not interleave.task.done()
    interleave.reads.close()
    assert interleave.task.result(TEST_TIMEOUT) is None


def test_cancel_cancels_running_handlers_and_leaves_queued_items(dispatcher):
    interleave, log = CallInterleave(dispatcher), ccr.Port()
    interleave.writes.post(make_suspending_call(log, "held", ccr.Port()))
    interleave.reads.post(raise_injected_error)
    log.take(TEST_TIMEOUT)
    interleave.task.cancel()
    assert interleave.task.wait(TEST_TIMEOUT)
    assert interleave.task.status is ccr.TaskStatus.CANCELLED
    assert drain(interleave.reads) == [raise_injected_error]


def test_cancel_interrupts_a_waiting_teardown_handler(dispatcher):
    interleave, log = CallInterleave(dispatcher), ccr.Port()
    interleave.stop.post(make_suspending_call(log, "held", ccr.Port()))
    log.take(TEST_TIMEOUT)
    interleave.task.cancel()
    assert interleave.task.wait(TEST_TIMEOUT)
    assert interleave.task.status is ccr.TaskStatus.CANCELLED


def test_idle_waits_for_every_branch_and_stop_ends_the_interleave(pool):
    interleave, log = CallInterleave(pool), ccr.Port()
    for port in [interleave.reads, interleave.writes] * 20:
        port.post(wrap_as_kind("coroutine", lambda: log.post(None)))
    interleave.task.idle().wait(TEST_TIMEOUT)
    assert len(log) == 40
    interleave.task.stop()
    assert interleave.task.result(TEST_TIMEOUT) is None


@pytest.mark.parametrize("receiver_name", ["task", "arbiter"])
def test_extend_adds_branches_under_the_same_lock(dispatcher, receiver_name):
    interleave, log, release, stop = CallInterleave(dispatcher), ccr.Port(), ccr.Port(), ccr.Port()
    interleave.reads.post(make_suspending_call(log, "read", release))
    log.take(TEST_TIMEOUT)
    extend = getattr(interleave, receiver_name).extend
    extend(exclusive=[ccr.receive(make_port("added"), log.post)], teardown=[ccr.receive(stop, str)])
    run_ready_jobs(dispatcher)
    assert len(log) == 0
    release.post(None)
    assert log.take(TEST_TIMEOUT) == "added"
    stop.post(1)
    assert interleave.task.result(TEST_TIMEOUT) == "1"
    with pytest.raises(RuntimeError, match="stopped"):
        extend(concurrent=[ccr.receive(stop, do_nothing)])


def test_an_empty_interleave_waits_to_be_extended(dispatcher):
    task, port = dispatcher.activate(ccr.interleave()), ccr.Port()
    run_ready_jobs(dispatcher)
    task.extend(concurrent=[ccr.receive(port, str)])
    assert port.ask(1).result(TEST_TIMEOUT) == "1"


def test_a_handler_may_extend_its_own_interleave_as_its_last_port_closes(dispatcher):
    log = ccr.Port()

    async def extend_interleave(item):
        await ccr.sleep(SHORT_TIMEOUT)
        arbiter.extend(exclusive=[ccr.receive(make_closed_port(item), log.post)])

    arbiter = ccr.interleave(
        exclusive=[ccr.receive(make_closed_port("passed on"), extend_interleave)]
    )
    dispatcher.activate(arbiter).result(TEST_TIMEOUT)
    assert drain(log) == ["passed on"]


def test_an_exclusive_handler_posting_to_a_full_port_of_its_interleave_is_a_deadlock(dispatcher):
    writes, reads = ccr.Port(), ccr.Port(1)
    overflow_branch = ccr.receive(writes, lambda _: [reads.post(None) for _ in range(2)])
    dispatcher.activate(
        ccr.interleave(exclusive=[overflow_branch], concurrent=[ccr.receive(reads, do_nothing)])
    )
    assert isinstance(writes.ask(None).exception(TEST_TIMEOUT), ccr.Deadlock)


def test_an_interleave_can_only_be_activated(dispatcher, waiter):
    arbiter = ccr.interleave(exclusive=[ccr.receive(ccr.Port(), do_nothing)])
    for invalid_call in (
        lambda: arbiter.wait(0),
        lambda: ccr.choice(arbiter),
        lambda: ccr.interleave(teardown=[arbiter]),
        lambda: dispatcher.spawn(waiter, arbiter).result(TEST_TIMEOUT),
    ):
        with pytest.raises(ValueError, match=r"persist|activate"):
            invalid_call()


def test_invalid_branches_are_rejected(dispatcher):
    with pytest.raises(TypeError, match="exclusive"):
        ccr.interleave(exclusive=[do_nothing])
    with pytest.raises(TypeError, match="concurrent"):
        ccr.interleave(concurrent=[ccr.spawn(do_nothing)])
    with pytest.raises(ValueError, match="persist"):
        ccr.interleave(teardown=[ccr.receive(ccr.Port(), do_nothing, persist=True)])
    with pytest.raises(TypeError, match="interleave"):
        dispatcher.activate(ccr.Port()).extend()


@pytest.mark.parametrize("capacity", [None, 2])
def test_racing_posters_read_their_own_writes_and_writers_are_exclusive(pool, capacity):
    writes, reads, seen = ccr.Port(capacity), ccr.Port(capacity), ccr.Port()
    running_handlers, latest, round_count = {}, {}, 1500

    def write(message):
        running_handlers[message] = "write"
        assert len(running_handlers) == 1
        latest[message[0]] = message[1]
        yield ccr.sleep(0)
        assert len(running_handlers) == 1
        del running_handlers[message]

    def read(message):
        running_handlers[message] = "read"
        assert "write" not in running_handlers.copy().values()
        seen.post(latest[message[0]] - message[1])
        del running_handlers[message]

    def post():
        for number in range(round_count):
            writes.post((threading.current_thread(), number), TEST_TIMEOUT)
            reads.post((threading.current_thread(), number), TEST_TIMEOUT)

    task = pool.activate(
        ccr.interleave(
            exclusive=[ccr.receive(writes, write)], concurrent=[ccr.receive(reads, read)]
        )
    )
    posters = [ThreadCall(post) for _ in range(4)]
    for _ in range(100):
        task.extend(concurrent=[ccr.receive(make_port(0), do_nothing, persist=False)])
    for poster in posters:
        poster.result()
    assert set(take(seen, 4 * round_count)) == {0}


def test_a_teardown_racing_posters_and_a_competing_taker_loses_nothing(pool):
    for _ in range(150):
        port, stop, handled = ccr.Port(), ccr.Port(), ccr.Port()
        task = pool.activate(
            ccr.interleave(
                concurrent=[ccr.receive(port, handled.post)],
                teardown=[ccr.receive(stop, lambda _, handled=handled: handled.close())],
            )
        )
        competitors = [pool.spawn(port.try_take) for _ in range(5)]
        for number in range(40):
            pool.spawn(port.post, number) if number != 20 else pool.spawn(stop.post, None)
        task.result(TEST_TIMEOUT)
        received = [
            item
            for competitor in competitors
            if (item := competitor.result(TEST_TIMEOUT)) is not None
        ]
        received += drain(handled)
        assert sorted(received + take(port, 39 - len(received))) == [*range(20), *range(21, 40)]


def test_two_interleaves_share_a_ports_items(pool):
    port, log = ccr.Port(4), ccr.Port()
    tasks = [pool.activate(ccr.interleave(exclusive=[ccr.receive(port, log.post)])) for _ in "ab"]
    for number in range(3000):
        port.post(number, TEST_TIMEOUT)
    port.close()
    assert [task.result(TEST_TIMEOUT) for task in tasks] == [None, None]
    assert sorted(drain(log)) == list(range(3000))


def test_stop_does_not_wait_for_the_queues_rate_limit(dispatcher):
    interleave = CallInterleave(ccr.DispatcherQueue("queue", dispatcher, max_rate=1e-3))
    assert interleave.writes.ask(int).result(TEST_TIMEOUT) == 0
    interleave.task.stop()
    assert interleave.task.result(TEST_TIMEOUT) is None


def test_a_teardown_posted_by_the_last_handler_still_runs(dispatcher):
    interleave = CallInterleave(dispatcher)

    async def post_teardown():
        await ccr.sleep(SHORT_TIMEOUT)
        interleave.stop.post(lambda: "torn down")

    interleave.writes.post(post_teardown)
    interleave.writes.close()
    interleave.reads.close()
    assert interleave.task.result(TEST_TIMEOUT) == "torn down"


def test_a_failing_filter_is_reported_and_the_interleave_continues(dispatcher, errors):
    interleave = CallInterleave(dispatcher, when=lambda item: item is int or raise_injected_error())
    interleave.reads.post("bad")
    assert isinstance(errors.take(TEST_TIMEOUT), InjectedError)
    assert (
        interleave.reads.ask(int).result(TEST_TIMEOUT)
        == interleave.writes.ask(int).result(TEST_TIMEOUT)
        == 0
    )


def test_a_closed_branch_still_ends_an_interleave_that_was_extended(dispatcher):
    closed, last = ccr.Port(), ccr.Port()
    closed.close()
    branches = [ccr.receive(closed), ccr.receive(last, persist=False)]
    task = dispatcher.activate(ccr.interleave(exclusive=branches))
    task.idle().wait(TEST_TIMEOUT)
    task.extend(exclusive=ccr.receive(make_port(1), persist=False))
    task.idle().wait(TEST_TIMEOUT)
    last.post(None)
    assert task.result(TEST_TIMEOUT) is None
