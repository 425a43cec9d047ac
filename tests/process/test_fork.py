"""After `fork`, the child starts with fresh state and the parent is unaffected."""

import os
import textwrap

import pytest
from support import run_script

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

PRELUDE = """
import os, signal, sys, warnings

warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)

def run_in_child(function):
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        signal.alarm(20)
        function()
        sys.exit()
    status = os.waitpid(child, 0)[1]
    assert status == 0, status
"""


def run_fork_script(source):
    return run_script(PRELUDE + textwrap.dedent(source))


@pytest.mark.parametrize("before", ["pass", "ccr.run(int)"], ids=["unused", "running"])
def test_a_child_gets_a_working_default_dispatcher(before):
    lines = run_fork_script(f"""
        async def work():
            port = ccr.Port()
            ccr.post_after(port, 0.001, "works")
            return await port

        {before}
        run_in_child(lambda: print("child", ccr.run(work)))
        print("parent", ccr.run(work))
    """)
    assert lines == ["child works", "parent works"]


def test_an_inherited_dispatcher_raises_at_once():
    lines = run_fork_script("""
        dispatcher = ccr.Dispatcher(1)
        queue = ccr.DispatcherQueue("queue", dispatcher)

        def child():
            for target in (dispatcher, queue):
                try:
                    target.spawn(int)
                except RuntimeError as error:
                    print("fork" in str(error))

        run_in_child(child)
        print(queue.spawn(abs, -1).result())
    """)
    assert lines == ["True", "True", "1"]


def test_a_child_does_not_run_the_parents_waiters_or_lose_items_to_them():
    lines = run_fork_script("""
        from support import start_blocked_call

        port = ccr.Port()
        handler = ccr.activate(ccr.receive(port, lambda item: print("handler", item)))
        taker = start_blocked_call(port.take)

        def child():
            port.post(1)
            port.post(2)
            print("child", port.take(5), port.take(5))

        run_in_child(child)
        port.post(3)
        handler.result()
        port.post(4)
        print("taker", taker.result())
    """)
    assert lines == ["child 1 2", "handler 3", "taker 4"]


def test_forking_while_the_workers_are_busy_is_safe():
    lines = run_fork_script("""
        stop = ccr.Port()

        async def spawn_repeatedly():
            while not stop.closed:
                await ccr.choice(ccr.spawn(int), ccr.after(3600))

        tasks = [ccr.spawn(spawn_repeatedly) for _ in range(4)]
        for _ in range(10):
            run_in_child(lambda: print(ccr.run(abs, -1)))
        stop.close()
        print([task.result() for task in tasks])
    """)
    assert lines == ["1"] * 10 + ["[None, None, None, None]"]
