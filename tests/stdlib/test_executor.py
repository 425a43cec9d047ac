"""The drop-in thread pool: compatibility with the standard class, and its extensions."""

import concurrent.futures as standard
import contextvars
import functools
import queue
import threading
import weakref

import pytest
from support import (
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    BlockingCallable,
    InjectedError,
    WeakrefTarget,
    assert_freed,
    do_nothing,
    get_thread_name,
    raise_injected_error,
    run_script,
    start_blocked_call,
)

import ccrcore as ccr
from ccrcore.futures import BrokenThreadPool, Future, ThreadPoolExecutor, as_completed, wait

variable = contextvars.ContextVar("variable", default="unset")
other_variable = contextvars.ContextVar("other", default="unset")


def occupy_workers(executor, blocker, count=1):
    for _ in range(count):
        executor.submit(blocker)
    blocker.wait_for_callers(count)


def test_the_executor_has_the_standard_base_and_the_attributes_that_libraries_read():
    with ThreadPoolExecutor(2, "named") as executor, BlockingCallable() as blocker:
        assert isinstance(executor, standard.ThreadPoolExecutor)
        threads = executor._threads
        assert (threads, executor._max_workers) == (set(), 2)
        occupy_workers(executor, blocker, 2)
        assert type(executor.submit(do_nothing)) is Future
        assert {thread.name for thread in threads} == {"named_0", "named_1"}
        assert executor._work_queue.qsize() == 1
        assert not executor._shutdown and not executor._broken
    assert executor._shutdown
    assert not any(thread.is_alive() for thread in threads)


def test_sequential_calls_reuse_one_thread():
    with ThreadPoolExecutor(8) as executor:
        assert len({executor.submit(get_thread_name).result() for _ in range(2000)}) == 1


def test_max_workers_calls_run_concurrently():
    barrier = threading.Barrier(64, timeout=TEST_TIMEOUT)
    with ThreadPoolExecutor(64) as executor:
        for _ in range(3):
            assert sorted(executor.map(lambda _: barrier.wait(), range(64))) == list(range(64))


def test_raising_max_workers_later_adds_threads():
    with ThreadPoolExecutor(1) as executor, BlockingCallable() as blocker:
        occupy_workers(executor, blocker)
        executor._max_workers = 2
        assert executor.submit(abs, -1).result(TEST_TIMEOUT) == 1


def test_a_callback_may_wait_for_a_new_call():
    results = ccr.Port()
    with ThreadPoolExecutor(2) as executor, BlockingCallable() as blocker:
        executor.submit(blocker).add_done_callback(
            lambda _: results.post(executor.submit(abs, -3).result(TEST_TIMEOUT))
        )
        blocker.open()
        assert results.take(TEST_TIMEOUT) == 3


def test_one_worker_runs_calls_in_order_on_one_thread_even_if_they_block_on_a_port():
    port, seen = ccr.Port(), []
    with ThreadPoolExecutor(1, "only") as executor:
        first = executor.submit(port.take)
        for index in range(100):
            last = executor.submit(lambda index: seen.append((index, get_thread_name())), index)
        with pytest.raises(TimeoutError):
            last.result(SHORT_TIMEOUT)
        port.post("go")
    assert first.result() == "go"
    assert seen == [(index, "only_0") for index in range(100)]


def test_calls_run_in_the_initializers_context_and_not_the_submitters():
    def submit_with(value):
        other_variable.set(value)
        return executor.submit(lambda: (variable.get(), other_variable.get())).result()

    with ThreadPoolExecutor(1, initializer=variable.set, initargs=("init",)) as executor:
        for value in ("first", "second"):
            assert contextvars.Context().run(submit_with, value) == ("init", "unset")


def test_propagate_context_merges_a_copy_of_the_submitters_context_with_the_initializers():
    def read_then_set():
        seen = variable.get(), other_variable.get()
        other_variable.set("changed")
        return seen

    def submit():
        other_variable.set("submitter")
        return executor.submit(read_then_set).result(), other_variable.get()

    options = {"initializer": variable.set, "initargs": ("init",), "propagate_context": True}
    with ThreadPoolExecutor(1, **options) as executor:
        assert contextvars.Context().run(submit) == (("init", "submitter"), "submitter")
        assert executor.submit(other_variable.get).result() == "unset"


def test_a_failed_initializer_breaks_the_pool(caplog):
    with (
        BlockingCallable() as blocker,
        ThreadPoolExecutor(1, initializer=lambda: raise_injected_error(blocker())) as executor,
    ):
        queued = executor.submit(do_nothing)
        blocker.open()
        assert isinstance(queued.exception(TEST_TIMEOUT), BrokenThreadPool)
        with pytest.raises(BrokenThreadPool):
            executor.submit(do_nothing)
    assert "InjectedError" in caplog.text


def test_a_thread_that_cannot_start_fails_the_submit_and_not_the_pool(monkeypatch):
    executed = []
    with ThreadPoolExecutor(1) as executor:
        with monkeypatch.context() as patch, pytest.raises(InjectedError):
            patch.setattr(threading.Thread, "start", raise_injected_error)
            executor.submit(executed.append, "rejected")
        executor.submit(executed.append, "accepted").result(TEST_TIMEOUT)
    assert executed == ["accepted"]


def test_a_worker_continues_after_a_callback_raises_system_exit(caplog):
    with ThreadPoolExecutor(1) as executor, BlockingCallable() as blocker:
        executor.submit(blocker).add_done_callback(lambda _: exec("raise SystemExit"))
        blocker.open()
        assert executor.submit(abs, -1).result(TEST_TIMEOUT) == 1
    assert "Exception in worker" in caplog.text


def test_a_dropped_executor_finishes_its_calls_and_frees_everything():
    executor, argument = ThreadPoolExecutor(1), WeakrefTarget()
    with BlockingCallable() as blocker:
        occupy_workers(executor, blocker)
        future = executor.submit(type, argument)
        (thread,) = executor._threads
        references = [weakref.ref(each) for each in (executor, executor._work_queue, argument)]
        del executor, argument
    thread.join(TEST_TIMEOUT)
    assert not thread.is_alive()
    assert future.result(0) is WeakrefTarget
    del thread
    assert_freed(*references)


@pytest.mark.parametrize(
    "wait_function", [wait, standard.wait, as_completed, standard.as_completed]
)
def test_waits_return_for_futures_that_shutdown_cancels(wait_function):
    with ThreadPoolExecutor(1) as executor, BlockingCallable() as blocker:
        occupy_workers(executor, blocker)
        queued = [executor.submit(do_nothing) for _ in range(2)]
        call = start_blocked_call(lambda: list(wait_function(queued)))
        executor.shutdown(wait=False, cancel_futures=True)
        assert len(call.result()) == 2
        assert all(future.cancelled() for future in queued)


GATHER_FUNCTIONS = {
    "result": lambda executor, fn, items: [
        future.result() for future in [executor.submit(fn, item) for item in items]
    ],
    "map": lambda executor, fn, items: executor.map(fn, items),
    "wait": lambda executor, fn, items: [
        future.result() for future in wait([executor.submit(fn, item) for item in items]).done
    ],
    "as_completed": lambda executor, fn, items: [
        future.result() for future in as_completed([executor.submit(fn, item) for item in items])
    ],
}


@pytest.mark.parametrize("workers", [1, 2, 5])
@pytest.mark.parametrize("gather_name", GATHER_FUNCTIONS)
def test_a_pool_whose_workers_all_wait_on_its_queue_finishes(gather_name, workers):
    def fibonacci(n):
        thread_names.add(get_thread_name())
        return (
            n if n < 2 else sum(GATHER_FUNCTIONS[gather_name](executor, fibonacci, [n - 1, n - 2]))
        )

    thread_names = set()
    with ThreadPoolExecutor(workers, "own") as executor:
        assert executor.submit(fibonacci, 13).result(TEST_TIMEOUT) == 233
    assert thread_names <= {f"own_{index}" for index in range(workers)}


def test_a_call_does_not_run_inline_while_another_thread_may_become_idle():
    def parent():
        child = executor.submit(get_thread_name)
        children.post(child)
        return get_thread_name(), child.result()

    children = ccr.Port()
    with ThreadPoolExecutor(2) as executor, BlockingCallable() as blocker:
        occupy_workers(executor, blocker)
        future = executor.submit(parent)
        assert not wait([children.take(TEST_TIMEOUT)], 5 * SHORT_TIMEOUT).done
        blocker.open()
        assert len(set(future.result(TEST_TIMEOUT))) == 2


def test_an_inline_call_does_not_inherit_its_waiters_propagated_context():
    def parent():
        variable.set("parent")
        return contextvars.Context().run(executor.submit, variable.get).result()

    with ThreadPoolExecutor(1, propagate_context=True) as executor:
        assert executor.submit(parent).result(TEST_TIMEOUT) == "unset"


def test_max_pending_blocks_submit_until_a_permit_is_released():
    with ThreadPoolExecutor(1, max_pending=2) as executor, BlockingCallable() as blocker:
        occupy_workers(executor, blocker)
        queued = [executor.submit(do_nothing) for _ in range(2)]
        call = start_blocked_call(executor.submit, abs, -1)
        queued[0].cancel()
        admitted = call.result()
        rejected = start_blocked_call(executor.submit, do_nothing)
        executor.shutdown(wait=False)
        with pytest.raises(RuntimeError, match="after shutdown"):
            rejected.result()
    assert admitted.result() == 1


def test_max_pending_never_blocks_the_pools_own_threads():
    with ThreadPoolExecutor(1, max_pending=1) as executor:
        nested = executor.submit(lambda: sum(executor.map(abs, range(10))))
        assert nested.result(TEST_TIMEOUT) == 45


@pytest.mark.parametrize(("value", "error"), [(0, ValueError), (1.5, TypeError)])
def test_an_invalid_max_pending_raises(value, error):
    with pytest.raises(error, match="max_pending"):
        ThreadPoolExecutor(max_pending=value)


def test_map_calls_an_overridden_submit_and_respects_buffersize():
    class Counting(ThreadPoolExecutor):
        def submit(self, fn, /, *args):
            submitted.extend(args)
            return super().submit(fn, *args)

    submitted = []
    results = Counting(2).map(abs, range(-6, 0), buffersize=2)
    assert submitted == [-6, -5]
    assert next(results) == 6
    assert submitted == [-6, -5, -4]
    assert list(results) == [5, 4, 3, 2, 1]


def test_a_patch_to_the_standard_submit_applies_to_a_running_pool(monkeypatch):
    original = standard.ThreadPoolExecutor.submit

    @functools.wraps(original)
    def tracing(self, fn, /, *args):
        return original(self, lambda: ("traced", fn(*args)))

    with ThreadPoolExecutor(1, "kept") as executor, BlockingCallable() as blocker:
        assert executor.submit(get_thread_name).result() == "kept_0"
        monkeypatch.setattr(standard.ThreadPoolExecutor, "submit", tracing)
        assert executor.submit(get_thread_name).result(TEST_TIMEOUT) == ("traced", "kept_0")
        occupy_workers(executor, blocker)
        queued = executor.submit(do_nothing)
        executor.shutdown(wait=False, cancel_futures=True)
        assert wait([queued], TEST_TIMEOUT).done == {queued}
        assert queued.cancelled()


def test_a_patch_made_before_the_import_applies_too():
    assert run_script("""
        from concurrent.futures import ThreadPoolExecutor as Standard

        original = Standard.submit
        Standard.submit = lambda self, fn: original(self, lambda: fn() + 1)
        print(ccr.futures.ThreadPoolExecutor().submit(int).result())
    """) == ["1"]


def test_work_queue_can_be_assigned_only_before_the_first_submit():
    with ThreadPoolExecutor(1) as executor, BlockingCallable() as blocker:
        executor._work_queue = bounded = queue.Queue(5)
        occupy_workers(executor, blocker)
        future = executor.submit(abs, -1)
        assert bounded.qsize() == 1
    assert future.result(0) == 1
    with ThreadPoolExecutor(1) as executor:
        executor.submit(do_nothing)
        with pytest.raises(RuntimeError, match="before the first submit"):
            executor._work_queue = queue.Queue()


def test_a_subclass_that_starts_its_own_threads_uses_the_standard_implementation():
    class Custom(ThreadPoolExecutor):
        def _adjust_thread_count(self):
            calls.append(self._work_queue.qsize())
            super()._adjust_thread_count()

    calls = []
    with Custom(1) as executor:
        assert executor.submit(abs, -1).result(TEST_TIMEOUT) == 1
    assert calls == [1]


def test_after_fork_the_pool_works_and_the_parents_futures_raise():
    assert run_script("""
        import os, threading, warnings

        warnings.simplefilter("ignore", DeprecationWarning)
        executor, release = ccr.futures.ThreadPoolExecutor(1), threading.Event()
        executor.submit(release.wait)
        queued = executor.submit(print, "once", flush=True)
        if os.fork() == 0:
            print(executor.submit(abs, -7).result(), flush=True)
            for wait_function in queued.result, lambda: ccr.futures.wait([queued]):
                try:
                    wait_function()
                except RuntimeError as error:
                    print("fork" in str(error), flush=True)
            executor.shutdown()
            os._exit(0)
        os.wait()
        release.set()
    """) == ["7", "True", "True", "once"]


def test_after_fork_arbiters_reject_inherited_futures_even_if_the_parent_waited_on_them():
    assert run_script("""
        import contextlib, os, threading, warnings

        warnings.simplefilter("ignore", DeprecationWarning)
        executor, release = ccr.futures.ThreadPoolExecutor(1), threading.Event()
        completed = executor.submit(abs, -7)
        completed.result()
        running = executor.submit(release.wait)
        with contextlib.suppress(TimeoutError):
            ccr.choice(running, ccr.Port()).wait(0)
        if os.fork() == 0:
            print(ccr.join([completed]).wait(5)[0], flush=True)
            for arbiter in ccr.choice, lambda *sources: ccr.join(sources):
                try:
                    arbiter(running, ccr.Port()).wait(5)
                except RuntimeError as error:
                    print("fork" in str(error), flush=True)
            os._exit(0)
        os.wait()
        release.set()
    """) == ["7", "True", "True"]


def test_after_fork_the_standard_implementation_raises_only_if_it_had_threads():
    assert run_script("""
        import os, queue, warnings

        warnings.simplefilter("ignore", DeprecationWarning)
        unused, used = ccr.futures.ThreadPoolExecutor(1), ccr.futures.ThreadPoolExecutor(1)
        unused._work_queue, used._work_queue = queue.Queue(), queue.Queue()
        used.submit(int).result()
        if os.fork() == 0:
            print(*(unused.submit(abs, -n).result() for n in (1, 2)), flush=True)
            try:
                used.submit(int)
            except RuntimeError as error:
                print("fork" in str(error), flush=True)
            os._exit(0)
        os.wait()
    """) == ["1 2", "True"]


def test_the_standard_implementation_does_not_leak_its_first_submitters_context():
    def submit_with_a_secret():
        variable.set("secret")
        executor.submit(do_nothing)

    with ThreadPoolExecutor(1) as executor:
        executor._work_queue = queue.Queue()
        contextvars.Context().run(submit_with_a_secret)
        assert executor.submit(variable.get).result(TEST_TIMEOUT) == "unset"


def test_every_call_accepted_during_a_shutdown_completes():
    def submit_until_rejected(executor, accepted):
        try:
            while True:
                accepted.append(executor.submit(abs, -1))
                started.set()
        except RuntimeError:
            pass

    for attempt in range(40):
        executor, accepted, started = ThreadPoolExecutor(3), [], threading.Event()
        submitters = [
            threading.Thread(target=submit_until_rejected, args=(executor, accepted))
            for _ in range(2)
        ]
        for thread in submitters:
            thread.start()
        assert started.wait(TEST_TIMEOUT)
        executor.shutdown(cancel_futures=attempt % 2)
        for thread in submitters:
            thread.join()
        assert all(future.done() for future in accepted)
        assert not any(thread.is_alive() for thread in executor._threads)


def test_a_chain_of_waits_too_deep_for_one_stack_fails_and_leaves_the_pool_working():
    def chain(depth):
        return depth and executor.submit(chain, depth - 1).result() + 1

    with ThreadPoolExecutor(1) as executor:
        assert isinstance(executor.submit(chain, 100_000).exception(TEST_TIMEOUT), RecursionError)
        assert executor.submit(chain, 50).result(TEST_TIMEOUT) == 50
