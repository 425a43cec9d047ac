"""Instancing, concurrency and throttles of a hosted service."""

import asyncio
import gc
import inspect
import os
import threading
import typing
import weakref

import pytest
from support import (
    TEST_TIMEOUT,
    BlockingCallable,
    ThreadCall,
    assert_freed,
    drain,
    take,
    wait_until,
)

import ccrcore as ccr
from ccrcore.service import (
    ServiceBusy,
    ServiceClosed,
    ServiceHost,
    current_operation,
    operation,
    service,
)


def create_recording_service(instancing="per_session", concurrency="single"):
    """Returns a service class that records its instances, and how its calls overlap."""

    @service(instancing=instancing, concurrency=concurrency)
    class RecordingService:
        created, closed, entered = ccr.Port(), ccr.Port(), ccr.Port()
        lock, active_count, peak = threading.Lock(), 0, 0

        def __init__(self):
            self.count = 0
            self.created.post(weakref.ref(self))

        def close(self):
            self.closed.post(self.count)

        @operation
        def add(self, amount=1):
            self.count += amount
            return self.count

        @operation
        def run(self, function):
            with self.lock:
                RecordingService.active_count += 1
                RecordingService.peak = max(RecordingService.peak, RecordingService.active_count)
            try:
                return function()
            finally:
                with self.lock:
                    RecordingService.active_count -= 1

        @operation
        async def wait_for_release(self, label, release):
            self.entered.post(label)
            return await release

    return RecordingService


@pytest.mark.parametrize(
    ("instancing", "concurrency", "limit", "peak", "instance_count"),
    [
        ("per_call", "single", {"max_instances": 2}, 2, 3),
        ("per_call", "single", {"max_instances": 1}, 1, 3),
        ("single", "multiple", {"max_calls": 2}, 2, 1),
        ("single", "single", {}, 1, 1),
        ("single", "reentrant", {}, 1, 1),
        ("per_call", "single", {}, 3, 3),
    ],
)
def test_three_concurrent_calls_overlap_up_to_the_limit(
    pool, instancing, concurrency, limit, peak, instance_count
):
    cls = create_recording_service(instancing, concurrency)
    with ServiceHost(cls, dispatcher=pool, **limit) as host, BlockingCallable() as gate:
        calls = [host.client().run(gate) for _ in range(3)]
        gate.wait_for_callers(peak)
        assert (host.stats()["calls"], host.stats()["waiting"]) == (peak, 3 - peak)
    assert [call.result(0) for call in calls] == [None] * 3
    assert (cls.peak, len(cls.created), len(cls.closed)) == (peak, instance_count, instance_count)


@pytest.mark.parametrize(
    ("instancing", "counts", "closed"),
    [
        ("per_call", [1, 1, 1, 1, 1], [1] * 5),
        ("per_session", [1, 2, 1, 1, 1], [1, 1, 1, 2]),
        ("single", [1, 2, 3, 4, 5], []),
    ],
)
def test_instancing_determines_the_sharing_and_lifetime_of_instances(
    pool, instancing, counts, closed
):
    cls = create_recording_service(instancing)
    with ServiceHost(cls, dispatcher=pool) as host:
        with host.session() as first, host.session() as second:
            clients = [first, first, second, host.client(), host.client()]
            assert [client.add(amount=1).result(TEST_TIMEOUT) for client in clients] == counts
        assert drain(cls.closed) == closed
    assert drain(cls.closed) == ([5] if instancing == "single" else [])
    assert host.stats() == {"calls": 0, "waiting": 0, "instances": 0, "sessions": 0}
    assert_freed(*drain(cls.created))


@pytest.mark.parametrize("instancing", ["per_call", "per_session", "single"])
def test_an_async_close_is_awaited(pool, instancing):
    class AsyncCloseService(create_recording_service(instancing)):
        async def close(self):
            await ccr.sleep(1e-3)
            super().close()

    with ServiceHost(AsyncCloseService, dispatcher=pool) as host:
        host.session().client.add(7)
    assert drain(AsyncCloseService.closed) == [7]


def test_overlapping_first_calls_of_a_session_make_one_instance(pool):
    cls, gate = create_recording_service(concurrency="multiple"), BlockingCallable()
    host = ServiceHost(cls, dispatcher=pool, factory=lambda: gate() or cls())
    with host, host.session() as client, gate:
        calls = [client.run(int) for _ in range(3)]
        gate.wait_for_callers()
        wait_until(lambda: all(call.status is ccr.TaskStatus.RUNNING for call in calls))
    assert len(cls.created) == 1


def test_default_throttles_scale_with_the_cpu_count():
    host, cpu_count = ServiceHost(create_recording_service()), len(os.sched_getaffinity(0))
    assert (host.max_calls, host.max_sessions) == (16 * cpu_count, 100 * cpu_count)
    assert host.max_instances == 116 * cpu_count


@pytest.mark.parametrize("limit", ["max_calls", "max_instances"])
def test_calls_over_a_limit_wait_in_order_without_threads(dispatcher, limit):
    cls, release = create_recording_service("per_call"), ccr.Port()
    with ServiceHost(cls, dispatcher=dispatcher, **{limit: 1}) as host:
        thread_count = threading.active_count()
        for label in range(200):
            host.client().wait_for_release(label, release)
        assert dispatcher.spawn(threading.active_count).result(TEST_TIMEOUT) <= thread_count
        for label in range(200):
            assert cls.entered.take(TEST_TIMEOUT) == label
            assert len(cls.entered) == 0
            release.post(None)


def test_waiting_is_bounded_and_a_cancelled_call_frees_a_slot(pool):
    cls = create_recording_service("single")
    with ServiceHost(cls, dispatcher=pool, max_waiting=2) as host, BlockingCallable() as gate:
        client = host.client()
        _, first, second = client.run(gate), client.add(1), client.add(10)
        with pytest.raises(ServiceBusy, match="2 calls"):
            client.add(1000)
        first.cancel()
        third = client.add(100)
    assert (second.result(0), third.result(0)) == (10, 110)


def test_calls_behind_a_busy_instance_leave_slots_to_others(pool):
    with (
        ServiceHost(create_recording_service(), dispatcher=pool, max_calls=2) as host,
        BlockingCallable() as gate,
    ):
        busy = host.session().client
        for _ in range(5):
            busy.run(gate)
        assert host.client().add().result(TEST_TIMEOUT) == 1


def test_sessions_over_the_limit_wait_in_order_and_are_bounded(pool):
    with ServiceHost(
        create_recording_service(), dispatcher=pool, max_sessions=1, max_waiting=2
    ) as host:
        first, second, third = host.session(), host.session(), host.session()
        with pytest.raises(ServiceBusy, match="sessions"):
            host.session()
        third_call, second_call = third.client.add(), second.client.add()
        assert (first.state, second.state) == ("opened", "opening")
        first.close()
        assert second_call.result(TEST_TIMEOUT) == 1
        assert (first.state, second.state, third.state) == ("closed", "opened", "opening")
        with pytest.raises(ServiceClosed, match="session"):
            first.client.add()
    assert third_call.result(0) == 1


def test_a_session_works_from_asyncio(pool):
    async def main():
        async with host.session() as client:
            return [await client.add(), await client.add()]

    cls = create_recording_service()
    with ServiceHost(cls, dispatcher=pool) as host:
        assert asyncio.run(main()) == [1, 2]
        assert drain(cls.closed) == [2]


def create_calling_service(concurrency):
    class CallingService(create_recording_service("single", concurrency)):
        @operation
        async def await_call(self, call):
            result = await call()
            self.entered.post("returned")
            return result

        @operation
        def block_on_call(self, call):
            result = call().result()
            self.entered.post("returned")
            return result

        @operation
        async def call_from_child(self, call):
            async def child():
                self.entered.post("child")
                return await call()

            return await ccr.spawn(child)

    return CallingService


@pytest.fixture
def other_host(pool):
    class OtherService(create_calling_service("multiple")):
        pass

    with ServiceHost(OtherService, dispatcher=pool) as host:
        yield host
        host.abort()


@pytest.fixture(params=["await_call", "block_on_call"])
def operation_name(request):
    return request.param


def test_an_outgoing_call_releases_a_reentrant_instance_and_reacquires_it_first(
    pool, other_host, operation_name
):
    cls, reply, release = create_calling_service("reentrant"), ccr.Port(), ccr.Port()
    with ServiceHost(cls, dispatcher=pool) as host:
        client = host.client()
        getattr(client, operation_name)(lambda: other_host.client().wait_for_release("out", reply))
        client.wait_for_release("second", release)
        client.wait_for_release("third", release)
        assert cls.entered.take(TEST_TIMEOUT) == "second"
        reply.post(None)
        wait_until(lambda: host._admission._singleton.reacquirers)  # not in the public API
        assert len(cls.entered) == 0
        release.post(None)
        release.post(None)
        assert take(cls.entered, 2) == ["returned", "third"]


def test_a_reentrant_call_keeps_its_instance_lock_during_its_childs_outgoing_call(pool, other_host):
    cls, reply = create_calling_service("reentrant"), ccr.Port()
    with ServiceHost(cls, dispatcher=pool) as host:
        host.client().call_from_child(lambda: other_host.client().wait_for_release("out", reply))
        second = host.client().add()
        assert cls.entered.take(TEST_TIMEOUT) == "child"
        wait_until(lambda: pool.stats()["waiting"] == 3)
        assert second.status is ccr.TaskStatus.CREATED
        reply.post(None)


def test_a_cancelled_outgoing_call_reacquires_the_instance_lock_before_cleanup(pool, other_host):
    cls, release = create_calling_service("reentrant"), ccr.Port()
    with ServiceHost(cls, dispatcher=pool) as host:
        outgoing_call = host.client().await_call(
            lambda: other_host.client().wait_for_release("out", ccr.Port())
        )
        host.client().wait_for_release("second", release)
        assert cls.entered.take(TEST_TIMEOUT) == "second"
        outgoing_call.cancel()
        wait_until(lambda: host._admission._singleton.reacquirers)
        assert not outgoing_call.done()
        release.post(None)
    assert outgoing_call.status is ccr.TaskStatus.CANCELLED


def test_a_callback_into_a_reentrant_service_is_exempt_from_max_calls(
    pool, other_host, operation_name
):
    with ServiceHost(create_calling_service("reentrant"), dispatcher=pool, max_calls=1) as host:
        client = host.client()
        calls = [
            getattr(client, operation_name)(lambda: other_host.client().await_call(client.add))
            for _ in range(20)
        ]
        assert [call.result(TEST_TIMEOUT) for call in calls] == list(range(1, 21))


def test_a_callback_into_a_locked_instance_raises_deadlock(pool, other_host, operation_name):
    with ServiceHost(create_calling_service("single"), dispatcher=pool) as host:
        client = host.client()
        for call in (client.add, lambda: other_host.client().await_call(client.add)):
            with pytest.raises(ccr.Deadlock, match="reentrant"):
                getattr(client, operation_name)(call).result(TEST_TIMEOUT)


@pytest.mark.parametrize("limit", ["max_calls", "max_instances"])
def test_calls_that_fill_a_throttle_and_wait_for_further_calls_raise_deadlock(
    pool, operation_name, limit
):
    cls = service(instancing="per_call")(create_calling_service("single"))
    with ServiceHost(cls, dispatcher=pool, **{limit: 2}) as host, BlockingCallable() as gate:
        client = host.client()
        calls = [getattr(client, operation_name)(lambda: gate() or client.add()) for _ in range(2)]
        gate.wait_for_callers(2)
    assert {type(call.exception(0)) for call in calls} == {ccr.Deadlock, type(None)}


def test_a_deadlock_over_slots_is_found_while_the_call_still_waits_for_an_instance(
    pool, operation_name
):
    cls = create_calling_service("single")
    with ServiceHost(service(cls), dispatcher=pool, max_calls=1, max_instances=1) as host:
        client = host.session().client
        with pytest.raises(ccr.Deadlock, match="max_calls"):
            getattr(client, operation_name)(host.client().add).result(TEST_TIMEOUT)


def test_current_operation_describes_the_call(pool):
    def read_context():
        context = ccr.run(current_operation)
        return dict(context.headers), context.session, context.instance, context.host

    cls = create_recording_service()
    with ServiceHost(cls, dispatcher=pool) as host:
        session = host.session(headers={"user": "a"})
        actual = session.client.run(read_context).result(TEST_TIMEOUT)
        assert actual == ({"user": "a"}, session, cls.created.take(0)(), host)
        assert host.client(headers={"n": 1}).run(read_context).result(TEST_TIMEOUT)[:2] == (
            {"n": 1},
            None,
        )
    assert current_operation() is None


@pytest.mark.parametrize("instancing", ["per_call", "per_session", "single"])
@pytest.mark.parametrize("concurrency", ["single", "multiple", "reentrant"])
def test_racing_calls_and_cancellations_respect_the_limits_and_leak_nothing(
    pool, other_host, instancing, concurrency
):
    class RacingService(create_recording_service(instancing, concurrency)):
        busy = False

        def assert_exclusive(self):
            assert concurrency == "multiple" or not self.busy
            self.busy = True
            os.sched_yield()
            self.busy = False

        @operation
        async def relay(self):
            self.run(self.assert_exclusive)
            try:
                await other_host.client().run(int)
            finally:
                self.run(self.assert_exclusive)

    def make_calls():
        calls = []
        for number in range(15):
            with host.session() as client:
                calls += [(client if n % 2 else host.client()).relay() for n in range(8)]
                calls[-1 - number % 8].cancel()
        return calls

    limits = {"max_calls": 3, "max_instances": 3, "max_sessions": 2}
    with ServiceHost(RacingService, dispatcher=pool, **limits) as host:
        calls = [
            call
            for thread_call in [ThreadCall(make_calls) for _ in range(3)]
            for call in thread_call.result()
        ]
    statuses = [call.status.name for call in calls]
    assert set(statuses) <= {"COMPLETED", "CANCELLED"}
    assert statuses.count("CANCELLED") <= 45
    assert RacingService.peak <= 3
    assert len(RacingService.created) == len(RacingService.closed)
    assert set(host.stats().values()) == {0}


def test_a_limit_may_be_any_large_number(pool):
    with ServiceHost(
        create_recording_service(), dispatcher=pool, max_calls=2**64, max_waiting=10**30
    ) as host:
        assert host.max_instances > host.max_calls == 2**64


def test_a_dropped_session_ends_after_its_clients_and_calls(pool):
    closed_ids, finish = ccr.Port(), ccr.Port()

    @service
    class SessionService:
        @operation
        async def wait(self):
            await ccr.when_closed(finish)
            self.session_id = current_operation().session.id
            return current_operation().session.state

        def close(self):
            closed_ids.post(self.session_id)

    with ServiceHost(SessionService, dispatcher=pool, max_sessions=1) as host:
        session = host.session()
        client, session_id = session.client, session.id
        del session
        gc.collect()
        first_call = client.wait()
        del client
        gc.collect()
        with host.session() as next_client:
            next_call = next_client.wait()
            finish.close()
            assert first_call.result(TEST_TIMEOUT) == "opened"
            wait_until(lambda: gc.collect() >= 0 and next_call.done())
            assert closed_ids.take(0) == session_id


@pytest.mark.parametrize("name", ccr.service.__all__)
def test_public_type_hints_can_be_resolved(name):
    value = getattr(ccr.service, name)
    members = inspect.getmembers(value) if isinstance(value, type) else [(name, value)]
    for _, member in members:
        function = member.fget if isinstance(member, property) else member
        if inspect.isfunction(function) and function.__module__.startswith("ccrcore."):
            typing.get_type_hints(function)
