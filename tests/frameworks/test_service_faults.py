"""A host's states, faults, behaviors and endpoints."""

import logging
import time

import pytest
from support import (
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    BlockingCallable,
    InjectedError,
    ThreadCall,
    drain,
    raise_injected_error,
    start_blocked_call,
    wait_until,
)

import ccrcore as ccr
from ccrcore.service import (
    HostFaulted,
    ServiceClosed,
    ServiceHost,
    SessionFaulted,
    current_operation,
    logged,
    operation,
    service,
    timeout,
)


@service
class Runner:
    @operation(faults=KeyError)
    def run(self, function):
        return function()

    @operation
    async def wait(self, entered, release):
        entered.post(None)
        return await release

    @operation(one_way=True)
    def run_one_way(self, function):
        return function()


@pytest.fixture
def host(pool):
    with ServiceHost(Runner, dispatcher=pool) as host:
        yield host


class RecordingEndpoint:
    """An endpoint that records the calls from its host."""

    address = "recording://"

    def __init__(self):
        self.events = []

    def start(self, channel):
        self.channel = channel
        self.events.append(f"start {channel.host.state}")

    def stop(self):
        self.events.append("stop")

    def close(self):
        self.events.append("close")


def test_only_an_open_host_takes_calls_and_a_closed_one_reopens(pool):
    host = ServiceHost(Runner, dispatcher=pool)
    client = host.client()
    with pytest.raises(ServiceClosed, match="created"):
        client.run(int)
    with host:
        assert host.state == "opened"
        with pytest.raises(RuntimeError, match="opened"):
            host.open()
    for refused in (lambda: client.run(int), host.session):
        with pytest.raises(ServiceClosed, match="closed"):
            refused()
    host.reopen()
    assert client.run(int).result(TEST_TIMEOUT) == 0
    host.close()


def test_close_finishes_accepted_calls_and_the_calls_they_make(host):
    with BlockingCallable() as gate:
        client = host.session().client
        client.run(gate)
        last = client.run(lambda: host.client().run(int).result())
        with pytest.raises(TimeoutError):
            host.close(SHORT_TIMEOUT)
        closing = start_blocked_call(host.close)
        with pytest.raises(ServiceClosed, match="closing"):
            client.run(int)
    closing.result()
    assert (last.result(0), host.state) == (0, "closed")


def test_abort_cancels_running_and_waiting_calls(host):
    entered, client = ccr.Port(), host.session().client
    calls = [client.wait(entered, ccr.Port()) for _ in range(3000)]
    entered.take(TEST_TIMEOUT)
    host.abort()
    assert host.state == "closed"
    host.reopen()
    assert {call.status for call in calls} == {ccr.TaskStatus.CANCELLED}
    assert len(entered) == 0
    assert host.client().run(int).result(TEST_TIMEOUT) == 0


def test_an_exception_in_the_block_aborts(pool):
    with pytest.raises(InjectedError), ServiceHost(Runner, dispatcher=pool) as host:
        sessionless_call = host.client().wait(ccr.Port(), ccr.Port())
        with host.session() as client:
            in_session = client.wait(ccr.Port(), ccr.Port())
            raise_injected_error()
    assert sessionless_call.status is in_session.status is ccr.TaskStatus.CANCELLED


def test_an_operation_can_close_its_own_host_only_from_a_spawned_task(host):
    session = host.session()
    with pytest.raises(ccr.Deadlock, match="own host"):
        host.client().run(host.close).result(TEST_TIMEOUT)
    with pytest.raises(ccr.Deadlock, match="own session"):
        session.client.run(session.close).result(TEST_TIMEOUT)
    host.client().run(lambda: ccr.spawn(host.close)).result(TEST_TIMEOUT).result(TEST_TIMEOUT)
    assert host.state == "closed"


def test_a_declared_fault_does_not_fault_the_session(host):
    with host.session() as client:
        with pytest.raises(KeyError):
            client.run({}.popitem).result(TEST_TIMEOUT)
        assert client.run(int).result(TEST_TIMEOUT) == 0


def test_an_unexpected_exception_faults_its_session_only(host):
    session, other_session = host.session(), host.session()
    with BlockingCallable() as gate:
        failing = session.client.run(lambda: raise_injected_error(gate()))
        queued = session.client.run(int)
    assert isinstance(failing.exception(TEST_TIMEOUT), InjectedError)
    assert (session.state, host.state) == ("faulted", "opened")
    with pytest.raises(SessionFaulted, match="InjectedError"):
        session.client.run(int)
    assert queued.exception(TEST_TIMEOUT).__cause__ is failing.exception()
    assert other_session.client.run(int).result(TEST_TIMEOUT) == 0
    wait_until(lambda: host.stats()["sessions"] == 1)


def test_a_one_way_call_ends_when_accepted_and_its_failure_is_logged(host, caplog):
    with BlockingCallable() as gate:
        assert host.client().run_one_way(lambda: raise_injected_error(gate())).result(0) is None
    wait_until(lambda: caplog.messages == ["run_one_way() of Runner failed"])


def test_every_error_handler_runs_and_may_suppress_a_one_way_failure(pool, caplog):
    operation_names = ccr.Port()
    handlers = [
        lambda _: True,
        raise_injected_error,
        lambda _: operation_names.post(current_operation().operation.name),
    ]
    with ServiceHost(Runner, dispatcher=pool, error_handlers=handlers) as host:
        assert isinstance(
            host.client().run(raise_injected_error).exception(TEST_TIMEOUT), InjectedError
        )
        host.client().run_one_way(raise_injected_error)
    assert drain(operation_names) == ["run", "run_one_way"]
    assert caplog.messages == ["an error handler of Runner failed"] * 2


def test_failures_to_construct_or_close_an_instance_are_reported(pool, caplog):
    class FailingClose(Runner):
        close = raise_injected_error

    with ServiceHost(FailingClose, dispatcher=pool) as host:
        assert host.client().run(int).result(TEST_TIMEOUT) == 0
    assert caplog.messages == ["close() of FailingClose failed"]
    with ServiceHost(
        Runner, dispatcher=pool, factory=raise_injected_error, max_instances=1
    ) as host:
        assert [type(host.client().run(int).exception(TEST_TIMEOUT)) for _ in "ab"] == [
            InjectedError,
            InjectedError,
        ]
    host = ServiceHost(
        service(instancing="single")(FailingClose), dispatcher=pool, factory=raise_injected_error
    )
    with pytest.raises(InjectedError):
        host.open()
    assert host.state == "faulted"


def test_a_faulted_host_refuses_calls_until_reopened(pool):
    faults, fault = [], InjectedError()
    host = ServiceHost(Runner, dispatcher=pool, on_faulted=lambda *args: faults.append(args))
    with host, BlockingCallable() as gate:
        accepted = host.client().run(gate)
        host.fault(fault)
        host.fault(InjectedError())
        with pytest.raises(HostFaulted, match="reopen") as refusal:
            host.client().run(int)
        assert (refusal.value.__cause__, faults) == (fault, [(host, fault)])
        host.reopen()
        assert host.client().run(int).result(TEST_TIMEOUT) == 0
    assert accepted.result(0) is None


def test_a_closed_dispatcher_faults_the_host_and_cancels_every_call(pool):
    faults = ccr.Port()
    with ServiceHost(Runner, dispatcher=pool, on_faulted=lambda _, e: faults.post(e)) as host:
        client = host.session().client
        calls = [client.wait(ccr.Port(), ccr.Port()) for _ in range(2000)]
        pool.close(cancel=True)
        calls.append(client.run(int))
        assert "closed" in str(faults.take(0))
    assert {call.status for call in calls} == {ccr.TaskStatus.CANCELLED}


def test_an_endpoint_commits_aborts_faults_and_resumes_from_the_callback(pool):
    endpoint, outcomes = RecordingEndpoint(), []

    async def transaction(context, proceed):
        try:
            await proceed()
        except InjectedError as error:
            outcomes.append(f"abort {context.message}")
            context.host.fault(error)
            raise
        outcomes.append(f"commit {context.message}")

    host = ServiceHost(Runner, dispatcher=pool, on_faulted=lambda host, _: host.reopen())
    host.add_endpoint(endpoint)
    with host:
        poison = endpoint.channel.call(
            "run_one_way", [raise_injected_error], message=1, behaviors=[transaction]
        )
        assert isinstance(poison.exception(TEST_TIMEOUT), InjectedError)
        endpoint.channel.call(
            "run_one_way", kwargs={"function": int}, message=2, behaviors=[transaction]
        )
        with pytest.raises(LookupError, match="no operation 'close'"):
            endpoint.channel.call("close")
    assert outcomes == ["abort 1", "commit 2"]
    assert endpoint.events == ["start opening", "stop", "start opening", "stop", "close"]


def test_the_description_lists_operations_and_endpoints(host):
    host.add_endpoint(endpoint := RecordingEndpoint())
    description = host.description
    assert [each.address for each in description.endpoints] == ["inproc://Runner", "recording://"]
    one_way = {name: each.one_way for name, each in description.operations.items()}
    assert one_way == {"run": False, "wait": False, "run_one_way": True}
    assert endpoint.events == ["start opened"]


def test_behaviors_nest_from_host_to_service_to_operation(pool):
    def create_behavior(label):
        async def behavior(context, proceed):
            return f"{label}({await proceed()})"

        return behavior

    @service(behaviors=[create_behavior("service")])
    class Wrapped:
        @operation(behaviors=[create_behavior("first"), create_behavior("second")])
        def echo(self, text):
            return text

    with ServiceHost(Wrapped, dispatcher=pool, behaviors=[create_behavior("host")]) as host:
        assert host.client().echo("x").result(TEST_TIMEOUT) == "host(service(first(second(x))))"


def test_logging_names_the_call_and_its_outcome(pool, caplog):
    caplog.set_level(logging.INFO)
    with ServiceHost(Runner, dispatcher=pool, behaviors=[logged()]) as host:
        host.client().run(int).result(TEST_TIMEOUT)
        host.client().run(raise_injected_error).exception(TEST_TIMEOUT)
    outcomes = [message.partition(" after")[0] for message in caplog.messages]
    assert outcomes == ["Runner.run returned", "Runner.run raised InjectedError"]


def test_a_timeout_cancels_only_a_call_that_exceeds_it(dispatcher):
    with ServiceHost(Runner, dispatcher=dispatcher, behaviors=[timeout(SHORT_TIMEOUT)]) as host:
        client = host.client()
        for slow in (client.wait(ccr.Port(), ccr.Port()), client.run(lambda: time.sleep(0.02))):
            with pytest.raises(TimeoutError, match="took more than"):
                slow.result(TEST_TIMEOUT)
    with ServiceHost(Runner, dispatcher=dispatcher, behaviors=[timeout(LONG_TIMEOUT)]) as host:
        assert host.client().run(int).result(TEST_TIMEOUT) == 0
        assert isinstance(
            host.client().run(raise_injected_error).exception(TEST_TIMEOUT), InjectedError
        )


def yield_once(self):
    yield


@pytest.mark.parametrize(
    ("invalid_call", "error_type", "expected_message"),
    [
        (lambda: service(instancing="each"), ValueError, "instancing"),
        (lambda: service(concurrency="many"), ValueError, "concurrency"),
        (lambda: service("single"), TypeError, "on a class"),
        (lambda: operation(yield_once), TypeError, "generator"),
        (lambda: operation(faults=[1]), TypeError, "exception classes"),
        (lambda: ServiceHost(RecordingEndpoint), TypeError, "@service"),
        (lambda: ServiceHost(service(type("Bare", (), {}))), TypeError, "@operation"),
        (lambda: ServiceHost(Runner, max_calls=0), ValueError, "max_calls"),
        (lambda: ServiceHost(Runner, max_sessions=1.5), TypeError, "max_sessions"),
        (lambda: ServiceHost(Runner, behaviors=[1]), TypeError, "behaviors"),
        (lambda: ServiceHost(Runner, dispatcher=2), TypeError, "dispatcher"),
        (lambda: ServiceHost(Runner).add_endpoint(1), TypeError, "endpoint"),
        (lambda: ServiceHost(Runner).client(headers=1), TypeError, "headers"),
        (lambda: ServiceHost(Runner).client().missing, AttributeError, "missing"),
        (lambda: timeout(0), ValueError, "seconds"),
    ],
)
def test_an_invalid_argument_is_named_in_the_error(invalid_call, error_type, expected_message):
    with pytest.raises(error_type, match=expected_message):
        invalid_call()


def test_an_endpoint_can_close_by_waiting_for_a_thread_that_reports_a_fault(pool):
    class Listener(RecordingEndpoint):
        def close(self):
            ThreadCall(self.channel.host.fault, InjectedError()).result()
            super().close()

    listener = Listener()
    with ServiceHost(Runner, dispatcher=pool) as host:
        host.add_endpoint(listener)
    assert listener.events[-1] == "close"
    assert host.state == "closed"


def test_a_late_fault_callback_does_not_reopen_a_host_that_its_owner_has_closed(pool):
    def resume(host, error):
        gate()
        host.reopen()

    with (
        BlockingCallable() as gate,
        ServiceHost(Runner, dispatcher=pool, on_faulted=resume) as host,
    ):
        faulting = ThreadCall(host.fault, InjectedError())
        gate.wait_for_callers()
    faulting.result()
    assert host.state == "closed"


def test_another_tasks_cancellation_in_a_one_way_call_is_logged(host, caplog):
    other = ccr.Task(int)
    assert other.cancel()
    host.client().run_one_way(other.result)
    host.close()
    assert "run_one_way() of Runner failed" in caplog.text
