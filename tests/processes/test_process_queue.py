"""The interface, waits and memory of a process queue, within one process."""

import asyncio
import inspect
import multiprocessing.queues
import os
import pickle
import threading
import weakref
from queue import Empty, Full
from unittest import mock

import pytest
from support import (
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    InjectedError,
    ThreadCall,
    assert_freed,
    await_value,
    do_nothing,
    make_port,
    raise_injected_error,
    run_ready_jobs,
    start_blocked_call,
    wait_until,
)
from support.signal_injection import inject_at_each_bytecode

import ccrcore as ccr
import ccrcore.debug
from ccrcore.multiprocessing import JoinableQueue, Queue
from ccrcore.testing import Simulation


class FailsToUnpickle:
    def __reduce__(self):
        return raise_injected_error, ()


def make_queue(*items, maxsize=0):
    queue = JoinableQueue(maxsize)
    for item in items:
        queue.put(item)
    return queue


def get_shared_bytes(queue):
    return os.fstat(queue._channel.fileno()).st_blocks * 512


def has_helper_thread():
    return any(thread.name.startswith("ccr-queue-") for thread in threading.enumerate())


@pytest.fixture(autouse=True)
def helper_threads_end():
    """Later tests may count threads, or fork."""
    yield
    wait_until(lambda: not has_helper_thread())


def test_the_classes_have_the_standard_interface():
    queue = JoinableQueue[int](maxsize=1, ctx=multiprocessing.get_context("spawn"))
    assert isinstance(queue, multiprocessing.queues.JoinableQueue)
    assert isinstance(queue, Queue)
    assert queue
    assert inspect.isawaitable(queue)
    assert str(inspect.signature(queue.put)) == "(obj, block=True, timeout=None)"
    weakref.WeakMethod(queue.put)()(obj=1, block=False)
    assert (queue.qsize(), queue.empty(), queue.full()) == (1, False, True)
    with mock.patch.object(multiprocessing.queues.Queue, "get", return_value="patched"):
        assert queue.get() == "patched"
    assert queue.get() == 1


@pytest.mark.parametrize("arguments", [(False,), (True, 0), (True, -1), (True, SHORT_TIMEOUT)])
def test_a_timeout_raises_the_standard_errors(arguments):
    queue = make_queue(1, maxsize=1)
    with pytest.raises(Full):
        queue.put(2, *arguments)
    assert queue.get(*arguments) == 1
    with pytest.raises(Empty):
        queue.get(*arguments)


def test_misuse_raises_clear_errors():
    queue = make_queue()
    for call, error_type, message in [
        (lambda: Queue(1.5), TypeError, "maxsize"),
        (lambda: Queue("1"), TypeError, "maxsize"),
        (lambda: queue.get(timeout=float("nan")), ValueError, "timeout"),
        (queue.task_done, ValueError, "too many times"),
        (queue.join_thread, AssertionError, "not closed"),
        (queue.__init__, RuntimeError, "already initialized"),
        (Queue.__new__(Queue).get, RuntimeError, "__init__ never ran"),
        (lambda: pickle.dumps(queue), RuntimeError, "through inheritance"),
        (lambda: queue._reader, AttributeError, "no pipe"),
        (lambda: ccr.join([queue, ccr.Port()]), TypeError, "not a port"),
        (lambda: ccr.receive(queue, do_nothing), TypeError, "not a port"),
    ]:
        with pytest.raises(error_type, match=message):
            call()


def test_a_closed_queue_rejects_new_waits_and_still_joins(wait_mode):
    queue = make_queue(1)
    queue.get()
    queue.close()
    queue.cancel_join_thread()
    queue.join_thread()
    with pytest.raises(ValueError, match="is closed"):
        wait_mode.run(ccr.choice(queue))
    queue.task_done()
    queue.join()


def test_an_unpicklable_item_uses_no_slot_and_no_task():
    queue = make_queue(maxsize=1)
    with pytest.raises(TypeError, match="pickle"):
        queue.put([{1}, threading.Lock()])
    queue.join()
    queue.put_nowait({2})
    assert queue.get() == {2}


def test_an_item_that_cannot_be_unpickled_fails_only_its_own_wait(wait_mode):
    queue = make_queue(FailsToUnpickle(), FailsToUnpickle(), "next")
    with pytest.raises(InjectedError):
        queue.get()
    with pytest.raises(InjectedError):
        wait_mode.run(ccr.choice(queue))
    assert wait_mode.run(ccr.choice(queue)) == (0, "next")


@pytest.mark.parametrize("item", ["small", b"x" * 200_000], ids=["small", "large"])
def test_a_waiting_branch_gets_the_next_item(wait_mode, item):
    queue = Queue()
    wait = wait_mode.start_pending(ccr.choice(ccr.Port(), queue))
    queue.put(item)
    assert wait.result() == (1, item)


def test_a_losing_or_timed_out_branch_takes_nothing(wait_mode):
    queue, port = Queue(), ccr.Port()
    assert wait_mode.run(ccr.choice(queue, ccr.after(SHORT_TIMEOUT))) == (1, None)
    wait = wait_mode.start_pending(ccr.choice(port, queue))
    port.post("port")
    queue.put("kept")
    assert wait.result() == (0, "port")
    assert wait_mode.run(ccr.choice(make_port("ready"), queue)) == (0, "ready")
    assert queue.get_nowait() == "kept"


def test_a_queue_can_be_activated_or_tear_down_an_interleave(dispatcher):
    queue = Queue()
    reader = ccr.receive(ccr.Port(), do_nothing, persist=True)
    for arbiter in (queue, ccr.interleave(exclusive=[reader], teardown=[queue])):
        task = dispatcher.activate(arbiter)
        run_ready_jobs(dispatcher)
        queue.put("item")
        assert task.result(TEST_TIMEOUT) == "item"


def test_a_task_can_return_a_queue(dispatcher):
    queue = Queue()
    assert dispatcher.spawn(lambda: queue).result(TEST_TIMEOUT) is queue


def test_a_cancelled_asyncio_task_passes_its_item_on():
    async def main():
        first, second = (asyncio.create_task(await_value(queue)) for _ in range(2))
        await asyncio.sleep(0)
        queue.put("item")
        first.cancel()
        assert await asyncio.wait_for(second, TEST_TIMEOUT) == "item"
        assert first.cancelled()

    queue = Queue()
    asyncio.run(main())


def test_a_woken_task_that_cannot_run_delays_no_later_item(dispatcher):
    queue, release = Queue(), threading.Event()
    task = dispatcher.spawn(await_value, queue)
    run_ready_jobs(dispatcher)
    dispatcher.spawn(release.wait)
    call = start_blocked_call(ccr.choice(queue).wait)
    queue.put(1)
    queue.put(2)
    try:
        first_item = call.result()[1]
    finally:
        release.set()
    assert {first_item, task.result(TEST_TIMEOUT)} == {1, 2}


BLOCKING_CALLS = {
    "get": lambda empty, full: empty.get(),
    "put": lambda empty, full: full.put("new"),
    "join": lambda empty, full: full.join(),
}


@pytest.mark.parametrize("name", BLOCKING_CALLS)
def test_a_blocking_call_ends_with_its_task_or_scope(dispatcher, name):
    empty, full = make_queue(), make_queue("old", maxsize=1)
    task = dispatcher.spawn(BLOCKING_CALLS[name], empty, full)
    wait_until(lambda: f"{name} on a process queue" in ccr.debug.dump(dispatcher))
    task.cancel()
    assert task.wait(TEST_TIMEOUT)
    assert task.cancelled()
    with pytest.raises(TimeoutError), ccr.timeout(SHORT_TIMEOUT):
        BLOCKING_CALLS[name](empty, full)
    empty.put("kept")
    assert (empty.get_nowait(), full.get_nowait(), full.qsize()) == ("kept", "old", 0)


def test_blocked_tasks_free_their_worker_and_resume(dispatcher):
    empty, full = make_queue(), make_queue("old", maxsize=1)
    tasks = [dispatcher.spawn(call, empty, full) for call in BLOCKING_CALLS.values()]
    wait_until(lambda: ccr.debug.dump(dispatcher).count("on a process queue") == 3)
    empty.put("item")
    for expected in ("old", "new"):
        assert full.get(timeout=TEST_TIMEOUT) == expected
    full.task_done()
    full.task_done()
    assert [task.result(TEST_TIMEOUT) for task in tasks] == ["item", None, None]
    assert isinstance(dispatcher.spawn(empty.get, True, SHORT_TIMEOUT).exception(), Empty)


def test_mixed_waiters_get_each_item_once(pool):
    queue, item_count = Queue(8), 3000

    async def collect():
        items = []
        while (item := await queue) is not None:
            items.append(item)
        return items

    def collect_with_timeouts():
        items = []
        while (outcome := ccr.choice(ccr.after(1e-4), queue).wait()) != (1, None):
            items += [outcome[1]] * outcome[0]
        return items

    def collect_with_get():
        return list(iter(queue.get, None))

    consumers = [pool.spawn(body) for body in (collect, collect, collect_with_get)]
    consumers += map(ThreadCall, [collect_with_timeouts, collect_with_get])
    consumers.append(ThreadCall(asyncio.run, collect()))
    for item in [*range(item_count), *[None] * len(consumers)]:
        queue.put(item, timeout=TEST_TIMEOUT)
    results = [consumer.result() for consumer in consumers]
    assert all(items == sorted(items) for items in results)
    assert sorted(item for items in results for item in items) == list(range(item_count))


def test_a_simulation_can_use_a_queue_but_not_wait_for_it():
    queue = make_queue(1)
    with Simulation():
        assert queue.get() == 1
        for call in (queue.get, queue.join, lambda: ccr.run(await_value, queue)):
            with pytest.raises(RuntimeError, match="Simulation cannot wait"):
                call()


def test_a_queue_is_freed_after_a_wait():
    queue = Queue()
    queue.cycle = queue
    assert ccr.choice(queue, ccr.after(SHORT_TIMEOUT)).wait() == (1, None)
    reference, path = weakref.ref(queue), f"/proc/self/fd/{queue._channel.fileno()}"
    del queue
    assert_freed(reference)
    wait_until(lambda: not os.path.lexists(path))


def test_a_failure_to_start_the_watcher_fails_only_that_wait():
    queue = Queue()
    with (
        mock.patch.object(threading.Thread, "start", side_effect=RuntimeError("no thread")),
        pytest.raises(RuntimeError, match="no thread"),
    ):
        ccr.choice(queue).wait()
    call = start_blocked_call(ccr.choice(queue).wait)
    queue.put(1)
    assert call.result() == (0, 1)


@pytest.mark.parametrize("megabytes", [4, 40])
@pytest.mark.parametrize("take", [Queue.get, lambda queue: ccr.choice(queue).wait()])
def test_memory_is_returned_after_a_burst(megabytes, take):
    queue = make_queue(*[b"x" * 10_000] * (100 * megabytes))
    assert get_shared_bytes(queue) > megabytes * 1_000_000
    while not queue.empty():
        take(queue)
    wait_until(lambda: get_shared_bytes(queue) < 500_000)


def test_a_signal_during_the_get_that_schedules_a_trim_loses_no_item():
    def scenario():
        queue, received = make_queue(b"x" * 1_000_000), []
        yield lambda: received.extend(map(queue.get, [False]))  # no bytecode precedes the store
        assert len(received) + queue.qsize() == 1

    inject_at_each_bytecode(scenario)
