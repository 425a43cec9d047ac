"""The stall monitor's thread must not change the behavior of a single-threaded program."""

from textwrap import dedent

from support import run_script

PRELUDE = """
import _thread, asyncio, os, signal, threading, time, warnings

async def take_item(port):
    return await port

def start_waiting(port):
    loop = asyncio.new_event_loop()
    task = loop.create_task(take_item(port))
    loop.run_until_complete(asyncio.sleep(0))
    return loop, task

def finish_waiting(loop, task):
    print(loop.run_until_complete(task))
    loop.close()

def wait_for_thread_count(expected_count):
    deadline = time.monotonic() + 10
    while _thread._count() != expected_count:
        assert time.monotonic() < deadline
        time.sleep(0.001)

port = ccr.Port()
"""


def run_after_prelude(source):
    return run_script(PRELUDE + dedent(source))


def test_fork_does_not_warn_and_the_parent_still_detects_a_stall():
    assert run_after_prelude("""
        stopped, running = start_waiting(port), start_waiting(port)
        port.post(1)
        with warnings.catch_warnings(record=True, action="always") as caught:
            for _ in range(20):
                if os.fork() == 0:
                    os._exit(0)
                os.wait()
        print(len(caught), threading.active_count())
        finish_waiting(*running)
        port.post(2)
        finish_waiting(*stopped)
    """) == ["0 1", "1", "2"]


def test_the_thread_ends_with_the_last_loop_and_restarts():
    assert run_after_prelude("""
        for _ in range(2):
            stopped, running = start_waiting(port), start_waiting(port)
            port.post(1)
            finish_waiting(*running)
            port.post(2)
            finish_waiting(*stopped)
            wait_for_thread_count(0)
    """) == ["1", "2", "1", "2"]


def test_a_signal_that_the_main_thread_blocks_stays_pending():
    assert run_after_prelude("""
        waiting = start_waiting(port)
        wait_for_thread_count(1)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        os.kill(os.getpid(), signal.SIGTERM)
        print(signal.sigwait([signal.SIGTERM]) == signal.SIGTERM)
        port.post(1)
        finish_waiting(*waiting)
    """) == ["True", "1"]
