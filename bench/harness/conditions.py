"""CPU contention for a sample: one core, or a CPU-bound thread."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

CAN_PIN = hasattr(os, "sched_setaffinity")


def pin_to_one_core() -> None:
    """Restrict the caller to one core. Only threads that start later inherit the affinity mask."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


@contextmanager
def run_busy_thread() -> Iterator[None]:
    """Run a pure Python loop on a thread, which releases the GIL only at the switch interval."""
    is_running = True

    def spin() -> None:
        while is_running:
            pass

    thread = threading.Thread(target=spin, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_running = False
        thread.join()
