"""Compares a body with its decoded copy.

It is stricter than `==`, for which an IntEnum equals its number, all time zones are equivalent,
and a class may ignore some of its attributes.
"""

import reprlib
from collections import deque
from datetime import datetime, time
from decimal import Decimal
from enum import Enum
from functools import cached_property
from inspect import isroutine
from typing import Any
from zoneinfo import ZoneInfo

from .._backend import MessageId
from .records import MAPPING_TYPES, get_field_names, is_model_class

_SCALAR_TYPES = frozenset({type(None), bool, int, str, bytes})
_BOOKKEEPING_ATTRIBUTES = frozenset({"__orig_class__", "_attrs_cached_hash"})
_ALLOWED_CONVERSIONS = ((int, float), (MessageId, str))
_ABSENT = object()
_format_value = reprlib.Repr(maxstring=80, maxother=120).repr

type _VisitedPairs = set[tuple[int, int]]


def find_change(sent: Any, received: Any, visited: _VisitedPairs) -> str | None:
    """Describes the first difference. `visited` ends cycles through undeclared attributes.

    It uses one stack frame for each level of nesting, which determines the maximum depth.
    """
    cls, received_class = type(sent), type(received)
    if cls is not received_class:
        if (cls, received_class) in _ALLOWED_CONVERSIONS and sent == received:
            return None
        return f"{cls.__name__} becomes {received_class.__name__}"
    if cls in _SCALAR_TYPES:
        return None if sent == received else _describe_change(sent, received)
    if isinstance(sent, MAPPING_TYPES):
        if len(sent) != len(received):
            return f"keys {_describe_change(list(sent), list(received))}"
        sent_items, received_items = [*sent, *sent.values()], [*received, *received.values()]
    elif isinstance(sent, (list, tuple, deque)):
        if len(sent) != len(received):
            return _describe_change(sent, received)
        if cls is not list and (change := _find_attribute_change(sent, received, (), visited)):
            return change
        sent_items, received_items = sent, received  # type: ignore[assignment]
    elif isinstance(sent, (set, frozenset)):
        if sent != received:
            return _describe_change(sent, received)
        members = {member: member for member in received}
        sent_items, received_items = list(sent), [members[member] for member in sent]
    elif cls is float or (names := get_field_names(cls)) is None:
        return None if _is_same_value(sent, received) else _describe_change(sent, received)
    else:
        for name in names:
            before, after = getattr(sent, name, _ABSENT), getattr(received, name, _ABSENT)
            if before is not after and (change := find_change(before, after, visited)):
                return f"{cls.__name__}.{name}: {change}"
        return _find_attribute_change(sent, received, names, visited)
    for before, after in zip(sent_items, received_items, strict=True):
        if before is after:
            continue
        item_type = type(before)
        if item_type in _SCALAR_TYPES and item_type is type(after) and before == after:
            continue  # saves a call for most items
        if change := find_change(before, after, visited):
            return change
    return None


def _find_attribute_change(
    sent: Any, received: Any, field_names: tuple[str, ...], visited: _VisitedPairs
) -> str | None:
    """Compares the attributes that are not fields, which only an initializer can restore."""
    cls = type(sent)
    if cls is tuple:
        return None
    sent_attributes = _get_attributes(sent)
    if not (names := sent_attributes.keys() - field_names):
        return None
    received_attributes = _get_attributes(received)
    for name in sorted(names - _BOOKKEEPING_ATTRIBUTES):
        if isinstance(getattr(cls, name, None), cached_property):
            continue
        before, after = sent_attributes[name], received_attributes.get(name, _ABSENT)
        if after is _ABSENT:
            return f"{cls.__name__}.{name} is not a field, and would be lost"
        if before is after or (id(before), id(after)) in visited:
            continue
        visited.add((id(before), id(after)))
        if _is_recreated_object(before, after):
            change = _find_attribute_change(before, after, (), visited)
        else:
            change = find_change(before, after, visited)
        if change:
            return f"{cls.__name__}.{name} is not a field: {change}"
    return None


def _get_attributes(record: Any) -> dict[str, Any]:
    cls = type(record)
    attributes: dict[str, Any] = getattr(record, "__dict__", {})
    if is_model_class(cls):
        return attributes | (record.__pydantic_extra__ or {}) | (record.__pydantic_private__ or {})
    if getattr(cls, "__slots__", None) and not hasattr(cls, "__struct_fields__"):
        state = object.__getstate__(record)
        if isinstance(state, tuple):
            return {**attributes, **state[1]}
    return attributes


def _is_recreated_object(sent: Any, received: Any) -> bool:
    """Whether both are compared by identity, such as two locks from `__post_init__`."""
    cls, received_class = type(sent), type(received)
    if cls is not received_class or isinstance(sent, Enum | type):
        return False
    if isroutine(sent):
        return bool(sent.__qualname__ == received.__qualname__)
    has_own_equality = any("__eq__" in vars(base) for base in cls.__mro__[:-1])
    return not has_own_equality and get_field_names(cls) is None


def _is_same_value(sent: Any, received: Any) -> bool:
    cls = type(sent)
    if cls is float:  # NaN differs from itself, and 0.0 equals -0.0
        return (sent == received and sent != 0) or repr(sent) == repr(received)
    if cls is Decimal:
        return str(sent) == str(received)
    if cls is datetime or cls is time:
        return _get_time_identity(sent) == _get_time_identity(received)
    if cls is memoryview and (sent.format, sent.shape) != (received.format, received.shape):
        return False
    return sent is received or bool(sent == received)


def _get_time_identity(value: datetime | time) -> tuple[Any, ...]:
    zone_key = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
    offset = value.utcoffset()
    # With only an offset, `fold` selects nothing.
    fold = value.fold if zone_key or offset is None else 0
    # A time has no date, so a zone with transitions gives it no offset.
    return value.replace(tzinfo=None), offset, zone_key, fold, value.tzinfo is None


def _describe_change(sent: Any, received: Any) -> str:
    if hasattr(sent, "get_secret_value"):
        return f"pydantic masks a {type(sent).__name__} unless a field_serializer reveals it"
    return f"{_format_value(sent)} becomes {_format_value(received)}"
