"""Argument validation. Each error names the parameter, and each result is within its bounds."""

from cpython.number cimport PyIndex_Check, PyNumber_Index
from libc.math cimport ceil

from .csrc cimport CCR_NEVER, CCR_SECOND


cpdef double to_seconds(object seconds, str name) except -1:
    cdef double value
    if type(seconds) is float:
        value = seconds
    elif type(seconds) is int or hasattr(seconds, "__float__"):
        try:
            value = seconds
        except OverflowError:
            value = float("inf") if seconds > 0 else -1
    elif hasattr(seconds, "total_seconds"):  # a timedelta, without the cost of importing datetime
        value = seconds.total_seconds()
    else:
        raise TypeError(f"{name} must be seconds or a timedelta, not {type(seconds).__name__}")
    if not value >= 0:
        raise ValueError(f"{name} must be zero or more seconds, not {seconds!r}")
    return value


cdef ccr_time to_duration(object seconds, str name) except -1:
    """Return nanoseconds, rounded up so that no timer fires early."""
    cdef double value = ceil(to_seconds(seconds, name) * CCR_SECOND)
    return <ccr_time>value if value < <double>CCR_NEVER else CCR_NEVER


cdef Py_ssize_t to_count(object count, str name, Py_ssize_t maximum) except -1:
    return to_integer(count, name, 1, maximum)


cpdef object to_integer(object value, str name, object minimum, object maximum):
    """`maximum` may be None."""
    if not PyIndex_Check(value):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    number = PyNumber_Index(value)
    if number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {number}")
    if maximum is not None and number > maximum:
        raise ValueError(f"{name} must be at most {maximum}")
    return number


cdef ccr_word to_word(object number) except? 0:
    if not PyIndex_Check(number):
        raise TypeError(f"a word must be an integer, not {type(number).__name__}")
    try:
        return PyNumber_Index(number)
    except OverflowError:
        raise ValueError("a word must be from 0 to 2**64 - 1") from None


cdef int check_callable(object function, str name) except -1:
    if callable(function):
        return 0
    hint = "; pass the function without calling it" if hasattr(function, "send") else ""
    raise TypeError(f"{name} must be callable, not {type(function).__name__}{hint}")


cdef object create_uninitialized_error(object instance):
    return RuntimeError(f"this {type(instance).__name__} cannot be used: its __init__ never ran")


def validate_count(value, str name not None, Py_ssize_t maximum=0x7FFFFFFF):
    """Return `value` as an integer from 1 to `maximum`."""
    return to_count(value, name, maximum)


def validate_callable(value, str name not None):
    check_callable(value, name)
    return value
