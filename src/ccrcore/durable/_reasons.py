"""Classifying the exception that ended a handler, and recording it as a failure."""

import sys
import traceback
from collections.abc import Sequence

from .. import Cancelled, cancelled
from .._core.base.signal_safety import call_uninterrupted
from .._core.common.signals import is_from_signal_handler
from ._backend import Failure

MAX_REASON_LENGTH = 2000
MAX_TRACEBACK_LENGTH = 8000
MAX_ROOT_CAUSES = 5
MAX_TRACEBACKS = 10
MIN_SIGNAL_EXIT_STATUS = 128  # by convention, a signal's number is added to it


def create_failure(reason: str | BaseException, *, is_permanent: bool = False) -> Failure:
    if not isinstance(reason, BaseException):
        return Failure(_truncate_text(str(reason), MAX_REASON_LENGTH), "", is_permanent)
    return Failure(_format_reason(reason), _format_traceback(reason), is_permanent)


def _format_reason(error: BaseException) -> str:
    """Names `error` and its root causes, as text that any store can hold."""
    causes = [cause for cause in _list_error_tree(error)[1:] if not _get_direct_causes(cause)]
    listed_causes = causes[:MAX_ROOT_CAUSES]
    max_length = MAX_REASON_LENGTH // (len(listed_causes) + 1)
    text = _format_error(error, max_length)
    if causes:
        text += "; caused by " + "; ".join(_format_error(x, max_length) for x in listed_causes)
    if len(causes) > MAX_ROOT_CAUSES:
        text += f"; and {len(causes) - MAX_ROOT_CAUSES} more"
    return _truncate_text(text, MAX_REASON_LENGTH)


def _get_direct_causes(error: BaseException) -> Sequence[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return error.exceptions
    cause = error.__cause__ if error.__suppress_context__ else error.__context__
    return () if cause is None else (cause,)


def _list_error_tree(error: BaseException) -> list[BaseException]:
    """Returns `error` and all its causes, depth first, and each only once."""
    errors, pending, seen_ids = [], [error], {id(error)}
    while pending:
        errors.append(pending.pop())
        for cause in reversed(_get_direct_causes(errors[-1])):
            if id(cause) not in seen_ids:
                seen_ids.add(id(cause))
                pending.append(cause)
    return errors


def _format_traceback(error: BaseException) -> str:
    """Formats each error of the tree, causes first.

    The `traceback` module swallows a signal handler's exception, so on the main thread it runs on
    another. It gets only the frames: a `__str__` may need a lock that this thread holds.
    """
    errors = _list_error_tree(error)[::-1]
    del errors[MAX_TRACEBACKS - 1 : -1]
    stacks = call_uninterrupted(_format_stacks, errors)
    sections = [
        stack + _format_error(each, MAX_REASON_LENGTH) + _format_notes(each)
        for stack, each in zip(stacks, errors, strict=True)
    ]
    return _truncate_text("\n\n".join(sections), MAX_TRACEBACK_LENGTH)


def _format_stacks(errors: list[BaseException]) -> list[str]:
    stacks = ["".join(traceback.format_tb(error.__traceback__)) for error in errors]
    return [stack and f"Traceback (most recent call last):\n{stack}" for stack in stacks]


def _format_notes(error: BaseException) -> str:
    notes = getattr(error, "__notes__", None)
    return "".join(f"\n{x}" for x in notes if isinstance(x, str)) if type(notes) is list else ""


def _format_error(error: BaseException, max_length: int) -> str:
    try:
        text = str(error)
    except Exception as second_error:
        if is_from_signal_handler(second_error):
            raise
        text = "<str() failed>"
    name = type(error).__name__
    return _truncate_text(f"{name}: {text}" if text else name, max_length)


def _truncate_text(text: str, max_length: int) -> str:
    """Keeps both ends, since a traceback has its root cause first and its last error last."""
    text = text.encode(errors="backslashreplace").decode()
    if len(text) <= max_length:
        return text
    marker = " [...] "
    half_length = (max_length - len(marker)) // 2
    return text[:half_length] + marker + text[-half_length:]


def matches_all(error: BaseException, types: tuple[type[BaseException], ...]) -> bool:
    """Whether `error` is one of `types`, or a group of only those."""
    if isinstance(error, types):
        return True
    return isinstance(error, BaseExceptionGroup) and all(
        matches_all(member, types) for member in error.exceptions
    )


def is_interruption(error: BaseException) -> bool:
    """Whether `error` is a shutdown, a cancellation or a signal. Call it in the handler's task."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_interruption, error.exceptions))
    if isinstance(error, KeyboardInterrupt | GeneratorExit) or _is_asyncio_cancellation(error):
        return True
    if isinstance(error, Cancelled):
        return cancelled()  # otherwise it is the outcome of another task
    if isinstance(error, SystemExit):
        # A handler that exits with an error status would do so again after every restart.
        status = error.code
        if not status or (isinstance(status, int) and status >= MIN_SIGNAL_EXIT_STATUS):
            return True
        return is_from_signal_handler(Exception().with_traceback(error.__traceback__))
    # A TimeoutError from a SIGALRM handler is the message's own timeout.
    return not isinstance(error, TimeoutError) and is_from_signal_handler(error)


def _is_asyncio_cancellation(error: BaseException) -> bool:
    asyncio = sys.modules.get("asyncio")  # slow to import, and raises nothing until it is imported
    return asyncio is not None and isinstance(error, asyncio.CancelledError)
