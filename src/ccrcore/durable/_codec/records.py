"""Introspection of the classes that are encoded field by field."""

import dataclasses
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec

if sys.version_info >= (3, 15):
    MAPPING_TYPES = (dict, frozendict)  # noqa: F821
else:
    MAPPING_TYPES = (dict,)


def _list_field_names(cls: Any) -> tuple[str, ...] | None:
    """The fields of a Struct, a dataclass, an attrs class or a pydantic model, or else None."""
    if issubclass(cls, msgspec.Struct):
        return tuple(cls.__struct_fields__)
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    if hasattr(cls, "__attrs_attrs__"):
        return tuple(field.name for field in cls.__attrs_attrs__)
    if is_model_class(cls):
        return tuple(cls.model_fields)
    return None


get_field_names: Callable[[Any], tuple[str, ...] | None] = lru_cache(1024)(_list_field_names)


def is_model_class(cls: Any) -> bool:
    """Whether `cls` derives from pydantic's BaseModel. It does not import pydantic."""
    return isinstance(cls, type) and hasattr(cls, "__pydantic_root_model__")
