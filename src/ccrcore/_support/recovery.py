"""Decorators for cleanup that a signal handler's exception must not skip.

The interpreter runs signal handlers at the start of a Python function, at a loop's backward jump,
and after a call of a built-in. So statements with none of those between them are atomic, and so is
a `for` over a built-in iterator together with the first built-in call of its body.
"""

from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any, cast

from .._core.base.signal_safety import call_with_recovery
from .._core.common.signals import is_from_signal_handler


def recover_from_signal[F: Callable[..., Any]](recover: Callable[..., object]) -> Callable[[F], F]:
    """Calls `recover` with the same positional arguments if a signal interrupts the function."""

    def check_error(error: BaseException, *args: object) -> None:
        if is_from_signal_handler(error):
            recover(*args)

    def decorate(function: F) -> F:
        return cast(F, update_wrapper(partial(call_with_recovery, function, check_error), function))

    return decorate


def repeat_after_signal[F: Callable[..., Any]](function: F) -> F:
    """Calls an idempotent function again if a signal interrupts it, and then re-raises."""
    return recover_from_signal(function)(function)
