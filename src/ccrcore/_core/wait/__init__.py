"""Waitables, arbiters and waiters, and the drivers for `await`, threads and asyncio."""

from ..common.extension import load_native_modules

__import__("ccrcore._core.base")  # the layer below; a plain import could be lazy
load_native_modules(
    __name__,
    """
    selector_loop stall_monitor
    waiter expiry event_loop awaiter timeouts bodies deadlocks blocking arbiter
    """,
)
