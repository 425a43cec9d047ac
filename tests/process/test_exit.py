"""Interpreter exit neither hangs nor crashes."""

import pytest
from support import build_script, run_python, run_script

DISPATCHERS = pytest.mark.parametrize("target", ["ccr", "ccr.Dispatcher(2)"])


@DISPATCHERS
def test_ready_work_finishes(target):
    lines = run_script(f"""
        import time

        target, port = {target}, ccr.Port()

        def step(remaining):
            time.sleep(0.002)
            if remaining:
                ccr.spawn(step, remaining - 1)
            else:
                port.post("finished")

        target.activate(ccr.receive(port, print, persist=True))
        target.spawn(step, 20)
    """)
    assert lines == ["finished"]


@DISPATCHERS
@pytest.mark.parametrize("wait", ["await ccr.Port()", "await ccr.sleep(3600)", "ccr.Port().take()"])
def test_idle_waiters_are_cancelled(target, wait):
    lines = run_script(f"""
        started = ccr.Port()

        async def wait():
            try:
                started.post(None)
                {wait}
            except ccr.Cancelled:
                print("cancelled")
                raise

        {target}.spawn(wait)
        started.take()
    """)
    assert lines == ["cancelled"]


def test_live_timers_do_not_delay_exit():
    run_script("""
        port = ccr.Port()
        ccr.post_after(port, 3600)
        ccr.post_every(port, 0.0005)
        ccr.activate(ccr.after(3600, print))
        port.take()
    """)


def test_a_handler_fed_by_a_fast_timer_does_not_delay_exit():
    run_script("""
        import time

        ticks, seen = ccr.Port(capacity=1), ccr.Port()
        ccr.activate(ccr.receive(ticks, lambda _: (seen.post(0), time.sleep(0.005)), persist=True))
        ccr.post_every(ticks, 0.001)
        seen.take()
    """)


def test_blocked_daemon_threads_do_not_delay_exit():
    run_script("""
        from support import start_blocked_call, make_port

        promise = ccr.Promise()
        start_blocked_call(ccr.Port().take)
        start_blocked_call(make_port(1, capacity=1).post, 2)
        start_blocked_call(ccr.choice(ccr.Port(), ccr.after(3600)).wait)
        start_blocked_call(promise.task.wait)
    """)


@pytest.mark.parametrize("attempt", range(3))
def test_busy_daemon_threads_do_not_crash_exit(attempt):
    run_script("""
        import threading

        left, right, started = ccr.Port(capacity=2), ccr.Port(capacity=2), ccr.Port()

        def repeat_forever(step):
            started.post(None)
            while True:
                step()

        for step in (
            lambda: left.post([]),
            lambda: right.post([]),
            lambda: ccr.choice(ccr.join([left, right]), ccr.after(1e-4)).wait(),
            left.take,
        ):
            threading.Thread(target=repeat_forever, args=(step,), daemon=True).start()
            started.take()
    """)


def test_a_thread_that_outlives_the_main_one_can_still_use_a_dispatcher():
    lines = run_script("""
        import threading

        def run_late():
            threading.main_thread().join()
            print(ccr.run(abs, -1))

        ccr.run(int)
        threading.Thread(target=run_late).start()
    """)
    assert lines == ["1"]


def test_a_finalizer_can_post_while_the_interpreter_shuts_down():
    lines = run_script("""
        import os

        class PostingFinalizer:
            def __del__(self, port=ccr.Port(), write=os.write):
                port.post(b"posted")
                write(1, port.take())

        finalizer = PostingFinalizer()
        ccr.run(int)
    """)
    assert lines == ["posted"]


def test_a_promise_left_unresolved_at_exit_raises_nothing_inside_the_library():
    process = run_python("-c", build_script("promise = ccr.Promise()"))
    assert "Exception ignored" not in process.stderr


def test_work_submitted_after_shutdown_is_run_or_rejected_but_never_hangs():
    process = run_python(
        "-c",
        "import atexit\n"
        "atexit.register(lambda: print(ccr.run(abs, -1)))\n"  # Runs after the library's own hook.
        + build_script("ccr.run(int)"),
    )
    assert process.stdout == "1\n" or "RuntimeError" in process.stderr


def test_the_exit_status_is_kept():
    run_python("-c", build_script("ccr.spawn(ccr.Port().take); raise SystemExit(7)"), status=7)
