"""Stopping a boss or closing a host reentrantly, from code that the shutdown waits for."""

import contextlib
import itertools
import sys
from pathlib import Path

import pytest
from support import TEST_TIMEOUT, BlockingCallable, ThreadCall, drain, run_script, wait_until
from support.hosting import ECHO_SOURCE, Runner

import ccrcore as ccr
from ccrcore._support.locks import RLock
from ccrcore.service import ServiceClosed, ServiceHost, service
from ccrcore.testing import Simulation
from ccrcore.workers import Boss, Worker

PACKAGE = str(Path(ccr.__file__).parent)


def call_with_reentry(use, handler, event_index):
    """Runs `handler` inside `use()` as a signal would: at a call or return in the library.

    `event_index` selects that event. Returns False if `use` had too few events.
    """
    event_indexes, results = itertools.count(), []

    def on_profile_event(frame, event, _):
        is_in_library = frame.f_code.co_filename.startswith(PACKAGE)
        if is_in_library and event in ("call", "c_return") and next(event_indexes) == event_index:
            results.append(handler())

    def run():
        sys.setprofile(on_profile_event)
        try:
            with contextlib.suppress(ccr.Closed):
                use()
        finally:
            sys.setprofile(None)

    ThreadCall(run).result()
    return bool(results)


def run_at_each_event(scenario):
    event_index = 0
    while scenario(event_index):
        event_index += 1
    assert event_index > 2


class Echo(Worker):
    is_torn_down = False

    def handle(self, job):
        return job

    def teardown(self):
        self.is_torn_down = True


@pytest.mark.parametrize("should_drain", [True, False])
@pytest.mark.parametrize("options", [{}, {"priority": abs}, {"capacity": 1}], ids=str)
def test_a_signal_handler_can_stop_a_boss_in_the_middle_of_a_submit(options, should_drain):
    def scenario(event_index):
        tasks = []
        with Boss([worker := Echo()], **options) as boss:
            was_injected = call_with_reentry(
                lambda: tasks.append(boss.submit(1)), lambda: boss.stop(should_drain), event_index
            )
            wait_until(lambda: worker.is_torn_down or not was_injected)
        assert all(task.result(0) == 1 if should_drain else task.done() for task in tasks)
        return was_injected

    run_at_each_event(scenario)


@pytest.mark.parametrize("options", [{}, {"priority": abs}, {"capacity": 1}], ids=str)
def test_a_job_from_a_signal_handler_runs_or_is_refused(options):
    def scenario(event_index):
        def handler():
            assert boss.stats()["queued"] <= 1
            with contextlib.suppress(ccr.Deadlock, TimeoutError):
                tasks.append(boss.submit(1, timeout=0))

        tasks = []
        with Boss([Echo(), Echo()], **options) as boss:
            was_injected = call_with_reentry(
                lambda: tasks.append(boss.submit(1)), handler, event_index
            )
            assert {task.result(TEST_TIMEOUT) for task in tasks} == {1}
        return was_injected

    run_at_each_event(scenario)


def assert_closes_cleanly(host):
    host.close(TEST_TIMEOUT)
    assert set(host.stats().values()) == {0}


@pytest.mark.parametrize("method_name", ["close", "abort"])
@pytest.mark.parametrize("target_name", ["host", "session"])
@pytest.mark.parametrize("action_name", ["call", "close"])
def test_a_signal_handler_can_close_a_host_or_session_that_is_in_use(
    pool, target_name, method_name, action_name
):
    def scenario(event_index):
        with ServiceHost(Runner, dispatcher=pool) as host:
            session = host.session()
            session.client.run(int).result(TEST_TIMEOUT)
            target = host if target_name == "host" else session
            action = session.close if action_name == "close" else lambda: session.client.run(int)
            was_injected = call_with_reentry(action, getattr(target, method_name), event_index)
            wait_until(lambda: target.state == "closed" or not was_injected)
            assert_closes_cleanly(host)
        return was_injected

    run_at_each_event(scenario)


@pytest.mark.parametrize("method_name", ["close", "abort"])
def test_a_signal_handler_can_close_a_host_that_is_opening(pool, method_name):
    def scenario(event_index):
        def open_unless_closed():
            with contextlib.suppress(RuntimeError):
                host.open()

        host = ServiceHost(Runner, dispatcher=pool)
        if was_injected := call_with_reentry(
            open_unless_closed, getattr(host, method_name), event_index
        ):
            wait_until(lambda: host.state == "closed")
            with pytest.raises(ServiceClosed):
                host.client().run(int)
        assert_closes_cleanly(host)
        return was_injected

    run_at_each_event(scenario)


def test_a_signal_handler_can_cancel_read_stats_and_fault_and_its_call_runs_or_is_refused(pool):
    def scenario(event_index):
        def call():
            with contextlib.suppress(ccr.service.HostFaulted):
                calls.append(client.run(int))

        def handler():
            waiting.cancel()
            assert host.stats()["calls"] == 1
            with contextlib.suppress(ccr.Deadlock):
                call()
            host.fault(KeyError())

        calls, faults = [], ccr.Port()
        host = ServiceHost(Runner, dispatcher=pool, on_faulted=lambda _, e: faults.post(e))
        with host, BlockingCallable() as gate:
            client = host.session().client
            _, waiting = client.run(gate), client.run(int)
            if was_injected := call_with_reentry(call, handler, event_index):
                assert isinstance(faults.take(TEST_TIMEOUT), KeyError)
        assert all(call.result(0) == 0 for call in calls)
        assert_closes_cleanly(host)
        return was_injected

    run_at_each_event(scenario)


def test_real_signals_stop_a_busy_boss_and_close_a_busy_host():
    source = """
        import random, signal

        def use_until_ended(use, end):
            signal.signal(signal.SIGALRM, lambda *_: end())
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 3e-4))
            try:
                while True:
                    use(1).wait()
            except ccr.Closed:
                pass

        for _ in range(100):
            with Boss([Echo()], priority=abs) as boss:
                use_until_ended(boss.submit, boss.stop)
            with ServiceHost(Echo) as host:
                use_until_ended(host.client().handle, host.close)
        print("ended")
    """
    assert run_script(ECHO_SOURCE + source) == ["ended"]


@pytest.mark.parametrize("is_async", [False, True], ids=["plain", "async"])
@pytest.mark.parametrize(
    ("instancing", "ended_by", "closed_target"),
    [
        ("single", "host", "host"),
        ("per_session", "host", "host"),
        ("per_session", "session", "host"),
        ("per_session", "session", "session"),
        ("per_session", "host", "session"),
    ],
)
def test_an_instance_can_close_its_own_host_or_session(
    pool, caplog, instancing, ended_by, closed_target, is_async
):
    def close(self):
        targets[closed_target].close()
        closed.post(None)

    async def close_async(self):
        close(self)

    members = {"close": close_async if is_async else close}
    cls, closed = service(instancing=instancing)(type("Owner", (Runner,), members)), ccr.Port()
    host = ServiceHost(cls, dispatcher=pool)
    host.open()
    targets = {"host": host, "session": host.session()}
    targets["session"].client.run(int).result(TEST_TIMEOUT)
    ThreadCall(targets[ended_by].close).result()
    wait_until(lambda: targets[closed_target].state == "closed")
    assert_closes_cleanly(host)
    assert (len(drain(closed)), caplog.messages) == (1, [])


def test_on_faulted_can_close_a_host_whose_dispatcher_is_closed(pool):
    host = ServiceHost(Runner, dispatcher=pool, on_faulted=lambda host, _: host.close())
    host.open()
    pool.close()
    assert ThreadCall(host.client().run, int).result().status is ccr.TaskStatus.CANCELLED
    wait_until(lambda: host.state == "closed")


def test_the_callback_of_an_aborted_call_can_close_the_host(pool):
    with ServiceHost(Runner, dispatcher=pool) as host:
        client = host.session().client
        calls = [client.run(ccr.Port().take) for _ in range(3)]
        calls[1].add_done_callback(lambda _: host.close())
        ThreadCall(host.abort).result()
    assert {call.status for call in calls} == {ccr.TaskStatus.CANCELLED}
    with pytest.raises(ServiceClosed):
        client.run(int)


class CallbackEndpoint:
    """An endpoint that calls `on_start` and `on_stop`, the first time only."""

    address = "callback://"

    def __init__(self, on_start=int, on_stop=int):
        self.pending_callbacks = {"start": on_start, "stop": on_stop}

    def start(self, channel):
        self.pending_callbacks.pop("start", int)()

    def stop(self):
        self.pending_callbacks.pop("stop", int)()

    def close(self):
        pass


@pytest.mark.parametrize("method_name", ["close", "abort"])
def test_on_faulted_can_end_and_reopen_a_host_that_an_endpoint_faults_as_it_starts(method_name):
    def restart(host, _):
        getattr(host, method_name)()
        states.append(host.state)
        host.reopen()

    states = []
    with Simulation():
        host = ServiceHost(Runner, on_faulted=restart)
        host.add_endpoint(CallbackEndpoint(on_start=lambda: host.fault(KeyError())))
        with host:
            ccr.sleep(1).wait()  # until every ready task has run
            assert states == ["closed"]
            assert host.client().run(int).result() == 0


@pytest.mark.parametrize("method_name", ["close", "abort"])
def test_a_deferred_close_skips_a_host_that_has_since_closed_and_reopened(method_name):
    with Simulation(), ServiceHost(Runner) as host:
        host.add_endpoint(CallbackEndpoint(on_stop=getattr(host, method_name)))
        host.close()
        host.reopen()
        ccr.sleep(1).wait()  # until every ready task has run
        assert host.client().run(int).result() == 0


def test_an_instance_that_closes_another_session_waits_for_its_calls():
    @service
    class Parent(Runner):
        def close(self):
            if not events:
                events.append("closing")
                with host.session() as child:
                    call = child.run(int)
                events.append(call.done())

    events = []
    with Simulation(), ServiceHost(Parent) as host:
        session = host.session()
        session.client.run(int).result()
        session.close()
    assert events == ["closing", True]


@pytest.mark.parametrize("max_sessions", [1, 2])
@pytest.mark.parametrize("ended_by", ["host", "session"])
def test_instances_can_close_each_others_sessions(pool, caplog, ended_by, max_sessions):
    @service
    class SessionCloser(Runner):
        def close(self):
            for session in sessions:
                session.close()

    host = ServiceHost(SessionCloser, dispatcher=pool, max_sessions=max_sessions)
    host.open()
    sessions = [host.session(), host.session()]
    calls = [session.client.run(int) for session in sessions]
    calls[0].wait(TEST_TIMEOUT)
    ThreadCall((host if ended_by == "host" else sessions[0]).close).result()
    assert_closes_cleanly(host)
    assert ([call.result(0) for call in calls], caplog.messages) == ([0, 0], [])


def test_a_cancelled_call_is_removed_despite_ctrl_c_at_the_lock(pool, monkeypatch, caplog):
    def raise_interrupt(self, blocking=True):
        monkeypatch.undo()
        raise KeyboardInterrupt

    with ServiceHost(Runner, dispatcher=pool) as host, BlockingCallable() as gate:
        client = host.session().client
        _, waiting = client.run(gate), client.run(int)
        gate.wait_for_callers()
        monkeypatch.setattr(RLock, "acquire", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            waiting.cancel()
        assert host.stats()["waiting"] == 0
    assert caplog.records == []
