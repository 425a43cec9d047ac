"""ProcessPoolExecutor when calls fail, when objects cannot be pickled, and when workers die.

POOL_KILL_COUNT=1000 runs the SIGKILL test at full length, and POOL_KILL_SEED changes its seed.
"""

import os
import pickle
import random
import signal
import sys
import time
from collections import Counter
from concurrent.futures.process import BrokenProcessPool

import pytest
from support import TEST_TIMEOUT, InjectedError, raise_injected_error, wait_until
from support.process_pool import (
    START_METHODS,
    FailsToPickle,
    FailsToUnpickle,
    FileBarrier,
    PickleFailingError,
    TwoArgumentError,
    create_pool,
    identity,
    is_process_running,
    kill_own_process,
    raise_error,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@pytest.fixture(scope="module")
def executor():
    with create_pool() as executor:
        yield executor


@pytest.mark.parametrize(
    ("call", "expected_class", "expected_cause"),
    [
        ((raise_injected_error,), InjectedError, "in raise_injected_error"),
        ((sys.exit, 3), SystemExit, "SystemExit: 3"),
        ((lambda: None,), pickle.PicklingError, None),
        ((identity, FailsToPickle()), InjectedError, None),
        ((identity, FailsToUnpickle()), InjectedError, "unpickling"),
        ((FailsToPickle,), InjectedError, "pickling"),
        ((FailsToUnpickle,), InjectedError, None),
        ((raise_error, PickleFailingError, "original"), InjectedError, "Error: original"),
        ((raise_error, TwoArgumentError, 1, 2), TypeError, "TwoArgumentError: 1 and 2"),
    ],
)
def test_a_failure_affects_only_its_own_call(executor, call, expected_class, expected_cause):
    before, failed, after = executor.submit(os.getpid), executor.submit(*call), executor.submit(int)
    assert type(failed.exception()) is expected_class
    assert expected_cause is None or expected_cause in str(failed.exception().__cause__)
    assert after.result() == 0
    assert before.result() == executor.submit(os.getpid).result()


def test_a_replaced_global_function_is_rejected_as_by_pickle(executor, monkeypatch):
    assert executor.submit(identity, 1).result() == 1
    monkeypatch.setattr("support.process_pool.identity", abs)
    assert "not the same object" in str(executor.submit(identity, 1).exception())


def test_a_callback_that_exits_does_not_stop_the_pool(executor, tmp_path, caplog):
    barrier = FileBarrier(tmp_path)
    executor.submit(barrier).add_done_callback(sys.exit)
    barrier.open()
    wait_until(lambda: "SystemExit" in caplog.text)
    assert executor.submit(abs, -1).result() == 1


def test_a_dead_worker_breaks_the_pool(tmp_path):
    barrier = FileBarrier(tmp_path)
    with create_pool(2) as executor:
        submitted = [executor.submit(barrier) for _ in range(4)]
        pids = barrier.wait_for_callers(2)
        os.kill(pids[0], signal.SIGKILL)
        for future in submitted:
            assert type(future.exception()) is BrokenProcessPool
            assert "exit code -9" in str(future.exception().__cause__)
        with pytest.raises(BrokenProcessPool):
            executor.submit(int)
    assert not any(map(is_process_running, pids))


@pytest.mark.parametrize("start_method", START_METHODS)
def test_a_restarted_worker_fails_only_its_call(start_method):
    with create_pool(1, start_method, restart_workers=True) as executor:
        submitted = [executor.submit(call) for call in (os.getpid, kill_own_process, os.getpid)]
    assert type(submitted[1].exception()) is BrokenProcessPool
    assert submitted[0].result() != submitted[2].result()


def test_the_death_of_an_idle_worker_fails_no_call():
    with create_pool(restart_workers=True) as executor:
        pid = executor.submit(os.getpid).result()
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not is_process_running(pid))
        assert executor.submit(os.getpid).result() != pid


@pytest.mark.parametrize("initializer", [raise_injected_error, kill_own_process])
def test_workers_that_cannot_start_are_not_restarted_forever(initializer):
    with create_pool(initializer=initializer, restart_workers=True) as executor:
        assert type(executor.submit(int).exception()) is BrokenProcessPool


def test_submit_raises_if_no_worker_can_be_started():
    executor = create_pool(initializer=identity, initargs=(FailsToPickle(),))
    with executor, pytest.raises(InjectedError):
        executor.submit(int)


def test_the_pool_breaks_if_its_last_worker_cannot_be_replaced(tmp_path, monkeypatch):
    barrier = FileBarrier(tmp_path)
    with create_pool(max_tasks_per_child=1) as executor:
        first, second = executor.submit(barrier), executor.submit(int)
        monkeypatch.setattr(executor._mp_context.Process, "start", raise_injected_error)
        barrier.open()
    assert first.exception() is None
    assert "could not be started" in str(second.exception())
    assert "InjectedError" in str(second.exception().__cause__)


@pytest.mark.parametrize("method_name", ["terminate_workers", "kill_workers"])
def test_a_forced_shutdown_restarts_no_worker(method_name, tmp_path):
    barrier = FileBarrier(tmp_path)
    with create_pool(restart_workers=True) as executor:
        running, queued = executor.submit(barrier), executor.submit(barrier)
        barrier.wait_for_callers()
        getattr(executor, method_name)()
    assert type(running.exception()) is BrokenProcessPool
    assert queued.cancelled()


@pytest.mark.timeout(600)
def test_workers_killed_at_random_lose_at_most_one_call_each():
    kill_count = int(os.environ.get("POOL_KILL_COUNT", "40"))
    generator = random.Random(int(os.environ.get("POOL_KILL_SEED", "1")))
    failure_causes = Counter()
    with create_pool(3, restart_workers=True) as executor:
        executor._launch_processes()
        for _ in range(kill_count):
            pid = generator.choice(sorted(executor._processes))
            sizes = generator.choices([8, 3000, 300_000], [50, 10, 1], k=300)
            values = [generator.randbytes(8) * (size // 8) for size in sizes]
            kill_index = generator.randrange(len(values))
            submitted = [executor.submit(identity, value) for value in values[:kill_index]]
            time.sleep(generator.choice([0, 0, 1e-4]))
            os.kill(pid, signal.SIGKILL)
            submitted += [executor.submit(identity, value) for value in values[kill_index:]]
            for future, value in zip(submitted, values, strict=True):
                if (error := future.exception(TEST_TIMEOUT)) is None:
                    assert future.result() == value
                else:
                    assert f"Process {pid} terminated" in str(error.__cause__)
                    failure_causes[str(error.__cause__)] += 1
            wait_until(
                lambda pid=pid: pid not in executor._processes and len(executor._processes) == 3
            )
    print(f"{kill_count} kills failed {failure_causes.total()} calls")
    assert set(failure_causes.values()) <= {1}
