"""A lock for code that a signal handler or a finalizer can re-enter.

On 3.14, Ctrl-C at the end of a loop's iteration can skip the `with` and `try` around it in the same
function, if that iteration ends in a test: `while test`, a last `if`, or a comprehension's filter.
Such a loop therefore needs its own function if it runs under a lock.
tests/frameworks/test_hosting_interrupts.py checks this.
"""

import _thread
from _collections_abc import Callable


class RLock(_thread.RLock):  # type: ignore[misc]
    """Ctrl-C cannot leave this lock held. `is_owned()` before acquiring means a reentrant call."""

    __slots__ = ()

    is_owned: Callable[[], bool] = _thread.RLock._is_owned  # type: ignore[attr-defined]

    # A signal handler can raise after a built-in `__enter__`, but before the `with` is bound to
    # call `__exit__`. It cannot as a Python function returns, nor before a built-in `__exit__`.
    def __enter__(self) -> bool:  # type: ignore[override]
        try:
            return self.acquire()
        except BaseException:
            if self.is_owned():
                self.release()
            raise
