"""A one-time event. Unlike `threading.Event`, a signal handler's exception cannot corrupt it."""

import threading
import time
from _queue import Empty, SimpleQueue  # the standard one, even after install()


class Latch:
    __slots__ = ("_tokens", "is_set")

    def __init__(self) -> None:
        self.is_set = False
        self._tokens: SimpleQueue[None] = SimpleQueue()

    def set(self) -> None:
        self.is_set = True
        self._tokens.put(None)

    def wait(self, deadline: float) -> bool:
        """Returns False if it is not set by `deadline`, a `time.monotonic()` value or infinity."""
        if not self.is_set:
            try:
                self._tokens.get(timeout=compute_timeout(deadline))
            except Empty:
                pass
            finally:
                if self.is_set:
                    self._tokens.put(None)  # for the next waiter
        return self.is_set


def compute_timeout(deadline: float) -> float:
    return min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX / 2)
