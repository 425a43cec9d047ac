"""Failures in a boss or a host are reported, retain no objects, and leave no thread blocked."""

import contextlib
import gc
import logging
import time
import weakref

import pytest
from support import (
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    BlockingCallable,
    InjectedError,
    WeakrefTarget,
    raise_injected_error,
    run_script,
    wait_until,
)
from support.hosting import ECHO_SOURCE, Runner

import ccrcore as ccr
from ccrcore.service import (
    ServiceBusy,
    ServiceClosed,
    ServiceHost,
    current_operation,
    logged,
    timeout,
)
from ccrcore.testing import Simulation, explore
from ccrcore.workers import Boss, NoWorker, Worker


class CallingWorker(Worker):
    """Calls a callable job, and fails on any other."""

    is_torn_down = False

    def handle(self, job):
        return job() if callable(job) else raise_injected_error(job)

    def teardown(self):
        self.is_torn_down = True


class TypeFilterWorker(Worker):
    def __init__(self, job_type):
        self.job_type = job_type

    def can_handle(self, job):
        return isinstance(job, self.job_type)

    def handle(self, job):
        return job


def split_list(job):
    return job if isinstance(job, list) else None


def assert_fails(task, error_type=InjectedError):
    assert isinstance(task.exception(TEST_TIMEOUT), error_type)


@pytest.fixture
def assert_argument_is_freed():
    """Calls `use(argument)`. By the end of the test, reference counting must have freed it.

    Without a GIL, an object is freed only once the thread that created it has run again, so the
    check comes after the test's threads have ended.
    """
    references = []

    def assert_argument_is_freed(use):
        references.append(weakref.ref(argument := WeakrefTarget()))
        use(argument)

    gc.disable()
    try:
        with ccr.Dispatcher(2):
            yield assert_argument_is_freed
        wait_until(lambda: not any(reference() for reference in references))
    finally:
        gc.enable()


@pytest.mark.parametrize("options", [{}, {"capacity": 2}, {"split": split_list}])
def test_a_failed_job_is_freed(assert_argument_is_freed, options):
    with Boss([CallingWorker()], **options) as boss:
        assert_argument_is_freed(lambda job: assert_fails(boss.submit(job)))
        assert_argument_is_freed(lambda job: assert_fails(boss.submit([job])))


def test_a_rejected_job_is_freed(assert_argument_is_freed):
    def submit(job):
        task = boss.submit(job)
        assert_fails(task, NoWorker)

    with Boss([TypeFilterWorker(int)], split=split_list) as boss:
        assert_argument_is_freed(submit)
        assert_argument_is_freed(lambda job: submit([1, job]))
    with Boss([CallingWorker()], priority=raise_injected_error, split=split_list) as boss:
        assert_argument_is_freed(lambda job: assert_fails(boss.submit(job)))
        assert_argument_is_freed(lambda job: assert_fails(boss.submit([job])))


def test_a_failed_follow_up_is_freed(assert_argument_is_freed):
    def submit(job):
        assert_fails(boss.submit(lambda: boss.submit(job).result()))

    with Boss([CallingWorker(), CallingWorker()]) as boss:
        assert_argument_is_freed(submit)


@pytest.mark.parametrize(
    "behaviors", [[], [logged(), timeout(LONG_TIMEOUT)]], ids=["plain", "behaviors"]
)
def test_a_failed_call_is_freed(assert_argument_is_freed, behaviors):
    async def await_call(argument):
        await client.run(raise_injected_error, argument)

    with ServiceHost(Runner, behaviors=behaviors) as host:
        client = host.client()
        for make_call in (
            lambda argument: client.run(raise_injected_error, argument),
            lambda argument: host.session().client.run(raise_injected_error, argument),
            lambda argument: client.run(
                lambda: client.run(raise_injected_error, argument).result()
            ),
            lambda argument: client.run_async(await_call, argument),
        ):
            assert_argument_is_freed(lambda argument, f=make_call: assert_fails(f(argument)))


def test_a_refused_call_is_freed(assert_argument_is_freed):
    def make_call(argument):
        with contextlib.suppress(ServiceBusy, ServiceClosed):
            client.run(id, argument)
            pytest.fail("the call was accepted")

    with ServiceHost(Runner, max_calls=1, max_waiting=1) as host, BlockingCallable() as gate:
        client = host.client()
        client.run(gate)
        client.run(int)
        assert_argument_is_freed(make_call)
    assert_argument_is_freed(make_call)


def test_a_failed_simulation_run_frees_its_argument(assert_argument_is_freed):
    def run(argument):
        with contextlib.suppress(InjectedError):
            Simulation().run(raise_injected_error, argument)

    assert_argument_is_freed(run)


def test_the_unretrieved_failure_of_a_job_is_reported(pool, errors):
    with pool, Boss([CallingWorker()], split=split_list) as boss:
        boss.submit(raise_injected_error)
        boss.submit([int, raise_injected_error])
    assert [type(errors.take(TEST_TIMEOUT)) for _ in range(2)] == [InjectedError, InjectedError]


def test_the_failed_part_of_a_cancelled_job_is_logged(caplog):
    with Boss([CallingWorker()], split=split_list) as boss, BlockingCallable() as gate:
        task = boss.submit([raise_injected_error, gate])
        gate.wait_for_callers()
        task.cancel()
    assert [(each.message, each.exc_info[0]) for each in caplog.records] == [
        ("a cancelled job failed", InjectedError)
    ]


def test_the_failure_of_can_handle_for_a_waiting_job_is_logged(caplog):
    class FailingFilterWorker(CallingWorker):
        can_handle = raise_injected_error

    with Boss([CallingWorker()]) as boss, BlockingCallable() as gate:
        boss.submit(gate)
        gate.wait_for_callers()
        task = boss.submit(int)
        boss.add(FailingFilterWorker())
    assert (task.result(0), [each.exc_info[0] for each in caplog.records]) == (0, [InjectedError])


@pytest.mark.parametrize("method", ["result", "exception", "wait"])
@pytest.mark.parametrize("options", [{}, {"priority": id}, {"split": lambda job: [job]}])
def test_the_only_eligible_worker_cannot_wait_for_its_follow_up(options, method):
    def wait_for_follow_up():
        follow_ups.append(boss.submit(int))
        assert not follow_ups[0].wait(SHORT_TIMEOUT)
        getattr(follow_ups[0], method)()

    follow_ups = []
    others = [TypeFilterWorker(str)] if options else []
    with Boss([CallingWorker(), *others], **options) as boss:
        assert_fails(boss.submit(wait_for_follow_up), ccr.Deadlock)
    assert follow_ups[0].result(0) in (0, [0])


def test_the_last_worker_to_wait_for_a_follow_up_gets_deadlock():
    def program():
        def wait_for_follow_up():
            ccr.sleep(1).wait()
            return boss.submit(int).result()

        with Boss([CallingWorker(), CallingWorker()]) as boss:
            tasks = [boss.submit(wait_for_follow_up) for _ in range(2)]
        assert {type(task.exception()) for task in tasks} == {ccr.Deadlock, type(None)}

    explore(program, 10)


def test_a_worker_can_wait_for_a_follow_up_that_a_busy_worker_will_take():
    def program():
        with Boss([CallingWorker(), CallingWorker()]) as boss:
            boss.submit(lambda: ccr.sleep(5).wait())
            assert boss.submit(lambda: boss.submit(int).result()).result() == 0

    explore(program, 10)


def test_a_boss_that_only_its_worker_refers_to_keeps_accepting_jobs():
    worker = CallingWorker()
    boss_reference = weakref.ref(Boss([worker]))
    gc.collect()
    assert worker.boss is boss_reference()
    assert worker.boss.submit(lambda: worker.stopping).result(TEST_TIMEOUT) is False
    worker.boss.stop()
    assert worker.is_torn_down
    assert not hasattr(worker, "boss")


def test_a_boss_and_a_host_work_in_a_thread_that_outlives_the_main_thread():
    source = """
        import threading

        def run():
            global boss, host
            threading.main_thread().join()
            boss, host = Boss([Echo()]), ServiceHost(Echo)
            host.open()
            print(boss.submit(1).result(), host.session().client.handle(2).result())

        threading.Thread(target=run).start()
    """
    assert run_script(ECHO_SOURCE + source) == ["1 2"]


def test_the_behaviors_use_the_virtual_clock(caplog):
    caplog.set_level(logging.INFO)
    with (
        Simulation() as simulation,
        ServiceHost(Runner, behaviors=[logged(), timeout(SHORT_TIMEOUT)]) as host,
    ):
        client = host.client()
        assert client.run(time.sleep, 2 * SHORT_TIMEOUT).result() is None
        assert isinstance(client.run_async(ccr.sleep, LONG_TIMEOUT).exception(), TimeoutError)
        assert simulation.now == SHORT_TIMEOUT
    assert caplog.messages == [
        "Runner.run returned after 0.000 ms",
        "Runner.run_async raised TimeoutError after 10.000 ms",
    ]


def test_the_timeouts_of_close_and_submit_use_the_virtual_clock():
    with Simulation() as simulation, ServiceHost(Runner) as host:
        host.client().run_async(ccr.sleep, 3 * LONG_TIMEOUT)
        with pytest.raises(TimeoutError):
            host.close(LONG_TIMEOUT)
        with Boss([CallingWorker()], capacity=1) as boss:
            for _ in range(2):
                boss.submit(lambda: ccr.sleep(2 * LONG_TIMEOUT).wait())
            with pytest.raises(TimeoutError):
                boss.submit(int, timeout=LONG_TIMEOUT)
            assert simulation.now == 2 * LONG_TIMEOUT


async def fail_in_cleanup():
    try:
        await ccr.Port()
    finally:
        await ccr.sleep(1)
        raise_injected_error()


def test_a_failure_in_cleanup_passes_through_the_timeout_behavior():
    with Simulation(), ServiceHost(Runner, behaviors=[timeout(10)]) as host:
        expired, cancelled = [host.client().run_async(fail_in_cleanup) for _ in range(2)]
        ccr.sleep(1).wait()
        cancelled.cancel()
        assert isinstance(cancelled.exception(), InjectedError)
        assert isinstance(expired.exception().__cause__, InjectedError)


def test_cancelling_the_dispatcher_lets_cleanup_end_under_the_timeout_behavior():
    async def clean_up_slowly():
        try:
            await ccr.Port()
        finally:
            await ccr.sleep(1)
            cleanups.append(None)

    for seed in range(10):
        cleanups = []
        with Simulation(seed) as simulation:
            host = ServiceHost(Runner, behaviors=[timeout(LONG_TIMEOUT)])
            host.open()
            host.client().run_async(clean_up_slowly)
            ccr.sleep(1).wait()
            simulation.close(cancel=True)
        assert cleanups == [None]


def test_a_fault_of_a_host_that_is_not_open_is_logged(pool, caplog):
    ServiceHost(Runner, dispatcher=pool).fault(InjectedError())
    assert [each.exc_info[0] for each in caplog.records] == [InjectedError]


def test_the_failures_of_endpoints_and_on_faulted_reach_the_error_handlers(pool):
    class BrokenEndpoint:
        address, start, stop, close = "broken://", id, raise_injected_error, raise_injected_error

    reported_errors = []
    host = ServiceHost(
        Runner,
        dispatcher=pool,
        on_faulted=raise_injected_error,
        error_handlers=[reported_errors.append],
    )
    host.add_endpoint(BrokenEndpoint())
    with host:
        host.fault(KeyError())
    assert [type(error) for error in reported_errors] == [InjectedError] * 3


def test_another_tasks_cancellation_in_an_async_close_is_logged(pool, caplog):
    class Closing(Runner):
        async def close(self):
            await other

    other = ccr.Task(int)
    other.cancel()
    with ServiceHost(Closing, dispatcher=pool) as host, host.session() as client:
        client.run(int)
    assert caplog.messages == ["close() of Closing failed"]


def test_a_task_of_an_ended_call_still_sees_its_faulted_session(pool):
    with ServiceHost(Runner, dispatcher=pool) as host:
        session, contexts = host.session(), []
        assert_fails(
            session.client.run(lambda: raise_injected_error(contexts.append(current_operation())))
        )
    assert contexts[0].session is session
