"""Delivers a signal at each bytecode of a call in turn, on the main thread.

The signal becomes pending just before the chosen bytecode. As with a real one, its handler runs at
the interpreter's next check, or when native code polls for signals.
"""

import _thread
import gc
import itertools
import signal
import sys
import threading

TOOL_ID = 4
INSTRUCTION = sys.monitoring.events.INSTRUCTION


class SignalTrigger:
    """Subscripting makes a signal pending. A function call would run the handler on return."""

    __getitem__ = staticmethod(_thread.interrupt_main)


def call_with_signal(function, bytecode_index, handler):
    """Returns whether `function` reached `bytecode_index`, and its exception or None."""
    main_thread_id, trigger = threading.get_ident(), SignalTrigger()
    remaining_count = bytecode_index

    def count_instruction(code, offset):
        nonlocal remaining_count
        if code is not call_with_signal.__code__ and threading.get_ident() == main_thread_id:
            remaining_count -= 1
            if remaining_count == -1:
                sys.monitoring.set_events(TOOL_ID, 0)
                trigger[signal.SIGUSR1]

    previous_handler = signal.signal(signal.SIGUSR1, handler)
    sys.monitoring.use_tool_id(TOOL_ID, "signal injection")
    sys.monitoring.register_callback(TOOL_ID, INSTRUCTION, count_instruction)
    error, was_gc_enabled = None, gc.isenabled()
    gc.disable()  # the finalizers of unrelated garbage would swallow the exception
    try:
        sys.monitoring.set_events(TOOL_ID, INSTRUCTION)
        try:
            function()
        finally:
            sys.monitoring.set_events(TOOL_ID, 0)  # a signal that is still pending is handled here
    except BaseException as raised:
        error = raised
    finally:
        sys.monitoring.free_tool_id(TOOL_ID)
        if was_gc_enabled:
            gc.enable()
        signal.signal(signal.SIGUSR1, previous_handler)
    return remaining_count < 0, error


def inject_at_each_bytecode(scenario, error_type=KeyboardInterrupt):
    """Runs `scenario` once for each bytecode of the call that it yields, and returns that count.

    `scenario` is a generator function. It sets up, yields a function to interrupt, and then checks
    its invariants and cleans up. The handler's exception must be the one that the function raises.
    """
    for bytecode_index in itertools.count():
        injected = error_type(f"signal at bytecode {bytecode_index}")

        def raise_injected(*_, injected=injected):
            raise injected

        steps = scenario()
        was_injected, error = call_with_signal(next(steps), bytecode_index, raise_injected)
        try:
            next(steps, None)
        except BaseException as failure:
            raise failure from injected
        if not was_injected:
            if error is not None:
                raise error
            assert bytecode_index > 0, "the call ran no bytecode"
            return bytecode_index
        if error is not injected:
            raise AssertionError(f"the caller got {error!r}, not {injected!r}") from injected
