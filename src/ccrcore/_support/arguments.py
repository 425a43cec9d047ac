"""Argument validation for the frameworks. Unlike the core's, it rejects bool and infinity."""

import math

from .._core.base.arguments import to_integer, to_seconds, validate_callable
from .._core.common.aliases import Seconds


def validate_seconds(value: Seconds, name: str, *, allow_zero: bool = True) -> float:
    if isinstance(value, bool):
        raise TypeError(f"{name} must be seconds or a timedelta, not bool")
    seconds = to_seconds(value, name)
    if seconds == math.inf or (seconds == 0 and not allow_zero):
        bound = "at least 0" if allow_zero else "above 0"
        raise ValueError(f"{name} must be finite and {bound}, not {seconds}")
    return seconds


def validate_count(value: int, name: str, minimum: int = 1, maximum: int | None = 2**31 - 1) -> int:
    if isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, not bool")
    return to_integer(value, name, minimum, maximum)


def validate_optional_callables(**values: object) -> None:
    for name, value in values.items():
        if value is not None:
            validate_callable(value, name)
