"""Ctrl-C and signal handlers."""

import pytest
from programs.ctrl_c import CALLS
from support import run_program, run_script


@pytest.mark.parametrize("call", CALLS)
def test_ctrl_c_interrupts_within_100_ms_and_the_wait_has_taken_nothing(call):
    run_program("ctrl_c", call, "process")


@pytest.mark.parametrize("call", ["take", "result", "close"])
def test_ctrl_c_interrupts_when_the_signal_is_delivered_to_another_thread(call):
    run_program("ctrl_c", call, "thread")


def test_run_cancels_its_task_on_ctrl_c():
    lines = run_script("""
        import os, signal, threading
        from support import wait_until_blocked

        signal.signal(signal.SIGINT, signal.default_int_handler)
        outcome = ccr.Port()

        async def main():
            wait_until_blocked(threading.main_thread())
            os.kill(os.getpid(), signal.SIGINT)
            try:
                await ccr.Port()
            except ccr.Cancelled:
                outcome.post("cancelled")
                raise

        try:
            ccr.run(main)
        except KeyboardInterrupt:
            print(outcome.take(20))
    """)
    assert lines == ["cancelled"]


def test_a_blocking_call_runs_signal_handlers_and_keeps_its_deadline():
    lines = run_script("""
        import signal, time

        calls = []
        signal.signal(signal.SIGALRM, lambda *_: calls.append(None))
        signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
        started = time.monotonic()
        try:
            ccr.Port().take(0.1)  # Never ends if each signal restarts the timeout.
        except TimeoutError:
            print(time.monotonic() - started >= 0.1, len(calls) > 0)
        signal.setitimer(signal.ITIMER_REAL, 0)
    """)
    assert lines == ["True True"]


def test_a_signal_handler_can_post_to_the_port_that_its_thread_waits_on():
    lines = run_script("""
        import signal

        port = ccr.Port()
        signal.signal(signal.SIGALRM, lambda *_: port.post("from the handler"))
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        print(port.take())
    """)
    assert lines == ["from the handler"]


def test_an_item_handed_to_a_wait_as_it_is_interrupted_is_not_lost():
    lines = run_script("""
        import os, signal, threading
        from support import ThreadCall, wait_until_blocked

        port, received = ccr.Port(), []

        def post_and_interrupt(*_):
            port.post("item")
            raise KeyboardInterrupt

        def send_signal():
            wait_until_blocked(threading.main_thread())
            os.kill(os.getpid(), signal.SIGUSR1)

        signal.signal(signal.SIGUSR1, post_and_interrupt)
        start_lock = threading.Lock()
        start_lock.acquire()
        ThreadCall(lambda: (start_lock.acquire(), send_signal()))
        try:
            start_lock.release()
            received.extend(port)
        except KeyboardInterrupt:
            print(received + [port.take() for _ in range(len(port))])
    """)
    assert lines == ["['item']"]


def test_posting_from_signal_handlers_and_finalizers_loses_nothing():
    lines = run_script("""
        import gc, itertools, signal

        port, posts, signals = ccr.Port(), itertools.count(), []

        def post(*_):
            port.post(next(posts))

        class PostingFinalizer:
            def __init__(self):
                self.cycle = self

            __del__ = post

        gc.set_threshold(10)
        signal.signal(signal.SIGALRM, lambda *_: signals.append(post()))
        signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
        received = []
        while len(signals) < 200:
            PostingFinalizer()
            for _ in range(3):
                post()
            received += ccr.join([port, port]).wait()
            received.append(ccr.receive(port, when=lambda item: [item]).wait())
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        gc.collect()
        port.close()
        print(sorted([*received, *port]) == list(range(next(posts))))
    """)
    assert lines == ["True"]
