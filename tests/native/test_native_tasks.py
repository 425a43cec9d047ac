"""Native tasks: `spawn`, `parallel_for`, and forking from inside them."""

import array
import asyncio
import ctypes
import threading
import weakref

import pytest
from support import (
    TEST_TIMEOUT,
    BlockingCallable,
    assert_freed,
    await_value,
    block_workers,
    do_nothing,
    wait_until,
)
from support.kernels import NOT_IN_TASK, get_cell_address, make_cell_array

import ccrcore as ccr


@pytest.fixture
def two_workers(errors):
    with ccr.Dispatcher(2, on_error=errors.post) as dispatcher:
        with block_workers(dispatcher, 2):  # a thread needs the GIL to start
            pass
        wait_until(lambda: dispatcher._pool.get_quiescence()[0])
        yield dispatcher


def get_error_code(task):
    error = task.exception(TEST_TIMEOUT)
    assert isinstance(error, ccr.native.NativeError)
    return error.code


def test_a_native_task_runs_on_a_python_worker_without_the_gil(kernels, dispatcher):
    thread_info = make_cell_array(0, 1)
    assert ccr.native.spawn(kernels.record_thread, thread_info, dispatcher=dispatcher).wait(
        TEST_TIMEOUT
    )
    assert list(thread_info) == [dispatcher.spawn(threading.get_ident).result(TEST_TIMEOUT), 0]


def test_spawn_returns_an_ordinary_task(kernels, wait_mode, dispatcher):
    task = ccr.native.spawn(kernels.is_null, dispatcher=dispatcher)
    assert isinstance(task, ccr.Task)
    assert wait_mode.run(ccr.choice(task, ccr.Port())) == (0, None)
    assert task.status is ccr.TaskStatus.COMPLETED
    assert task.then(lambda value: [value]).result(TEST_TIMEOUT) == [None]
    assert (
        asyncio.run(await_value(ccr.native.spawn(kernels.is_null, dispatcher=dispatcher))) is None
    )


@pytest.mark.parametrize("code", [1, -1, -6, 2**31 - 1])
def test_a_nonzero_code_fails_the_task(kernels, dispatcher, code):
    task = ccr.native.spawn(kernels.return_cell, make_cell_array(code), dispatcher=dispatcher)
    assert get_error_code(task) == code
    assert task.status is ccr.TaskStatus.FAULTED


def test_an_unretrieved_failure_is_reported(kernels, dispatcher, errors):
    ccr.native.spawn(kernels.return_cell, make_cell_array(4), dispatcher=dispatcher)
    assert errors.take(TEST_TIMEOUT).code == 4


def test_an_attached_task_fails_its_parent(kernels, dispatcher):
    parent = dispatcher.spawn(
        lambda: [ccr.native.spawn(kernels.return_cell, make_cell_array(4), attached=True)]
    )
    assert [error.code for error in parent.exception(TEST_TIMEOUT).exceptions] == [4]


def test_a_worker_runs_many_tasks_while_another_thread_holds_the_gil(kernels, dispatcher):
    release_flag, call_count = make_cell_array(0, 0), make_cell_array(0)
    tasks = [ccr.native.spawn(kernels.wait_for_release, release_flag, dispatcher=dispatcher)]
    wait_until(lambda: release_flag[0])
    tasks += [
        ccr.native.spawn(kernels.increment_cell, call_count, dispatcher=dispatcher)
        for _ in range(1000)
    ]
    assert (tasks[0].status.name, tasks[1].status.name) == ("RUNNING", "WAITING_TO_RUN")
    assert (
        kernels.with_gil.set_flag_and_wait(get_cell_address(release_flag, 1), call_count, 1000) == 0
    )
    assert [task.result(TEST_TIMEOUT) for task in tasks] == [None] * 1001


def test_two_workers_fork_and_join_while_another_thread_holds_the_gil(kernels, two_workers):
    data = make_cell_array(0, 0, 0, 25, 0)
    task = ccr.native.spawn(kernels.fib_on_two_workers, data, dispatcher=two_workers)
    wait_until(lambda: data[0])
    assert (
        kernels.with_gil.set_flag_and_wait(get_cell_address(data, 1), get_cell_address(data, 4), 1)
        == 0
    )
    assert (task.result(TEST_TIMEOUT), data[3]) == (None, 75025)


def test_a_callback_that_blocks_delays_the_end_of_no_other_task(kernels, two_workers):
    release_flag = make_cell_array(0, 0)
    with BlockingCallable() as callback:
        ccr.native.spawn(
            kernels.wait_for_release, release_flag, dispatcher=two_workers
        ).add_done_callback(callback)
        release_flag[1] = 1
        callback.wait_for_callers()
        assert ccr.native.spawn(kernels.is_null, dispatcher=two_workers).wait(TEST_TIMEOUT)


def test_forks_mix_with_python_tasks(kernels, pool):
    numbers = [make_cell_array(20) for _ in range(50)]
    tasks = [
        task
        for number in numbers
        for task in (ccr.native.spawn(kernels.fib, number, dispatcher=pool), pool.spawn(do_nothing))
    ]
    assert all(task.result(TEST_TIMEOUT) is None for task in tasks)
    assert {number[0] for number in numbers} == {6765}


def test_forks_may_be_joined_in_any_order_and_each_returns_its_code(kernels, pool):
    data = make_cell_array(3, 0)
    ccr.native.spawn(kernels.join_oldest_first, data, dispatcher=pool).result(TEST_TIMEOUT)
    assert data[1] == 3000


def test_fork_and_join_work_outside_a_native_task_but_spawn_does_not(kernels, pool):
    for call in (lambda fn, data: fn(data), lambda *args: pool.spawn(*args).result(TEST_TIMEOUT)):
        number = make_cell_array(20)
        assert (call(kernels.fib, number), number[0]) == (0, 6765)
        assert call(kernels.spawn_return_cell, number) == NOT_IN_TASK


def test_a_task_waits_for_its_spawned_jobs_and_fails_with_them(kernels, pool):
    data = make_cell_array(0, 10_000)
    ccr.native.spawn(kernels.spawn_counters, data, dispatcher=pool).result(TEST_TIMEOUT)
    assert data[0] == 10_000
    assert (
        get_error_code(
            ccr.native.spawn(kernels.spawn_return_cell, make_cell_array(8), dispatcher=pool)
        )
        == 8
    )


@pytest.mark.parametrize("grain", [None, 1, 7, 10**6])
@pytest.mark.parametrize("count", [0, 1, 2, 1001])
def test_parallel_for_covers_each_index_once_in_chunks_within_the_grain(
    kernels, pool, count, grain
):
    chunk_sizes = make_cell_array(*[0] * (count + 1))
    task = ccr.native.parallel_for(kernels.mark, count, chunk_sizes, grain=grain, dispatcher=pool)
    assert task.result(TEST_TIMEOUT) is None
    index = 0
    while index < count:
        size = chunk_sizes[index]
        assert 1 <= size <= (grain or count)
        assert chunk_sizes[index : index + size] == [size] * size
        index += size
    assert (index, chunk_sizes[count]) == (count, 0)


def test_parallel_for_is_split_by_stealing(kernels, two_workers):
    task = ccr.native.parallel_for(
        kernels.wait_at_barrier_range, 2, make_cell_array(0), dispatcher=two_workers
    )
    assert task.result(TEST_TIMEOUT) is None
    assert two_workers.stats()["stolen"] == 1


def test_no_chunk_starts_after_one_has_failed(kernels, dispatcher):
    calls = make_cell_array(0)
    task = ccr.native.parallel_for(kernels.fail_range, 2**62, calls, grain=1, dispatcher=dispatcher)
    assert (get_error_code(task), calls[0]) == (5, 1)


def test_no_chunk_starts_after_a_cancellation(kernels, dispatcher):
    release_flag = make_cell_array(0, 0)
    task = ccr.native.parallel_for(
        kernels.wait_for_release_range, 100, release_flag, dispatcher=dispatcher
    )
    wait_until(lambda: release_flag[0])
    assert task.cancel()
    assert not task.done()
    release_flag[1] = 1
    assert task.wait(TEST_TIMEOUT)
    assert (task.status.name, release_flag[0]) == ("CANCELLED", 1)


def test_data_is_kept_alive_and_pinned_until_the_task_ends(kernels, dispatcher):
    data = array.array("q", [0, 0])
    reference = weakref.ref(data)
    with block_workers(dispatcher):
        task = ccr.native.parallel_for(kernels.mark, 2, data, dispatcher=dispatcher)
        with pytest.raises(BufferError):
            data.append(0)
        del data
        assert reference() is not None
    task.result(TEST_TIMEOUT)
    assert reference() is None


def test_a_pointer_given_as_data_is_freed_without_the_collector(kernels, dispatcher):
    number = ctypes.c_int64(0)
    reference = weakref.ref(number)
    ccr.native.spawn(kernels.increment_cell, ctypes.pointer(number), dispatcher=dispatcher).result(
        TEST_TIMEOUT
    )
    assert number.value == 1
    del number
    wait_until(lambda: reference() is None)


def test_a_queued_task_that_is_cancelled_ends_at_once_and_never_runs(kernels, dispatcher):
    calls = make_cell_array(0)
    with block_workers(dispatcher):
        task = ccr.native.spawn(kernels.increment_cell, calls, dispatcher=dispatcher)
        task.cancel()
        assert task.status.name == "CANCELLED"
    dispatcher.close()
    assert calls[0] == 0
    reference = weakref.ref(calls)
    del calls
    assert_freed(reference)


def test_closing_waits_for_native_tasks_and_then_rejects_new_ones(kernels, pool):
    calls = make_cell_array(0)
    tasks = [ccr.native.spawn(kernels.increment_cell, calls, dispatcher=pool) for _ in range(500)]
    pool.close()
    assert calls[0] == 500
    assert all(task.done() for task in tasks)
    with pytest.raises(RuntimeError, match="closed"):
        ccr.native.spawn(kernels.increment_cell, calls, dispatcher=pool)


def test_closing_with_cancel_stops_a_running_task(kernels, dispatcher):
    start_count = make_cell_array(0)
    task = ccr.native.spawn(kernels.run_until_stopped, start_count, dispatcher=dispatcher)
    wait_until(lambda: start_count[0])
    dispatcher.close(cancel=True)
    assert task.status.name == "CANCELLED"


def test_native_tasks_obey_queue_suspension_and_ignore_max_depth(kernels, dispatcher):
    queue, calls = ccr.DispatcherQueue("suspended", dispatcher, max_depth=1), make_cell_array(0)
    queue.suspend()
    tasks = [ccr.native.spawn(kernels.increment_cell, calls, dispatcher=queue) for _ in range(3)]
    ccr.native.spawn(kernels.is_null, dispatcher=dispatcher).result(TEST_TIMEOUT)
    assert calls[0] == 0
    queue.resume()
    assert [task.result(TEST_TIMEOUT) for task in tasks] == [None] * 3


def test_exit_waits_for_native_work_and_its_continuations(kernels):
    source = """
        number = make_cell_array(27)
        native.spawn(kernels.fib, number).then(lambda _: print(number[0]))
    """
    assert kernels.run_script(source) == ["196418"]


def test_a_forked_process_can_run_new_native_tasks(kernels):
    source = """
        import os, sys, warnings
        warnings.simplefilter("ignore")
        release_flag = make_cell_array(0, 0)
        inherited = native.spawn(kernels.wait_for_release, release_flag)
        if os.fork() == 0:
            number = make_cell_array(20)
            native.spawn(kernels.fib, number).result()
            try:
                inherited.result()
            except RuntimeError as error:
                print(number[0], "fork" in str(error))
            sys.exit()
        release_flag[1] = 1
        print(os.wait()[1], inherited.result())
    """
    assert kernels.run_script(source) == ["6765 True", "0 None"]
