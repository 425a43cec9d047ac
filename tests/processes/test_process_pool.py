"""ProcessPoolExecutor's interface: calls, futures, cancellation, limits and shutdown."""

import asyncio
import concurrent.futures
import os
import threading
from functools import partial

import pytest
from support import (
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    ThreadCall,
    await_value,
    run_script,
    start_blocked_call,
    wait_until,
)
from support.process_pool import (
    START_METHODS,
    CountsPickling,
    FileBarrier,
    create_pool,
    identity,
    return_arguments,
)

import ccrcore as ccr
from ccrcore import futures

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@pytest.fixture(scope="module")
def executor():
    with create_pool(2) as executor:
        yield executor


@pytest.fixture
def barrier(tmp_path):
    return FileBarrier(tmp_path)


@pytest.fixture
def blocked_executor(barrier):
    """Its only worker is in a call until `barrier` opens."""
    with create_pool() as executor:
        executor.submit(barrier)
        barrier.wait_for_callers()
        yield executor
        barrier.open()


def test_the_pool_is_loaded_on_first_use():
    assert run_script("""
        import sys
        import ccrcore.futures
        print("multiprocessing" in sys.modules)
        from concurrent.futures import ProcessPoolExecutor
        print(ccrcore.futures.ProcessPoolExecutor.__mro__.index(ProcessPoolExecutor) > 0)
    """) == ["False", "True"]


@pytest.mark.parametrize("start_method", START_METHODS)
def test_calls_run_in_an_initialized_worker(start_method, tmp_path):
    with create_pool(1, start_method, initializer=os.chdir, initargs=(tmp_path,)) as executor:
        assert executor.submit(os.getcwd).result() == str(tmp_path)
        assert [executor.submit(os.getpid).result()] == list(executor._processes)


@pytest.mark.parametrize("size", [0, 4000, 4070, 4080, 4096, 1 << 20])
def test_arguments_and_results_of_any_size_arrive(executor, size):
    for value in (b"x" * size, bytearray(size), ["x" * size, {1}]):
        assert executor.submit(identity, value).result() == value
        future = executor.submit(return_arguments, value, fn=value)
        assert future.result() == ((value,), {"fn": value})


def test_arrays_arrive_writable(executor):
    numpy = pytest.importorskip("numpy")
    arrays = [numpy.arange(10_000) + index for index in range(5)]
    results = executor.submit(identity, arrays).result()
    assert numpy.array_equal(results, arrays)
    assert results[0].flags.writeable


def test_any_picklable_callable_runs(executor):
    callables = [partial(identity, 1), "a".upper, dict, dict.fromkeys("a").copy]
    assert [executor.submit(function).result() for function in callables] == [
        function() for function in callables
    ]


@pytest.mark.parametrize("chunksize", [1, 7])
@pytest.mark.parametrize("buffersize", [None, 3])
def test_map_keeps_the_order(executor, chunksize, buffersize):
    results = executor.map(pow, range(200), [2] * 100, chunksize=chunksize, buffersize=buffersize)
    assert list(results) == [number**2 for number in range(100)]


def test_futures_work_with_every_kind_of_wait(executor):
    async def await_in_asyncio():
        loop = asyncio.get_running_loop()
        return await executor.submit(abs, -1), await loop.run_in_executor(executor, abs, -2)

    assert type(executor.submit(int)) is futures.Future
    assert asyncio.run(await_in_asyncio()) == (1, 2)
    assert ccr.spawn(await_value, executor.submit(abs, -3)).result() == 3
    for module in (futures, concurrent.futures):
        submitted = {executor.submit(abs, number) for number in range(50)}
        assert set(module.as_completed(submitted)) == submitted
        assert not module.wait([executor.submit(int)]).not_done


def test_the_installed_pool_has_futures_that_are_not_awaitable():
    with futures.InstalledProcessPoolExecutor(1) as executor:
        assert not hasattr(executor.submit(int), "__await__")


def test_concurrent_submitters_get_their_own_results(executor):
    def run_round_trips(name):
        values = [[name, {name}, name * (20_000 - index)][index % 3] for index in range(300)]
        return [executor.submit(identity, value).result() for value in values] == values

    calls = [ThreadCall(run_round_trips, name) for name in "abcd"]
    assert all(call.result() for call in calls)


def test_a_thread_in_result_runs_no_callback_of_another_future(executor):
    thread_names = []

    def record_thread(_):
        if is_registered:
            thread_names.append(threading.current_thread().name)

    for _ in range(500):
        is_registered = False
        future = executor.submit(int)
        future.add_done_callback(record_thread)
        is_registered = True
        executor.submit(int).result()
        future.result()
    assert set(thread_names) <= {"ccr-process-manager"}


def test_short_calls_do_not_wait_behind_a_slow_one(executor, barrier):
    slow_future = executor.submit(barrier)
    assert list(executor.map(abs, range(100), timeout=TEST_TIMEOUT)) == list(range(100))
    assert slow_future.running()
    barrier.open()


def test_only_a_call_that_has_not_started_can_be_cancelled(barrier, tmp_path):
    with create_pool() as executor:
        running = executor.submit(barrier)
        queued, last = executor.submit((tmp_path / "ran").touch), executor.submit(abs, -1)
        barrier.wait_for_callers()
        assert (running.running(), queued.running()) == (True, False)
        assert "running" in repr(running)
        assert (running.cancel(), queued.cancel(), queued.cancel()) == (False, True, True)
        assert futures.wait([queued], 0).done == {queued}
        with pytest.raises(TimeoutError):
            last.result(SHORT_TIMEOUT)
        barrier.open()
        assert last.result() == 1
    assert not (tmp_path / "ran").exists()


def test_a_call_either_runs_or_is_cancelled(executor, tmp_path):
    paths = {str(tmp_path / str(index)): None for index in range(500)}
    for index, path in enumerate(paths):
        paths[path] = future = executor.submit(os.mkdir, path)
        sum(range(index * 5))  # varies the time before the cancellation
        future.cancel()
    futures.wait(paths.values())
    assert all(os.path.exists(path) != future.cancelled() for path, future in paths.items())


def test_shutdown_can_cancel_the_queued_calls(blocked_executor):
    queued = [blocked_executor.submit(int) for _ in range(5)]
    blocked_executor.shutdown(wait=False, cancel_futures=True)
    assert all(future.cancelled() for future in queued)
    with pytest.raises(RuntimeError, match="after shutdown"):
        blocked_executor.submit(int)


def test_large_arguments_are_not_all_copied_at_once(blocked_executor, barrier):
    argument = CountsPickling(bytes(8 << 20))
    queued = [blocked_executor.submit(identity, argument) for _ in range(10)]
    assert argument.pickle_count == 4
    assert queued.pop().cancel()
    assert queued.pop(0).cancel()
    wait_until(lambda: argument.pickle_count == 5)
    barrier.open()
    assert [future.result() for future in queued] == [8 << 20] * 8
    assert argument.pickle_count == 9


def test_max_pending_blocks_submit(barrier):
    with create_pool(max_pending=1) as executor:
        executor.submit(barrier)
        executor.submit(int)
        call = start_blocked_call(executor.submit, abs, -1)
        barrier.open()
        assert call.result().result() == 1


def test_shutdown_ends_a_blocked_submit(barrier):
    with create_pool(max_pending=1) as executor:
        executor.submit(barrier)
        executor.submit(int)
        call = start_blocked_call(executor.submit, int)
        executor.shutdown(wait=False)
        with pytest.raises(RuntimeError, match="after shutdown"):
            call.result()
        barrier.open()


def test_max_tasks_per_child_replaces_workers():
    with create_pool(max_tasks_per_child=2) as executor:
        submitted = [executor.submit(os.getpid) for _ in range(6)]
    pids = [future.result() for future in submitted]
    assert pids[0::2] == pids[1::2]
    assert len(set(pids)) == 3


@pytest.mark.parametrize(
    "options", [{"max_workers": 0}, {"max_pending": 0}, {"max_tasks_per_child": 0}]
)
def test_invalid_options_are_rejected(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        create_pool(**options)
