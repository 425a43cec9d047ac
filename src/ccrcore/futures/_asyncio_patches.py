"""Routes asyncio's wake-ups from other threads through the native path, for `install()`.

`to_thread`, `run_in_executor`, `wrap_future` and `call_soon_threadsafe` remain asyncio's own, so
their checks and any patches of them still apply. Only private functions below them are replaced.
"""

from functools import wraps
from typing import Any

from .._core.stdlib.loop_bridge import LoopBridge
from .._support.import_hooks import call_after_import
from ._waiting import NATIVE_FUTURE_CLASSES

_is_installed = False


def install_asyncio_patches() -> None:
    """Patches asyncio now if it is loaded, and otherwise when the program imports it."""
    global _is_installed
    if not _is_installed:
        _is_installed = True
        call_after_import("asyncio", _patch_asyncio)


def _patch_asyncio(asyncio: Any) -> None:
    bridge = LoopBridge(asyncio, NATIVE_FUTURE_CLASSES)
    base_loop = asyncio.selector_events.BaseSelectorEventLoop
    original_chain = asyncio.futures._chain_future
    original_read, original_write = base_loop._read_from_self, base_loop._write_to_self

    @wraps(original_chain)
    def chain_future(source: Any, destination: Any) -> None:
        if not bridge.link_futures(source, destination):
            original_chain(source, destination)

    @wraps(original_read)
    def read_from_self(self: Any) -> None:
        """A loop that no thread wakes never gets the native path's file descriptors."""
        original_read(self)
        bridge.enable_wakeups(self)

    @wraps(original_write)
    def write_to_self(self: Any) -> None:
        if not bridge.wake_loop(self):
            original_write(self)

    asyncio.futures._chain_future = chain_future
    base_loop._read_from_self, base_loop._write_to_self = read_from_self, write_to_self
