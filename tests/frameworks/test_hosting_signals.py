"""A signal handler raises at each bytecode of the calls of a boss, a host and a simulation."""

import contextlib
import gc
import itertools
import threading
from functools import partial

import pytest
from support import TEST_TIMEOUT, BlockingCallable, wait_until
from support.signal_injection import inject_at_each_bytecode

import ccrcore as ccr
from ccrcore._core.base.clock import get_current_clock
from ccrcore.service import ServiceHost, operation, service
from ccrcore.testing import Simulation, explore
from ccrcore.workers import Boss, Worker


@pytest.fixture
def inject(caplog):
    """Runs a scenario, and checks that nothing was logged and that its threads have ended.

    The two types alternate. Several bytecodes precede each check for signals, so it gets both.
    """

    def inject(scenario):
        threads = set(threading.enumerate())
        error_types = itertools.cycle([KeyboardInterrupt, TimeoutError])
        gc.disable()  # the interpreter discards an exception in the finalizers of other garbage
        try:
            inject_at_each_bytecode(scenario, lambda message: next(error_types)(message))
        finally:
            gc.enable()
        assert caplog.messages == []
        wait_until(lambda: not any(map(is_own_thread, set(threading.enumerate()) - threads)))

    return inject


def is_own_thread(thread):
    return thread.is_alive() and ("long" in thread.name or "simulation" in thread.name)


class Recorder(Worker):
    def __init__(self):
        self.events = []

    def setup(self):
        self.events.append("setup")

    def handle(self, job):
        return job() if callable(job) else job

    def teardown(self):
        self.events.append("teardown")


class FilteringRecorder(Recorder):
    def can_handle(self, job):
        return True


def assert_released(*workers):
    for worker in workers:
        assert worker.events in ([], ["setup", "teardown"])
        assert not hasattr(worker, "boss")


def test_creating_a_boss(inject, pool):
    def scenario():
        # Unlike a call of the class, this one has no check for signals after `__init__` returns.
        worker, boss, results = Recorder(), Boss.__new__(Boss), []
        yield lambda: results.append(boss.__init__([worker]))
        if results:
            boss.stop()
        assert_released(worker)

    with pool:
        inject(scenario)


def test_adding_a_worker(inject, pool):
    def scenario():
        with Boss([]) as boss:
            worker = Recorder()
            yield lambda: boss.add(worker)
        assert_released(worker)

    with pool:
        inject(scenario)


@pytest.mark.parametrize("is_busy", [False, True], ids=["free", "busy"])
@pytest.mark.parametrize(
    ("worker_type", "options"),
    [
        (Recorder, {}),
        (FilteringRecorder, {"priority": lambda job: 0}),
        (Recorder, {"capacity": 1}),
        (Recorder, {"split": lambda job: job if isinstance(job, list) else None}),
    ],
    ids=["plain", "priority", "capacity", "split"],
)
def test_submitting_a_job(inject, worker_type, options, is_busy):
    def scenario():
        tasks = []
        with BlockingCallable() as gate:
            if is_busy:
                boss.submit(gate)
                gate.wait_for_callers()
            yield lambda: tasks.append(boss.submit([1, 2]))
        assert all(task.result(TEST_TIMEOUT) == [1, 2] for task in tasks)
        assert boss.submit(3, timeout=TEST_TIMEOUT).result(TEST_TIMEOUT) == 3

    with Boss([worker_type()], **options) as boss:
        inject(scenario)
        wait_until(lambda: boss.stats() == {"free": 1, "busy": 0, "queued": 0})


@pytest.mark.parametrize("drain", [True, False])
def test_stopping_a_boss_with_waiting_jobs(inject, drain):
    def scenario():
        boss = Boss([worker := Recorder()])
        tasks = [boss.submit(job) for job in (lambda: wait_until(lambda: worker.stopping), 1, 2)]
        yield lambda: boss.stop(drain)
        boss.stop()
        assert all(task.done() for task in tasks)
        assert not drain or [task.result(0) for task in tasks] == [None, 1, 2]
        assert_released(worker)

    inject(scenario)


def test_exiting_the_with_block_of_a_boss_always_stops_it(inject):
    def scenario():
        def use_boss():
            with boss:
                tasks.append(boss.submit(1))

        boss, tasks = Boss([worker := Recorder()]), []
        yield use_boss
        if tasks:
            assert tasks[0].done()
            assert_released(worker)
        boss.stop()

    inject(scenario)


class RecordingEndpoint:
    """Its methods are built-in, so that no signal is handled inside them."""

    address = "recording://"

    def __init__(self):
        self.channels, self.stops, self.closes = [], [], []
        self.start = self.channels.append
        self.stop = partial(self.stops.append, None)
        self.close = partial(self.closes.append, None)


def create_host(dispatcher, instancing="per_session", has_async_close=False, **limits):
    """Returns a host, and a list with one item for each instance that is still to be closed."""
    unclosed = []

    @service(instancing=instancing)
    class Runner:
        close = staticmethod(unclosed.pop)

        @operation
        def run(self, function):
            if not vars(self):
                self.is_used = True
                unclosed.append(None)
            return function()

    if has_async_close:

        async def close(self):
            unclosed.pop()

        Runner.close = close
    return ServiceHost(Runner, dispatcher=dispatcher, **limits), unclosed


def assert_closes(host, unclosed):
    host.close(TEST_TIMEOUT)
    assert (host.state, unclosed) == ("closed", [])
    assert set(host.stats().values()) == {0}


def test_opening_a_host(inject, pool):
    def scenario():
        @service(instancing="single")
        class Runner:
            run = operation(lambda self: 1)

        host = ServiceHost(Runner, dispatcher=pool)
        host.add_endpoint(endpoint := RecordingEndpoint())
        yield host.open
        host.reopen()
        assert host.client().run().result(TEST_TIMEOUT) == 1
        assert host.stats()["instances"] == 1
        assert_closes(host, [])
        assert len(endpoint.stops) == len(endpoint.channels)
        assert len(endpoint.closes) == 1

    inject(scenario)


@pytest.mark.parametrize("instancing", ["per_call", "per_session"])
@pytest.mark.parametrize("action", ["call", "waiting call", "cancel"])
def test_making_and_cancelling_a_call(inject, pool, instancing, action):
    def scenario():
        calls = []
        with BlockingCallable() as gate:
            if action != "call":
                calls += [client.run(gate), client.run(int)]
            if action == "cancel":
                cancelled_call = calls.pop()
                calls.append(client.run(int))
                yield cancelled_call.cancel
            else:
                yield lambda: calls.append(client.run(int))
        assert not any(call.exception(TEST_TIMEOUT) for call in [*calls, client.run(int)])

    host, unclosed = create_host(pool, instancing, max_calls=1)
    with host:
        client = host.session().client
        inject(scenario)
        assert_closes(host, unclosed)


def test_opening_a_session(inject, pool):
    def scenario():
        sessions = []
        yield lambda: sessions.append(host.session())
        for session in sessions:
            session.close()
        assert host.stats()["sessions"] == 0

    host, unclosed = create_host(pool, max_sessions=1)
    with host:
        inject(scenario)
        assert_closes(host, unclosed)


@pytest.mark.parametrize("has_async_close", [False, True], ids=["plain", "async"])
@pytest.mark.parametrize("action", ["with", "abort"])
def test_ending_a_session_admits_the_next(inject, pool, action, has_async_close):
    def scenario():
        def use_session():
            with session:
                entries.append(None)

        session, next_session, entries = host.session(), host.session(), []
        session.client.run(int).result(TEST_TIMEOUT)
        call = next_session.client.run(int)
        yield use_session if action == "with" else session.abort
        if (action == "with" and not entries) or (session.state == "opened" and action == "abort"):
            session.close()
        assert call.result(TEST_TIMEOUT) == 0
        next_session.close()
        assert unclosed == []

    host, unclosed = create_host(pool, has_async_close=has_async_close, max_sessions=1)
    with host:
        inject(scenario)
        assert_closes(host, unclosed)


@pytest.mark.parametrize(
    ("instancing", "action"),
    [("single", "with"), ("per_session", "close"), ("per_session", "abort"), ("single", "fault")],
)
def test_ending_a_host(inject, pool, instancing, action):
    def scenario():
        def use_host():
            with host:
                entries.append(None)

        host, unclosed = create_host(pool, instancing, on_faulted=lambda *_: None)
        host.add_endpoint(endpoint := RecordingEndpoint())
        host.open()
        client, entries = host.session().client, []
        calls = [client.run(int)]
        calls[0].wait(TEST_TIMEOUT)
        with contextlib.closing(port := ccr.Port()):
            if action == "abort":
                calls += [client.run(partial(list, port)), client.run(int)]
            actions = {"with": use_host, "fault": lambda: host.fault(KeyError())}
            yield actions.get(action) or getattr(host, action)
        assert not entries or host.state == "closed"
        assert_closes(host, unclosed)
        assert all(call.done() for call in calls)
        assert (len(endpoint.stops), len(endpoint.closes)) == (1, 1)

    inject(scenario)


async def await_child():
    child = ccr.spawn(sum, [1, 2])
    await ccr.sleep(1)
    return await child


def block_twice():
    child = ccr.spawn(lambda: ccr.sleep(1).wait())
    ccr.sleep(2).wait()
    child.result()


def keep_child():
    tasks = []
    with Simulation():
        tasks.append(ccr.spawn(lambda: len(tasks)))
        ccr.sleep(1).wait()


# Like a coroutine, an arbiter warns if the program is interrupted before it is used.
@pytest.mark.filterwarnings("ignore:.*was never awaited:RuntimeWarning")
@pytest.mark.parametrize(
    "run",
    [
        keep_child,
        lambda: Simulation(on_error=pytest.fail).run(await_child),
        lambda: Simulation().run(block_twice),
        lambda: explore(await_child, 1),
    ],
    ids=["with", "on_error", "blocking", "explore"],
)
def test_running_a_simulation(inject, pool, run):
    def scenario():
        yield run
        assert get_current_clock() is None
        assert ccr.current_dispatcher() is pool

    with pool:
        inject(scenario)
