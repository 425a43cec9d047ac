"""Distinguishing a signal handler's exception from one raised by the interrupted code."""

import _signal  # type: ignore[import-not-found]  # `signal` builds enums, and is slow to import
import threading
from types import CodeType

from .exceptions import Cancelled


def is_from_signal_handler(error: BaseException) -> bool:
    """Return True if `error`, caught on this thread, must propagate instead of being reported.

    On the main thread, that applies to KeyboardInterrupt, SystemExit, and any exception whose
    traceback includes a frame of an installed signal handler.
    """
    if threading.get_ident() != threading.main_thread().ident or isinstance(error, Cancelled):
        return False
    if isinstance(error, KeyboardInterrupt | SystemExit):
        return True
    handler_codes = set(map(_get_code, list_custom_handlers()))
    traceback = error.__traceback__
    while traceback is not None and traceback.tb_frame.f_code not in handler_codes:
        traceback = traceback.tb_next
    return traceback is not None


def list_custom_handlers() -> list[object]:
    handlers = filter(callable, map(_signal.getsignal, range(1, _signal.NSIG)))
    return [handler for handler in handlers if handler is not _signal.default_int_handler]


def _get_code(handler: object) -> CodeType | None:
    handler = getattr(handler, "func", handler)  # a partial
    return getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None)
