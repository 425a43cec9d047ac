"""Support for pydantic, which is imported only after the application has imported it."""

import contextlib
import sys
from collections import deque
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeAliasType, get_args, get_origin, get_type_hints
from uuid import UUID

import msgspec

from .records import MAPPING_TYPES, get_field_names, is_model_class

_NATIVE_TYPES = (
    *(type(None), int, float, str, bytes, bytearray),
    *(date, time, timedelta, Decimal, UUID, Enum),
)


class DumpOptions(NamedTuple):
    mode: Literal["python", "json"]
    by_alias: bool


# In order of preference. "python" keeps bytes and time zones; "json" runs JSON-only serializers.
# A field with only a serialization alias has to be written by name.
DUMP_OPTIONS = (
    DumpOptions("python", by_alias=True),
    DumpOptions("python", by_alias=False),
    DumpOptions("json", by_alias=True),
    DumpOptions("json", by_alias=False),
)


class _DelegatedType(type):
    """A class that stands for an annotation, so that msgspec passes its values to `dec_hook`."""

    annotation: Any

    def __instancecheck__(cls, instance: object) -> bool:
        return True


def is_pydantic_type(cls: Any) -> bool:
    if isinstance(cls, _DelegatedType):
        return True
    return "pydantic" in sys.modules and hasattr(cls, "__get_pydantic_core_schema__")


def adapt_annotation(annotation: Any) -> Any:
    """Delegates to pydantic an annotation that msgspec rejects, such as a union of models."""
    try:
        msgspec.msgpack.Decoder(annotation)
    except TypeError as error:
        if not _contains_model(annotation, []):
            raise
        delegated_type = _DelegatedType("Delegated", (), {"annotation": annotation})
        try:
            _get_adapter(delegated_type)
        except Exception as adapter_error:
            raise error from adapter_error
        return delegated_type
    return annotation


def get_annotation(declared_type: Any) -> Any:
    return declared_type.annotation if isinstance(declared_type, _DelegatedType) else declared_type


def get_type_arguments(annotation: Any) -> tuple[Any, ...]:
    """Like `get_args`, but it also expands a type alias."""
    origin = get_origin(annotation) or annotation
    alias_value = (origin.__value__,) if isinstance(origin, TypeAliasType) else ()
    return (*alias_value, *get_args(annotation))


def _contains_model(annotation: Any, visited: list[Any]) -> bool:
    if is_model_class(annotation):
        return True
    if annotation in visited:
        return False
    visited.append(annotation)
    children = list(get_type_arguments(annotation))
    if isinstance(cls := get_origin(annotation) or annotation, type):
        with contextlib.suppress(NameError):
            children += get_type_hints(cls).values()
    return any(_contains_model(child, visited) for child in children)


@lru_cache(maxsize=1024)
def _get_adapter(declared_type: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(get_annotation(declared_type))


def dump_value(value: Any, options: DumpOptions) -> Any:
    """Returns values that msgspec encodes. `round_trip` leaves out computed fields."""
    cls: type = type(value)
    dumped = _get_adapter(cls).dump_python(
        value, mode=options.mode, by_alias=options.by_alias, round_trip=True, warnings=False
    )
    return _convert_dumped_value(dumped)


def _convert_dumped_value(value: Any) -> Any:
    if isinstance(value, _NATIVE_TYPES):
        return value
    if isinstance(value, MAPPING_TYPES):
        return {
            key if isinstance(key, tuple) else _convert_dumped_value(key): (
                _convert_dumped_value(item)
            )
            for key, item in value.items()
        }
    if isinstance(value, list | tuple | set | frozenset | deque):
        return [_convert_dumped_value(item) for item in value]
    cls: type = type(value)
    if get_field_names(cls) is not None and not is_model_class(cls):
        return value
    if hasattr(value, "__next__"):
        raise TypeError("an iterator would be consumed by encoding it")
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value)  # a URL, a path, an IP address and the like


def validate_value(declared_type: Any, value: Any, is_json: bool) -> Any:
    """Runs the type's validators on decoded built-in values. A field may be named or aliased."""
    from pydantic import ValidationError
    from pydantic_core import PydanticSerializationError, to_json

    adapter = _get_adapter(declared_type)
    if is_json:
        return adapter.validate_json(to_json(value), by_alias=True, by_name=True)
    try:
        return adapter.validate_python(value, by_alias=True, by_name=True)
    except ValidationError:
        # A strict model accepts an array for a tuple, or a string for a Decimal, only from JSON.
        with contextlib.suppress(ValidationError, PydanticSerializationError):
            return adapter.validate_json(to_json(value), by_alias=True, by_name=True)
        raise
