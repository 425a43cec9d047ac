"""Injects a signal at each bytecode of the drop-in calls. The handler raises or reenters."""

import concurrent.futures as standard
import contextlib
import itertools
import threading
from functools import partial

import pytest
from support import TEST_TIMEOUT, ThreadCall, do_nothing, wait_until
from support.signal_injection import call_with_signal, inject_at_each_bytecode

import ccrcore as ccr
from ccrcore import queue
from ccrcore.futures import Future, ThreadPoolExecutor, as_completed, wait

OPTIONS = [{}, {"max_pending": 2, "propagate_context": True}]
POOL_CALLS = {
    "submit": lambda executor: [executor.submit(do_nothing) for _ in range(2)],
    "result": lambda executor: executor.submit(do_nothing).result(),
    "map": lambda executor: list(executor.map(abs, range(2), timeout=TEST_TIMEOUT)),
    "buffered map": lambda executor: list(executor.map(abs, range(2), buffersize=1)),
}


@pytest.fixture(params=[KeyboardInterrupt, TimeoutError])
def inject(request):
    return partial(inject_at_each_bytecode, error_type=request.param)


def call_on_other_thread(function, *args):
    """A reentrant lock that the main thread has leaked blocks only other threads."""
    return ThreadCall(function, *args).result()


def assert_shuts_down(executor, previous_threads):
    call_on_other_thread(executor.shutdown)
    new_threads = set(threading.enumerate()) - previous_threads
    assert not [thread for thread in new_threads if thread.name.startswith("injected")]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("call", POOL_CALLS.values(), ids=POOL_CALLS)
def test_an_interrupted_call_leaves_every_thread_and_permit_usable(inject, call, options):
    def fill_pool(executor):
        barrier = threading.Barrier(3)
        futures = [executor.submit(barrier.wait, TEST_TIMEOUT) for _ in range(2)]
        futures += [executor.submit(do_nothing) for _ in range(2)]
        barrier.wait(TEST_TIMEOUT)
        assert not wait(futures, TEST_TIMEOUT).not_done

    def run_scenario():
        previous_threads = set(threading.enumerate())
        executor = ThreadPoolExecutor(2, "injected", **options)
        yield partial(call, executor)
        call_on_other_thread(fill_pool, executor)
        assert_shuts_down(executor, previous_threads)

    inject(run_scenario)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_an_interrupted_shutdown_leaves_no_future_pending(inject, options):
    def run_scenario():
        previous_threads = set(threading.enumerate())
        executor, blocker = ThreadPoolExecutor(1, "injected", **options), threading.Event()
        futures = [
            executor.submit(blocker.wait, TEST_TIMEOUT),
            *map(executor.submit, [do_nothing] * 2),
        ]
        released = ccr.Port()
        futures[-1].add_done_callback(released.post)
        releaser = ThreadCall(lambda: (released.take(TEST_TIMEOUT), blocker.set()))
        yield partial(executor.shutdown, cancel_futures=True)
        released.post(None)
        releaser.result()
        assert not wait(futures, TEST_TIMEOUT).not_done
        assert_shuts_down(executor, previous_threads)

    inject(run_scenario)


@pytest.mark.parametrize("future_class", [Future, standard.Future])
@pytest.mark.parametrize("call", ["wait", "as_completed"])
def test_an_interrupted_wait_leaves_no_lock_or_waiter_on_its_futures(inject, call, future_class):
    def wait_for_first(futures):
        if call == "wait":
            wait(futures, 0.0001)
            return
        with contextlib.closing(as_completed(futures)) as completed:
            next(completed)

    def run_scenario():
        futures = [future_class() for _ in range(3)]
        futures[1].set_result(1)
        yield partial(wait_for_first, futures)
        for future in futures[::2]:
            call_on_other_thread(future.set_result, 1)
        if call == "wait":
            assert not any(future._waiters for future in futures)

    inject(run_scenario)


@pytest.mark.parametrize("method_name", ["set_result", "set_exception", "cancel"])
def test_completing_a_future_wakes_every_kind_of_waiter_and_runs_later_callbacks(
    inject, method_name
):
    def complete_future(future):
        if method_name == "cancel":
            future.cancel()
        else:
            getattr(future, method_name)(ValueError())

    def run_scenario():
        future, called = Future(), []
        future.add_done_callback(do_nothing)
        joined = ccr.join([future])
        waiters = [
            ThreadCall(function)
            for function in (
                future.exception,
                partial(wait, [future]),
                partial(standard.wait, [future]),
                joined.wait,
                ccr.choice(future, ccr.Port()).wait,
            )
        ]
        wait_until(lambda: future._waiters and len(future._done_callbacks) > 1)
        future.add_done_callback(called.append)
        yield partial(complete_future, future)
        if not future.done():
            complete_future(future)
        if method_name == "cancel":
            future.set_running_or_notify_cancel()
        assert called == [future]
        for waiter in waiters:
            with contextlib.suppress(ValueError, standard.CancelledError, ccr.Cancelled):
                waiter.result()

    inject(run_scenario)


@pytest.mark.parametrize("is_done", [False, True])
def test_interrupted_future_methods_leave_the_future_usable(inject, is_done):
    def use_future(future):
        future.add_done_callback(do_nothing)
        return repr(future), future._condition, is_done and future.result()

    def run_scenario():
        future = Future()
        if is_done:
            future.set_result(1)
        yield partial(use_future, future)
        assert call_on_other_thread(future.cancel) != is_done

    inject(run_scenario)


@pytest.mark.parametrize("cls", [queue.Queue, queue.PriorityQueue])
def test_an_interrupted_migration_keeps_the_items(inject, cls):
    def run_scenario():
        items = cls()
        items.put(1)
        items.put(2)
        yield lambda: items.mutex
        assert call_on_other_thread(items.get_many, 5) == [1, 2]

    inject(run_scenario)


HANDLER_CALLS = {
    "submit": lambda executor: executor.submit(do_nothing).result(TEST_TIMEOUT),
    "shutdown": lambda executor: executor.shutdown(cancel_futures=True),
}


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("handler_call", HANDLER_CALLS.values(), ids=HANDLER_CALLS)
@pytest.mark.parametrize("first_index", range(4))  # shards, for a machine under load
def test_a_signal_handler_can_call_the_pool_that_it_interrupts(handler_call, options, first_index):
    def use_pool():
        with executor:
            futures.extend(map(executor.submit, [do_nothing] * 2))
            wait(futures)

    for bytecode_index in itertools.count(first_index, 4):
        previous_threads = set(threading.enumerate())
        executor, futures = ThreadPoolExecutor(2, "injected", **options), []
        was_injected, error = call_with_signal(
            use_pool, bytecode_index, lambda *_, executor=executor: handler_call(executor)
        )
        assert error is None or "after shutdown" in str(error)
        assert_shuts_down(executor, previous_threads)
        assert all(future.done() for future in futures)
        if not was_injected:
            break
