"""Interrupt one blocking CALL, and fail unless it raises within 100 ms. Usage: CALL TARGET.

TARGET is "process", or "thread" for a signal that the kernel delivers to a non-main thread.
The signal is sent just after the call blocks, so too long a signal polling interval fails every
attempt. CPU load fails only some attempts, so one timely attempt is a pass.
"""

import os
import signal
import sys
import threading
import time

from support import LONG_TIMEOUT, ThreadCall, await_value, drain, make_port, wait_until_blocked

import ccrcore as ccr


def prepare_blocking_close(port):
    dispatcher = ccr.Dispatcher(1)
    dispatcher.spawn(await_value, port)
    return dispatcher.close


def spawn_waiter(port):
    return ccr.spawn(await_value, port)


# Each factory takes an empty port and a full port, and returns the call to interrupt.
CALLS = {
    "take": lambda empty, full: empty.take,
    "take with a timeout": lambda empty, full: lambda: empty.take(LONG_TIMEOUT),
    "take_many": lambda empty, full: lambda: empty.take_many(2),
    "for": lambda empty, full: lambda: next(iter(empty)),
    "post": lambda empty, full: lambda: full.post("new"),
    "send": lambda empty, full: full.send("new").wait,
    "join": lambda empty, full: ccr.join([full, empty]).wait,
    "choice": lambda empty, full: ccr.choice(empty, full.send("new"), ccr.after(LONG_TIMEOUT)).wait,
    "sleep": lambda empty, full: ccr.sleep(LONG_TIMEOUT).wait,
    "result": lambda empty, full: spawn_waiter(ccr.Port()).result,
    "exception": lambda empty, full: spawn_waiter(ccr.Port()).exception,
    "task wait": lambda empty, full: spawn_waiter(ccr.Port()).wait,
    "run": lambda empty, full: lambda: ccr.run(await_value, ccr.Port()),
    "close": lambda empty, full: prepare_blocking_close(ccr.Port()),
}


def send_interrupt(armed, target):
    armed.wait()
    wait_until_blocked(threading.main_thread())
    send_time = time.monotonic()
    if target == "process":
        os.kill(os.getpid(), signal.SIGINT)
    else:
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)
    return send_time


def measure_latency(name, target):
    empty, full, armed = ccr.Port(), make_port("old", capacity=1), threading.Event()
    call = CALLS[name](empty, full)
    sender = ThreadCall(send_interrupt, armed, target)
    try:
        armed.set()
        call()
    except KeyboardInterrupt:
        interrupt_time = time.monotonic()
    else:
        raise AssertionError(f"call {name!r} returned without KeyboardInterrupt")

    # The interrupted wait is unregistered: it neither takes nor delivers an item.
    empty.post("later")
    assert (drain(empty), drain(full), len(full)) == (["later"], ["old"], 0)
    return interrupt_time - sender.result()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    assert any(measure_latency(*sys.argv[1:]) < 0.1 for _ in range(10)), (
        "latency was at least 100 ms in all 10 attempts"
    )
