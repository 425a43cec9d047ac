"""A boss and its workers."""

import threading
import typing
import weakref

import pytest
from support import (
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    BlockingCallable,
    InjectedError,
    ThreadCall,
    WeakrefTarget,
    assert_freed,
    raise_injected_error,
    run_script,
    start_blocked_call,
    wait_until,
)

import ccrcore as ccr
from ccrcore.workers import Boss, NoWorker, Worker


class RecordingWorker(Worker):
    """Calls a job that is callable, returns any other, and records each event."""

    def __init__(self):
        self.log, self.threads = [], set()

    def record_event(self, event):
        self.log.append(event)
        self.threads.add(threading.current_thread())

    def setup(self):
        self.record_event("setup")

    def handle(self, job):
        if callable(job):
            return job()
        self.record_event(job)
        return job

    def teardown(self):
        self.record_event("teardown")


class TypeFilterWorker(RecordingWorker):
    def __init__(self, *job_types):
        super().__init__()
        self.job_types = job_types

    def can_handle(self, job):
        return isinstance(job, self.job_types)


class FailingSetupWorker(RecordingWorker):
    setup = raise_injected_error


@pytest.fixture(params=[{}, {"priority": lambda job: 0}], ids=["plain", "with priority"])
def options(request):
    """Plain jobs skip the lock that the others take."""
    return request.param


def block_worker(boss, gate):
    task = boss.submit(gate)
    gate.wait_for_callers()
    return task


def test_a_worker_runs_on_one_thread_and_free_workers_are_chosen_round_robin(options):
    workers = [RecordingWorker(), RecordingWorker()]
    with Boss(workers, **options) as boss:
        for job in range(4):
            wait_until(lambda: boss.stats() == {"free": 2, "busy": 0, "queued": 0})
            assert boss.submit(job).result(TEST_TIMEOUT) == job
    assert sorted(worker.log for worker in workers) == [
        ["setup", 0, 2, "teardown"],
        ["setup", 1, 3, "teardown"],
    ]
    assert [len(worker.threads) for worker in workers] == [1, 1]
    assert workers[0].threads != workers[1].threads


def test_queued_jobs_run_by_priority_and_then_in_order_across_worker_masks():
    worker, other = RecordingWorker(), TypeFilterWorker(float, BlockingCallable)
    with BlockingCallable() as other_gate, BlockingCallable() as gate:
        boss = Boss([other], priority=lambda job: 0 if callable(job) else job // 10)
        block_worker(boss, other_gate)
        boss.add(worker)
        block_worker(boss, gate)
        tasks = [boss.submit(job) for job in (31, 12.0, 25, 11, 20.0)]
        assert boss.stats() == {"free": 0, "busy": 2, "queued": 5}
        gate.open()
        tasks[0].result(TEST_TIMEOUT)
    boss.stop()
    assert worker.log[1:-1] == [12, 11, 25, 20, 31]


def test_a_queued_job_does_not_block_jobs_for_other_workers():
    with (
        Boss([TypeFilterWorker(int, BlockingCallable), TypeFilterWorker(str)]) as boss,
        BlockingCallable() as gate,
    ):
        block_worker(boss, gate)
        numbers = [boss.submit(number) for number in range(1000)]
        assert boss.submit("word").result(TEST_TIMEOUT) == "word"
        assert not any(task.done() for task in numbers)
    assert [task.result(0) for task in numbers] == list(range(1000))


def test_an_unassignable_job_fails_immediately():
    with Boss([TypeFilterWorker(int, str)], priority=lambda job: job and job * (1 // job)) as boss:
        assert isinstance(boss.submit(1.5).exception(0), NoWorker)
        assert isinstance(boss.submit("a").exception(0), TypeError)
        assert "must be a number" in str(boss.submit("").exception(0))
    with Boss([], split=raise_injected_error) as boss:
        assert isinstance(boss.submit(1).exception(0), InjectedError)


def test_an_added_worker_takes_the_queued_jobs_that_it_can_handle(options):
    with Boss([RecordingWorker()], **options) as boss, BlockingCallable() as gate:
        block_worker(boss, gate)
        number, word = boss.submit(1), boss.submit("a")
        boss.add(TypeFilterWorker(str))
        assert word.result(TEST_TIMEOUT) == "a"
        assert not number.done()
    assert number.result(0) == 1


@pytest.mark.parametrize("error", [InjectedError, SystemExit, StopIteration])
def test_a_failing_job_fails_only_its_task(options, error):
    def fail():
        raise error

    with Boss([RecordingWorker()], **options) as boss:
        assert isinstance(boss.submit(fail).exception(TEST_TIMEOUT), error)
        assert boss.submit(1).result(TEST_TIMEOUT) == 1


def test_a_cancelled_job_is_skipped_and_its_late_failure_is_logged(options, caplog):
    with Boss([worker := RecordingWorker()], **options) as boss, BlockingCallable() as gate:
        running = boss.submit(lambda: raise_injected_error(gate()))
        gate.wait_for_callers()
        running.cancel()
        boss.submit(1).cancel()
        boss.submit(2)
    assert worker.log == ["setup", 2, "teardown"]
    assert caplog.messages == ["a cancelled job failed"]


def test_capacity_blocks_submitters_but_not_follow_ups():
    with Boss([RecordingWorker()], capacity=1) as boss, BlockingCallable() as gate:
        first = boss.submit(lambda: gate() or [boss.submit(job) for job in range(5)])
        gate.wait_for_callers()
        boss.submit("fills the capacity")
        with pytest.raises(TimeoutError):
            boss.submit("refused", timeout=SHORT_TIMEOUT)
        blocked = start_blocked_call(boss.submit, "late")
        gate.open()
        assert blocked.result().result(TEST_TIMEOUT) == "late"
    assert [task.result(0) for task in first.result(0)] == list(range(5))


def test_stopping_wakes_a_submitter_that_waits_for_capacity():
    with Boss([RecordingWorker()], capacity=1) as boss, BlockingCallable() as gate:
        block_worker(boss, gate)
        boss.submit(1)
        blocked = start_blocked_call(boss.submit, 2)
        stopping = ThreadCall(boss.stop)
        with pytest.raises(ccr.Closed, match="stopped"):
            blocked.result()
    stopping.result()


def test_a_split_job_ends_with_its_parts():
    with Boss(
        [RecordingWorker()], split=lambda job: job if isinstance(job, list) else None
    ) as boss:
        assert boss.submit([1, 2, 3]).result(TEST_TIMEOUT) == [1, 2, 3]
        assert boss.submit([]).result(0) == []
        assert boss.submit(4).result(TEST_TIMEOUT) == 4
        assert isinstance(
            boss.submit([1, raise_injected_error]).exception(TEST_TIMEOUT), InjectedError
        )
        assert (
            len(
                boss.submit([raise_injected_error, 1, raise_injected_error])
                .exception(TEST_TIMEOUT)
                .exceptions
            )
            == 2
        )
        with BlockingCallable() as gate:
            block_worker(boss, gate)
            boss.submit([pytest.fail]).cancel()


def test_draining_notifies_busy_workers_and_runs_their_follow_ups(options):
    workers = [RecordingWorker(), TypeFilterWorker(str)]
    with Boss(workers[:1], **options) as boss, BlockingCallable() as gate:
        first = boss.submit(lambda: gate() or workers[0].boss.submit("next").result())
        boss.add(workers[1])
        stopping = ThreadCall(boss.stop)
        wait_until(lambda: all(worker.stopping for worker in workers))
        with pytest.raises(ccr.Closed):
            boss.submit(1)
        gate.open()
        stopping.result()
    assert first.result(0) == "next"
    assert [worker.log[-1] for worker in workers] == ["teardown"] * 2


def test_stopping_without_draining_cancels_waiting_jobs_and_waits_for_running_ones(options):
    with Boss([worker := RecordingWorker()], **options) as boss, BlockingCallable() as gate:
        running, waiting = block_worker(boss, gate), boss.submit(1)
        stopping = ThreadCall(boss.stop, False)
        assert waiting.wait(TEST_TIMEOUT)
        assert stopping.is_pending()
        gate.open()
        stopping.result()
    assert (running.status.name, waiting.status.name) == ("COMPLETED", "CANCELLED")
    assert worker.log == ["setup", "teardown"]


def test_a_worker_can_stop_its_boss():
    with Boss([worker := RecordingWorker()]) as boss:
        boss.submit(boss.stop).result(TEST_TIMEOUT)
        wait_until(lambda: worker.log == ["setup", "teardown"])


def test_a_failing_setup_is_raised_and_leaves_the_other_workers_usable():
    worker, failing_worker = RecordingWorker(), FailingSetupWorker()
    with pytest.raises(InjectedError):
        Boss([worker, failing_worker])
    assert (worker.log, failing_worker.log) == (["setup", "teardown"], [])
    with Boss([worker]) as boss:
        with pytest.raises(InjectedError):
            boss.add(failing_worker)
        assert boss.stats()["free"] == 1


def test_a_failing_teardown_is_raised_once_after_the_others_have_run():
    class FailingTeardownWorker(RecordingWorker):
        teardown = raise_injected_error

    with (
        Boss([FailingTeardownWorker(), worker := RecordingWorker()]) as boss,
        pytest.raises(InjectedError),
    ):
        boss.stop()
    assert worker.log == ["setup", "teardown"]


def test_cancelling_the_dispatcher_tears_workers_down_and_ends_every_job(options):
    with pytest.raises(InjectedError), ccr.Dispatcher(1):
        boss = Boss([worker := RecordingWorker()], **options)
        tasks = [boss.submit(ccr.Port().take) for _ in range(3)]
        raise_injected_error()
    assert {task.status for task in tasks} == {ccr.TaskStatus.CANCELLED}
    assert worker.log == ["setup", "teardown"]


def test_a_boss_left_running_finishes_and_tears_down_at_exit():
    assert run_script("""
        class Printer(ccr.workers.Worker):
            handle = staticmethod(print)

            def teardown(self):
                print("teardown")

        ccr.workers.Boss([Printer()]).submit("job")
    """) == ["job", "teardown"]


def test_a_free_worker_keeps_no_job_or_result(options):
    with Boss([RecordingWorker()], **options) as boss:
        assert_freed(weakref.ref(boss.submit(WeakrefTarget).result(TEST_TIMEOUT)))


@pytest.mark.parametrize("drain", [True, False])
def test_jobs_racing_with_add_and_stop_run_once_or_are_cancelled(options, drain):
    def submit_until_stopped(boss, first):
        tasks = {}
        for job in range(first, first + 500):
            try:
                tasks[job] = boss.submit(job)
            except ccr.Closed:
                break
        return tasks

    for _ in range(20):
        workers = [RecordingWorker(), RecordingWorker(), RecordingWorker(), TypeFilterWorker(int)]
        boss = Boss(workers[:2], **options)
        submitters = [ThreadCall(submit_until_stopped, boss, first) for first in (0, 500, 1000)]
        boss.add(workers[2])
        boss.add(workers[3])
        boss.stop(drain)
        tasks = {job: task for submitter in submitters for job, task in submitter.result().items()}
        assert all(task.wait(TEST_TIMEOUT) for task in tasks.values())
        completed = [job for job, task in tasks.items() if task.status.name == "COMPLETED"]
        assert sorted(job for worker in workers for job in worker.log[1:-1]) == completed


class AsyncWorker(Worker):
    async def handle(self, job):
        pass


@pytest.mark.parametrize(
    ("invalid_call", "error_type", "expected_message"),
    [
        (lambda: Boss([RecordingWorker]), TypeError, "instance of Worker"),
        (lambda: Boss([AsyncWorker()]), TypeError, "async"),
        (lambda: Boss([RecordingWorker()] * 2), ValueError, "already has a boss"),
        (lambda: Boss([], capacity=0), ValueError, "capacity"),
        (lambda: Boss([], priority=1), TypeError, "priority"),
    ],
)
def test_an_invalid_argument_is_named_in_the_error(invalid_call, error_type, expected_message):
    with pytest.raises(error_type, match=expected_message):
        invalid_call()


def test_a_job_that_polls_stopping_ends_when_its_dispatcher_is_cancelled():
    dispatcher, worker, started = ccr.Dispatcher(1), RecordingWorker(), ccr.Port()

    def poll_stopping():
        started.post(None)
        wait_until(lambda: worker.stopping)

    task = dispatcher.spawn(Boss, [worker]).result(TEST_TIMEOUT).submit(poll_stopping)
    started.take(TEST_TIMEOUT)
    dispatcher.close(cancel=True)
    assert task.result(TEST_TIMEOUT) is None
    assert worker.log == ["setup", "teardown"]


def test_the_type_hints_of_a_worker_subclass_can_be_resolved():
    assert typing.get_type_hints(RecordingWorker) == {"boss": Boss}


def test_the_classes_are_named_and_pickled_by_their_public_module():
    assert {cls.__module__ for cls in (Boss, NoWorker, Worker)} == {"ccrcore.workers"}
