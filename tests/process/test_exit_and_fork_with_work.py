"""Exit and fork while interleaves, task groups, limited queues and event loops are active."""

import pytest
from support import run_script
from test_fork import run_fork_script

PRELUDE = """
import asyncio, threading, time
from support import make_port

started = ccr.Port()

def notify_started():
    started.post(None)

async def wait(awaitable):
    try:
        notify_started()
        await awaitable
    finally:
        print("ended")

def make_blocked_receiver():
    return ccr.receive(make_port(ccr.Port()), wait)
"""

PENDING_WORK = {
    "interleave": "ccr.activate(ccr.interleave(exclusive=[make_blocked_receiver()]))",
    "teardown": "ccr.activate(ccr.interleave(teardown=[make_blocked_receiver()]))",
    "child": "ccr.spawn(lambda: ccr.spawn(wait, ccr.Port(), attached=True))",
    "long_running": "ccr.spawn(wait, ccr.Port(), long_running=True)",
    "continuation": "ccr.spawn(wait, ccr.Port()).then(print)",
    "submit in a task": "ccr.spawn(lambda: ccr.io.submit(wait(asyncio.sleep(3600))))",
    "blocking": "ccr.io.blocking(lambda: (notify_started(), time.sleep(0.05), print('ended')))",
    "suspended": (
        "q = ccr.DispatcherQueue('q'); q.suspend(); q.spawn(print, 'ended'); notify_started()"
    ),
}


@pytest.mark.parametrize("name", PENDING_WORK)
def test_exit_ends_pending_work(name):
    assert run_script(f"{PRELUDE}\n{PENDING_WORK[name]}\nstarted.take()") == ["ended"]


def test_event_loops_and_throttled_producers_on_daemon_threads_do_not_affect_exit():
    run_script(
        PRELUDE
        + """
import contextlib

port, queue = ccr.Port(1), ccr.DispatcherQueue("queue", max_depth=1, max_rate=1000)

async def consume():
    async for item in port:
        started.post(item)

def produce():
    with contextlib.suppress(RuntimeError):
        while True:
            queue.spawn(port.try_post, None)

threading.Thread(target=asyncio.run, args=(consume(),), daemon=True).start()
threading.Thread(target=produce, daemon=True).start()
ccr.io.submit(consume())
ccr.batch(started, 20).wait()
"""
    )


def test_a_child_process_gets_its_own_io_threads():
    lines = run_fork_script("""
        import asyncio
        from support import await_value

        def use_io():
            slept = ccr.io.submit(await_value(ccr.sleep(0.001)))
            print(slept.result(), ccr.io.blocking(abs, -1).result())

        use_io()
        run_in_child(use_io)
        use_io()
    """)
    assert lines == ["None 1"] * 3


def test_a_child_loses_no_item_to_the_parents_loop_or_interleave():
    lines = run_fork_script("""
        import asyncio
        from support import await_value, start_blocked_call

        port = ccr.Port()
        waiting = ccr.io.submit(await_value(port))
        ccr.io.submit(asyncio.sleep(0.001)).result()
        ccr.activate(ccr.interleave(exclusive=[ccr.receive(port, print)]))

        def child():
            taker = start_blocked_call(port.take)
            port.post("child")
            print(taker.result())

        run_in_child(child)
        port.post("parent")
        print(waiting.result())
    """)
    assert lines == ["child", "parent"]


def test_waiting_in_a_child_for_the_parents_io_raises_at_once():
    lines = run_fork_script("""
        from support import await_value

        port = ccr.Port()
        task = ccr.io.submit(await_value(port))

        def child():
            try:
                task.result(1)
            except (RuntimeError, TimeoutError) as error:
                print("fork" in str(error))

        run_in_child(child)
        port.post(None)
    """)
    assert lines == ["True"]
