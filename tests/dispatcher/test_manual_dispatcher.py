"""ManualDispatcher: running work on the caller's thread, and its descriptor."""

import asyncio
import os
import select
import signal
import threading

import pytest
from support import (
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    TEST_TIMEOUT,
    InjectedError,
    ThreadCall,
    await_value,
    do_nothing,
    drain,
    make_port,
    raise_injected_error,
    run_python,
    run_script,
    wrap_as_kind,
)

import ccrcore as ccr


@pytest.fixture
def manual(errors):
    dispatcher = ccr.ManualDispatcher(on_error=errors.post)
    yield dispatcher
    dispatcher.close(cancel=True)


def is_readable(dispatcher, timeout=0):
    return bool(select.select([dispatcher], [], [], timeout)[0])


def run_until_done(dispatcher, task):
    while not task.done():
        assert is_readable(dispatcher, TEST_TIMEOUT)
        dispatcher.run_pending()
    return task.result()


def test_work_runs_only_in_run_pending_and_on_its_thread(kind):
    threads = set(threading.enumerate())
    with ccr.ManualDispatcher():
        task = ccr.spawn(wrap_as_kind(kind, threading.current_thread))
        assert not task.wait(SHORT_TIMEOUT)
        assert run_until_done(ccr.current_dispatcher(), task) is threading.current_thread()
        assert set(threading.enumerate()) <= threads


def test_the_descriptor_is_readable_exactly_while_work_is_ready(manual):
    port, seen = ccr.Port(), []
    manual.activate(ccr.receive(port, seen.append, persist=True))
    assert not is_readable(manual)
    ThreadCall(lambda: [port.post(item) for item in range(1000)]).result()
    assert is_readable(manual) and is_readable(manual)
    assert manual.run_pending(None) > 0
    assert (seen, is_readable(manual), manual.run_pending()) == (list(range(1000)), False, 0)


def test_a_suspended_queue_is_not_ready(manual):
    queue = ccr.DispatcherQueue("queue", manual)
    task = queue.spawn(do_nothing)
    queue.suspend()
    assert not is_readable(manual)
    queue.resume()
    assert is_readable(manual) and manual.run_pending() == 1 and task.done()


def test_the_descriptor_is_readable_exactly_while_a_timer_is_due():
    port = ccr.Port()
    with ccr.ManualDispatcher() as manual:
        ccr.post_after(port, LONG_TIMEOUT, "late")
        assert not is_readable(manual)
        cancelled_timer = ccr.post_after(port, 0, "cancelled")
        assert is_readable(manual, TEST_TIMEOUT)
        cancelled_timer.cancel()
        assert not is_readable(manual)
        ccr.post_after(port, SHORT_TIMEOUT, "due")
        assert is_readable(manual, TEST_TIMEOUT)
        manual.run_pending()
        assert (drain(port), is_readable(manual)) == (["due"], False)


def test_run_pending_runs_every_ready_job_and_returns_although_work_feeds_itself(manual):
    port = make_port(0)
    manual.activate(ccr.receive(port, port.post, persist=True))
    tasks = [manual.spawn(do_nothing) for _ in range(200)]
    assert manual.run_pending(0) == 201
    assert all(task.done() for task in tasks) and is_readable(manual)


def test_run_pending_on_a_second_thread_is_an_error_that_loses_nothing(manual):
    manual.run_pending()
    task = manual.spawn(abs, -1)
    with pytest.raises(RuntimeError, match="'MainThread', so thread 'thread-call' cannot"):
        ThreadCall(manual.run_pending).result()
    assert run_until_done(manual, task) == 1


@pytest.mark.parametrize(
    ("method", "message"), [("run_pending", "called from a task"), ("close", "own threads")]
)
def test_a_task_cannot_run_or_close_its_dispatcher(manual, method, message):
    first, second = manual.spawn(getattr(manual, method)), manual.spawn(abs, -1)
    with pytest.raises(RuntimeError, match=message):
        run_until_done(manual, first)
    assert second.result(0) == 1


@pytest.mark.parametrize("has_run", [False, True])
def test_blocking_on_the_dispatchers_work_from_its_thread_is_a_deadlock(has_run):
    source = """
        import sys
        with ccr.ManualDispatcher() as manual:
            if sys.argv[1] == "True":
                manual.run_pending()
            port = ccr.Port(1)
            ccr.activate(ccr.receive(port, print, persist=True))
            task, reply = ccr.spawn(print, "task"), port.ask("ask")
            for block in task.result, reply.result, lambda: port.post(0):
                try:
                    block()
                except ccr.Deadlock:
                    print("deadlock")
    """
    assert run_script(source, has_run) == ["deadlock"] * 3 + ["task", "ask"]


def test_spawning_on_a_limited_queue_does_not_block_the_dispatchers_thread(manual):
    manual.run_pending()
    queue = ccr.DispatcherQueue("limited", manual, max_depth=1, max_rate=200)
    tasks = [queue.spawn(abs, -number) for number in range(25)]
    assert [run_until_done(manual, task) for task in tasks] == list(range(25))


def test_closing_runs_the_remaining_work_and_raises_its_failures():
    with pytest.RaisesGroup(InjectedError), ccr.ManualDispatcher() as manual:
        task = ccr.spawn(await_value, ccr.after(SHORT_TIMEOUT, lambda: "slept"))
        ccr.spawn(raise_injected_error)
    assert (task.result(0), manual.run_pending()) == ("slept", 0)
    with pytest.raises(RuntimeError, match="is closed"):
        manual.fileno()


def test_closing_from_another_thread_waits_for_the_running_thread(manual):
    manual.run_pending()
    task = manual.spawn(threading.current_thread)
    closer = ThreadCall(manual.close)
    assert not task.wait(SHORT_TIMEOUT)
    manual.run_pending()
    closer.result()
    assert task.result(0) is threading.current_thread()


def test_closing_takes_over_from_a_thread_that_has_ended(manual):
    ThreadCall(manual.run_pending).result()
    task = manual.spawn(abs, -1)
    manual.close()
    assert task.result(0) == 1


def test_a_coroutine_closes_it_on_its_own_thread():
    async def main():
        async with ccr.ManualDispatcher():
            return ccr.spawn(threading.current_thread)

    assert asyncio.run(main()).result(0) is threading.current_thread()


def test_ctrl_c_in_a_handler_reaches_the_caller_and_leaves_the_other_items(manual):
    port, seen = ccr.Port(), []

    def handle(item):
        if item == 1:
            signal.raise_signal(signal.SIGINT)
        seen.append(item)

    manual.activate(ccr.receive(port, handle, persist=True))
    replies = [port.ask(item) for item in range(3)]
    with pytest.raises(KeyboardInterrupt):
        manual.run_pending(None)
    manual.run_pending(None)
    assert (seen, replies[1].status) == ([0, 2], ccr.TaskStatus.CANCELLED)


def test_no_descriptor_remains_open():
    descriptors = set(os.listdir("/proc/self/fd"))
    closed = ccr.ManualDispatcher()
    closed.close()
    assert set(os.listdir("/proc/self/fd")) <= descriptors


def test_exit_runs_the_ready_work():
    source = """
        manual = ccr.ManualDispatcher()
        port = ccr.Port()
        manual.activate(ccr.receive(port, print, persist=True))
        port.post("handled")
    """
    assert run_script(source) == ["handled"]


def test_exit_reports_the_work_of_another_thread_that_does_not_run_it():
    source = (
        "import threading, ccrcore as ccr\n"
        "manual, started = ccr.ManualDispatcher(), ccr.Port()\n"
        "def run(): manual.run_pending(); started.post(None); ccr.Port().take()\n"
        "threading.Thread(target=run, daemon=True).start()\n"
        "started.take(); manual.spawn(print)"
    )
    assert "abandoned 1 task(s)" in run_python("-c", source).stderr


def test_a_forked_child_does_not_change_the_parents_descriptor():
    source = """
        import os, select
        with ccr.ManualDispatcher() as manual:
            timer = ccr.post_after(ccr.Port(), 0)
            select.select([manual], [], [])
            if os.fork() == 0:
                timer.cancel()
                manual.run_pending()
                manual.close()
                os._exit(0)
            print(os.wait()[1], len(select.select([manual], [], [], 0)[0]))
    """
    assert run_script(source) == ["0 1"]
