"""A service host that listens on a durable queue, and the typed client that sends to it."""

import dataclasses
from decimal import Decimal

import pytest
from support import (
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    BlockingCallable,
    InjectedError,
    ThreadCall,
    do_nothing,
    drain,
    raise_injected_error,
    take,
    wait_until,
)
from support.durable import assert_counts, consume, execute_sql, make_retry_policy

import ccrcore as ccr
from ccrcore.durable import LeaseLost, PoisonMessage, Unsendable
from ccrcore.durable._group_commit import GroupCommitter
from ccrcore.durable._settlement import Settlement
from ccrcore.service import ServiceHost, State, current_operation, operation, service


@dataclasses.dataclass
class Item:
    name: str
    price: Decimal


def create_service(handle, faults=(), **settings):
    @service(**settings)
    class Jobs:
        @operation(one_way=True, faults=faults)
        async def run(self, number: int):
            if (waiting := handle(number)) is not None:
                await waiting

        @operation
        def ask(self):
            pass

    return Jobs


def create_listening_host(cls, queue, **settings):
    host = ServiceHost(cls, **settings)
    host.listen(queue)
    return host


def test_calls_sent_with_no_host_arrive_later_with_their_types_and_headers(open_queue, pool):
    seen = ccr.Port()

    @service(instancing="single")
    class Shop:
        @operation(one_way=True)
        def buy(self, item: Item, /, count: int = 1, *tags: str, note=None, **extras: Decimal):
            seen.post((item, count, tags, note, extras, dict(current_operation().headers)))

        @operation(one_way=True)
        def ping(self):
            seen.post(current_operation().message.id)

    queue, tea = open_queue(), Item("tea", Decimal("1.50"))
    queue.client(Shop).buy(tea, note="n")
    queue.client(Shop, headers={"user": "u"}).buy(tea, 2, "a", "b", tip=Decimal(1))
    for _ in range(2):
        queue.client(Shop, id="once").ping()
    with create_listening_host(Shop, queue, dispatcher=pool) as host:
        assert take(seen, 3) == [
            (tea, 1, (), "n", {}, {}),
            (tea, 2, ("a", "b"), None, {"tip": Decimal(1)}, {"user": "u"}),
            "once",
        ]
        assert host.description.endpoints[-1].address == "queue://jobs"
    assert_counts(queue)
    assert len(seen) == 0


def test_the_client_refuses_a_bad_call_and_stores_nothing(open_queue):
    queue = open_queue()
    client = queue.client(create_service(do_nothing))
    with pytest.raises(Unsendable):
        client.run("one")
    with pytest.raises(TypeError, match="number"):
        client.run()
    with pytest.raises(AttributeError, match="one-way"):
        client.ask()
    assert_counts(queue)


def test_each_call_is_a_transaction(open_queue, pool):
    queue, output = open_queue(retry=make_retry_policy(9)), open_queue("out")
    execute_sql(queue, "CREATE TABLE done (attempt)")

    def handle(number):
        message = current_operation().message
        output.client(jobs, within=message).run(message.attempt)
        message.on_commit(lambda db: db.execute("INSERT INTO done VALUES (?)", [message.attempt]))
        if message.attempt == 1:
            raise_injected_error()
        if message.attempt == 2:
            message.on_commit(raise_injected_error)

    jobs = create_service(handle)
    queue.client(jobs).run(0)
    with create_listening_host(jobs, queue, dispatcher=pool):
        assert consume(output) == [{"$operation": "run", "$headers": {}, "number": 3}]
    assert execute_sql(queue, "SELECT * FROM done") == [(3,)]
    assert_counts(queue)
    assert_counts(output)


@pytest.mark.parametrize(
    ("declared", "limits", "overlap"),
    [
        ({}, {"max_calls": 3}, 3),
        ({}, {"max_instances": 2}, 2),
        ({"instancing": "single"}, {}, 1),
        ({"instancing": "single", "concurrency": "multiple"}, {"max_calls": 2}, 2),
    ],
)
def test_the_hosts_throttles_bound_what_is_leased(open_queue, pool, declared, limits, overlap):
    queue, started, finish = open_queue(), ccr.Port(), ccr.Port()
    jobs = create_service(
        lambda number: started.post(number) or ccr.when_closed(finish), **declared
    )
    for number in range(6):
        queue.client(jobs).run(number)
    with create_listening_host(jobs, queue, dispatcher=pool, **limits):
        first = take(started, overlap)
        with pytest.raises(TimeoutError):
            started.take(SHORT_TIMEOUT)
        assert_counts(queue, leased=overlap, ready=6 - overlap)
        finish.close()
        assert sorted(first + take(started, 6 - overlap)) == list(range(6))
    assert_counts(queue)


def test_a_message_that_is_not_a_call_goes_to_poison_and_the_next_is_served(open_queue, pool):
    queue, seen = open_queue(), ccr.Port()
    jobs = create_service(seen.post)
    queue.send_many(["junk", {"$operation": "ask"}, {"$operation": "run", "number": "1"}])
    queue.client(jobs).run(7)
    with create_listening_host(jobs, queue, dispatcher=pool):
        assert seen.take(TEST_TIMEOUT) == 7
    assert_counts(queue, poison=3)


def test_a_failing_constructor_costs_an_attempt(open_queue, pool):
    queue, jobs = open_queue(retry=make_retry_policy(2)), create_service(do_nothing)
    queue.client(jobs).run(1)
    with create_listening_host(jobs, queue, dispatcher=pool, factory=raise_injected_error):
        assert_counts(queue, poison=1)
    assert queue.letters("poison")[0].reason == "InjectedError: boom"


def test_a_poison_message_faults_the_host_whose_callback_resumes_service(open_queue, pool):
    queue, seen = open_queue(retry=make_retry_policy(2, "fault")), ccr.Port()
    jobs = create_service(lambda number: seen.post(10 // number), instancing="single")

    def resume(host, error):
        seen.post((host.state, type(error)))
        queue.set_aside(error.id)
        host.reopen()

    for number in (5, 0, 2):
        queue.client(jobs).run(number)
    with create_listening_host(jobs, queue, dispatcher=pool, on_faulted=resume):
        assert take(seen, 3) == [2, (State.FAULTED, PoisonMessage), 5]
    assert_counts(queue, poison=1)


def test_closing_commits_running_calls_and_reopening_takes_the_rest(open_queue, pool):
    queue, gate = open_queue(), BlockingCallable()
    jobs = create_service(gate)
    queue.client(jobs).run(1)
    queue.client(jobs).run(2)
    with create_listening_host(jobs, queue, dispatcher=pool, max_calls=1) as host, gate:
        gate.wait_for_callers()
        closing = ThreadCall(host.close)
        wait_until(lambda: host.state is State.CLOSING and closing.is_pending())
        gate.open()
        closing.result()
        assert_counts(queue, ready=1)
        host.reopen()
        gate.wait_for_callers()
    assert_counts(queue)


@pytest.mark.parametrize("target", ["host", "dispatcher"])
def test_a_shutdown_releases_the_message_and_uses_no_attempt(open_queue, pool, target):
    queue, started = open_queue(), ccr.Port()
    jobs = create_service(lambda number: started.post(number) or ccr.sleep(LONG_TIMEOUT))
    queue.client(jobs).run(1)
    with create_listening_host(jobs, queue, dispatcher=pool) as host:
        started.take(TEST_TIMEOUT)
        host.abort() if target == "host" else pool.close(cancel=True)
    assert queue.counts().leased == 0
    with queue.receive(TEST_TIMEOUT) as message:
        assert message.attempt == 1


def test_closing_the_queue_faults_the_host(open_queue, pool):
    queue, faults = open_queue(), ccr.Port()
    jobs = create_service(do_nothing)
    with create_listening_host(
        jobs, queue, dispatcher=pool, on_faulted=lambda _, error: faults.post(error)
    ):
        queue.close()
        assert isinstance(faults.take(TEST_TIMEOUT), ccr.Closed)


def test_a_clients_id_is_scoped_by_operation(open_queue):
    @service
    class Shop:
        @operation(one_way=True)
        def place(self): ...

        @operation(one_way=True)
        def charge(self): ...

    queue = open_queue()
    client = queue.client(Shop, id="order-1")
    ids = [client.place(), client.charge(), client.place(), queue.send(1, id="order-1")]
    assert ids == ["order-1"] * 4
    assert [id.is_duplicate for id in ids] == [False, False, True, False]
    assert_counts(queue, ready=3)


@pytest.mark.parametrize(("faults", "expected_attempts"), [(InjectedError, 1), (KeyError, 3)])
def test_only_a_declared_fault_is_not_retried(open_queue, pool, faults, expected_attempts):
    queue, jobs = (
        open_queue(retry=make_retry_policy(3)),
        create_service(raise_injected_error, faults),
    )
    queue.client(jobs).run(1)
    with create_listening_host(jobs, queue, dispatcher=pool):
        assert_counts(queue, poison=1)
    assert queue.letters("poison")[0].attempts == expected_attempts


def test_another_tasks_cancellation_is_a_failed_attempt(open_queue, pool):
    other_task = ccr.Task(do_nothing)
    other_task.cancel()
    queue, attempts = open_queue(retry=make_retry_policy(2)), ccr.Port()
    jobs = create_service(
        lambda _: attempts.post(current_operation().message.attempt) or other_task
    )
    queue.client(jobs).run(1)
    with create_listening_host(jobs, queue, dispatcher=pool):
        assert take(attempts, 2) == [1, 2]


def test_a_call_commits_only_after_its_attached_children_succeed(open_queue, pool):
    queue, output = open_queue(retry=make_retry_policy(9)), open_queue("output")

    async def run_child(message):
        await ccr.sleep(SHORT_TIMEOUT if message.attempt % 2 else 0)
        message.send(output, message.attempt)
        if message.attempt < 5:
            raise_injected_error()

    def spawn_child(_):
        ccr.spawn(run_child, current_operation().message, attached=True)

    jobs = create_service(spawn_child)
    queue.client(jobs).run(1)
    with create_listening_host(jobs, queue, dispatcher=pool):
        assert consume(output) == [5]
    assert_counts(queue)
    assert_counts(output)


@pytest.mark.parametrize("quick_count", [0, 50])
def test_blocking_operations_lease_one_message_for_each_worker(open_queue, pool, quick_count):
    queue, gate, attempts = open_queue(fsync=False), BlockingCallable(), ccr.Port()

    def handle(number):
        attempts.post((number, current_operation().message.attempt))
        if number >= quick_count:
            gate()

    jobs = create_service(handle)
    for number in range(quick_count + 40):
        queue.client(jobs).run(number)
    with create_listening_host(jobs, queue, dispatcher=pool, max_calls=100):
        with gate:
            gate.wait_for_callers(pool.threads)
            assert_counts(queue, leased=pool.threads, ready=40 - pool.threads)
        assert_counts(queue)
    assert sorted(drain(attempts)) == [(number, 1) for number in range(quick_count + 40)]


def test_async_operations_reach_max_calls_on_one_worker(open_queue, dispatcher):
    queue, started, finish = open_queue(), ccr.Port(), ccr.Port()
    jobs = create_service(lambda number: started.post(number) or ccr.when_closed(finish))
    for number in range(20):
        queue.client(jobs).run(number)
    with create_listening_host(jobs, queue, dispatcher=dispatcher, max_calls=20):
        assert take(started, 20) == list(range(20))
        finish.close()
    assert_counts(queue)


def test_slow_constructors_overlap_and_run_once_for_each_call(open_queue, pool):
    queue, gate, instance_ids = open_queue(), BlockingCallable(), []

    @service(instancing="per_call")
    class Jobs:
        def __init__(self):
            instance_ids.append(id(self))
            gate()

        @operation(one_way=True)
        def run(self):
            pass

    for _ in range(pool.threads):
        queue.client(Jobs).run()
    with create_listening_host(Jobs, queue, dispatcher=pool):
        with gate:
            gate.wait_for_callers(pool.threads)
        assert_counts(queue)
    assert len(instance_ids) == pool.threads


def test_a_lost_lease_in_a_group_commit_uses_no_attempt_of_other_calls(open_queue, monkeypatch):
    queue, gate = open_queue(retry=make_retry_policy(1)), BlockingCallable()
    queue.send_many(range(3))
    messages = [queue.receive(TEST_TIMEOUT) for _ in range(3)]
    commit, group_sizes = queue._backend.commit, []

    def commit_first_group(deliveries, sends, hooks):
        group_sizes.append(len(deliveries))
        if len(group_sizes) > 1:
            raise LeaseLost("on purpose")
        gate()
        commit(deliveries, sends, hooks)

    monkeypatch.setattr(queue._backend, "commit", commit_first_group)
    committer = GroupCommitter(queue._state.settlement_pool)
    with gate:
        first_task = committer.start_commit(Settlement(messages[0]._leases))
        gate.wait_for_callers(1)
        tasks = [committer.start_commit(Settlement(each._leases)) for each in messages[1:]]
    first_task.result(TEST_TIMEOUT)
    assert [type(task.exception(TEST_TIMEOUT)) for task in tasks] == [LeaseLost, LeaseLost]
    assert group_sizes == [1, 2]
    assert_counts(queue, ready=2)
