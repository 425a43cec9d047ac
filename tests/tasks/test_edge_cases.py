"""Termination and nesting cases that involve two features."""

import asyncio
import itertools
import threading

import pytest
from support import LONG_TIMEOUT, TEST_TIMEOUT, do_nothing, run_script

import ccrcore as ccr


@pytest.mark.parametrize(
    "start",
    [
        "ccr.activate(ccr.receive(work, lambda _: block(), persist=True)); work.post(1)",
        "ccr.spawn(parent)",
    ],
    ids=["serial handler", "task run inline"],
)
def test_exit_cancels_a_blocked_call_nested_in_another_task(start):
    lines = run_script(f"""
        work, started = ccr.Port(), ccr.Port()

        def block():
            try:
                started.post(None)
                ccr.Port().take()
            finally:
                print("cancelled")

        def parent():
            ccr.sleep(0.001).wait()
            ccr.spawn(block).result()

        {start}
        started.take()
    """)
    assert lines == ["cancelled"]


def test_closing_handles_ready_items_while_on_error_is_blocked():
    port, reported, handled = ccr.Port(), ccr.Port(), []

    def on_error(error):
        reported.post(error)
        ccr.sleep(0.1).wait()

    with ccr.Dispatcher(1, on_error=on_error):
        for item in range(5):
            port.post(item)
        ccr.activate(ccr.receive(port, lambda item: handled.append(1 / item), persist=True))
        reported.take(TEST_TIMEOUT)
    assert len(handled) == 4


def test_closing_delivers_a_partial_batch():
    port, batches = ccr.Port(), []
    with ccr.Dispatcher(1):
        ccr.activate(ccr.batch(port, 10, batches.append, within=LONG_TIMEOUT, persist=True))
        port.post(1)
    assert batches == [[1]]


def test_unbounded_generator_nesting_raises_recursion_error():
    lines = run_script("""
        def descend():
            yield descend()

        print(type(ccr.spawn(descend).exception()).__name__)
    """)
    assert lines == ["RecursionError"]


def test_a_long_running_child_of_a_cancelled_parent_does_not_block_close():
    def parent():
        ccr.current_task().cancel()
        return ccr.spawn(do_nothing, attached=True, long_running=True)

    with ccr.Dispatcher(1) as dispatcher:
        task = dispatcher.spawn(parent)
    assert task.status is ccr.TaskStatus.CANCELLED


def test_closing_cancels_a_task_that_earlier_cleanup_spawned():
    spawned, started = ccr.Port(), ccr.Port()

    async def respawn():
        try:
            started.post(None)
            await ccr.Port()
        finally:
            spawned.post(ccr.spawn(ccr.Port().take))

    dispatcher = ccr.Dispatcher(1)
    task = dispatcher.spawn(respawn)
    started.take(TEST_TIMEOUT)
    task.cancel()
    successor = spawned.take(TEST_TIMEOUT)
    dispatcher.close(cancel=True)
    assert successor.status is ccr.TaskStatus.CANCELLED


def test_a_teardown_posted_before_the_work_port_closes_always_runs():
    with ccr.Dispatcher(2) as dispatcher:
        for _ in range(3000):
            work, stop = ccr.Port(), ccr.Port()
            branches = {"exclusive": ccr.receive(work), "teardown": ccr.receive(stop)}
            task = dispatcher.activate(ccr.interleave(**branches))
            work.post(0)
            stop.post("torn down")
            work.close()
            assert task.result(TEST_TIMEOUT) == "torn down"


@pytest.mark.needs_threads
def test_each_task_run_inline_has_the_whole_recursion_limit(dispatcher):
    def descend(frame_count, task_count):
        if frame_count:
            return descend(frame_count - 1, task_count)
        return task_count and ccr.spawn(descend, 300, task_count - 1).result()

    assert dispatcher.spawn(descend, 300, 10).result(TEST_TIMEOUT) == 0


def test_closing_from_a_callback_on_its_own_worker_is_rejected():
    close_errors = ccr.Port()

    def close(_):
        with pytest.raises(ccr.Deadlock) as caught:
            dispatcher.close()
        close_errors.post(caught.value)

    with ccr.Dispatcher(1) as dispatcher:
        task = ccr.Task(do_nothing)
        task.add_done_callback(close)
        task.start()
        assert "own threads" in str(close_errors.take(TEST_TIMEOUT))


def test_an_interleave_with_a_timer_for_a_teardown_becomes_idle(dispatcher):
    branches = {"exclusive": ccr.receive(ccr.Port()), "teardown": ccr.after(LONG_TIMEOUT)}
    task = dispatcher.activate(ccr.interleave(**branches))
    assert task.idle().wait(TEST_TIMEOUT) is None
    assert not task.done()


def test_a_done_callback_cannot_consume_the_cancellation_of_the_task_that_calls_it(dispatcher):
    promise, port, taken = ccr.Promise(), ccr.Port(), []
    port.post("item")
    promise.task.add_done_callback(lambda _: taken.append(port.take()))

    def body():
        ccr.current_task().cancel()
        promise.set_result()
        port.take()

    task = dispatcher.spawn(body)
    assert task.wait(TEST_TIMEOUT)
    assert (task.status, taken) == (ccr.TaskStatus.CANCELLED, ["item"])


def test_a_long_chain_of_done_callbacks_completes():
    promises = [ccr.Promise() for _ in range(5000)]
    for earlier, later in itertools.pairwise(promises):
        earlier.task.add_done_callback(lambda _, later=later: later.set_result("end"))
    promises[0].set_result()
    assert promises[-1].task.result(0) == "end"


def test_a_task_can_add_a_continuation_to_itself(dispatcher):
    task = dispatcher.spawn(lambda: [ccr.current_task().then(len)])
    assert task.result(TEST_TIMEOUT)[0].result(TEST_TIMEOUT) == 1


def test_a_serial_handler_that_waits_for_its_own_ask_raises_deadlock(dispatcher):
    port = ccr.Port()

    async def handle(item):
        return await port.ask("inner") if item == "outer" else item

    activation = dispatcher.activate(ccr.receive(port, handle, persist=True))
    assert isinstance(port.ask("outer").exception(TEST_TIMEOUT), ccr.Deadlock)
    activation.idle().wait(TEST_TIMEOUT)  # the inner request is still handled


def test_blocked_workers_are_matched_in_fifo_order():
    for _ in range(30):
        port, started = ccr.Port(), threading.Event()
        with ccr.Dispatcher(1) as dispatcher:
            tasks = [dispatcher.spawn(port.take) for _ in range(4)]
            dispatcher.spawn(started.set)
            assert started.wait(TEST_TIMEOUT)
            for item in range(4):
                port.post(item)
        assert [task.result() for task in tasks] == [0, 1, 2, 3]


def test_ended_waits_for_a_task_without_raising_its_outcome(dispatcher):
    async def watch(task):
        await task.ended()
        return task.status

    promise = ccr.Promise()
    watcher = dispatcher.spawn(watch, promise.task)
    promise.task.cancel()
    assert watcher.result(TEST_TIMEOUT) is ccr.TaskStatus.CANCELLED


def test_current_task_returns_the_running_task(dispatcher):
    task = dispatcher.spawn(lambda: [ccr.current_task()])
    assert task.result(TEST_TIMEOUT) == [task]
    assert ccr.current_task() is None


@pytest.mark.needs_threads
def test_handlers_still_overlap_when_a_long_one_follows_short_ones(pool):
    port, barrier = ccr.Port(), threading.Barrier(2)

    def handle(item):
        return barrier.wait(TEST_TIMEOUT) if item == "blocking" else None

    task = pool.activate(ccr.receive(port, handle, persist=True, concurrency=2))
    for _ in range(1000):
        port.post("short")
    replies = [port.ask("blocking") for _ in range(2)]
    assert {reply.result(TEST_TIMEOUT) for reply in replies} == {0, 1}
    assert task.idle().wait(TEST_TIMEOUT) is None


@pytest.mark.parametrize(
    ("branch", "expected_hint"), [([], r"choice\(\*branches\)"), (1.0, "after")]
)
def test_choice_suggests_a_fix_for_a_list_or_a_number(branch, expected_hint):
    with pytest.raises(TypeError, match=expected_hint):
        ccr.choice(ccr.Port(), branch)


@pytest.mark.needs_threads
def test_get_event_loop_on_a_worker_raises_an_error_that_names_io_submit(dispatcher):
    assert "io.submit" in str(dispatcher.spawn(asyncio.get_event_loop).exception(TEST_TIMEOUT))
