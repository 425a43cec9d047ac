"""Detects a renamed or moved field, which a decoder would replace with its default.

A body is rejected if the type discards a stored field and also fills a field from a default,
anywhere in the body. Either alone is a compatible change.
"""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, get_origin, get_type_hints

import msgspec
from msgspec import inspect as schema

from . import models
from .records import MAPPING_TYPES, get_field_names, is_model_class

HEADERS_KEY = "$headers"  # of a service call: optional metadata, not a field
MAX_REPORTED_FIELDS = 10

_RECORD_NODES = (
    schema.StructType,
    schema.DataclassType,
    schema.TypedDictType,
    schema.NamedTupleType,
)
_MAPPING_NODES = (schema.DictType, schema.FrozenDictType)


class SchemaCheck:
    def __init__(self, body_type: Any) -> None:
        self._root = schema.type_info(body_type)
        nodes = list(_iterate_nodes(self._root))
        self.has_models = any(
            isinstance(node, schema.CustomType) and models.is_pydantic_type(node.cls)
            for node in nodes
        )
        self.has_defaults = self.has_models or any(
            not field.required and field.encode_name != HEADERS_KEY
            for node in nodes
            if isinstance(node, _RECORD_NODES)
            for field in node.fields
        )

    def check_fields(self, stored: Any, is_json: bool) -> None:
        """`stored` is the body as built-in values."""
        if mismatch := self._find_mismatch(stored, is_json):
            raise msgspec.ValidationError(mismatch)

    def annotate_error(self, error: Exception, decode_untyped: Callable[[], Any]) -> None:
        """A type that forbids unknown fields names only the first, and not the defaulted ones."""
        if "unknown field" in str(error):
            with contextlib.suppress(Exception):
                if mismatch := self._find_mismatch(decode_untyped(), is_json=False):
                    error.args = (f"{error}: {mismatch}",)

    def _find_mismatch(self, stored: Any, is_json: bool) -> str | None:
        fields = _FieldCollector(is_json)
        pending = [(self._root, stored, "$")]
        while pending:  # no recursion, so that any depth that decodes can be checked
            pending += fields.visit_node(*pending.pop())
        if not (fields.discarded and fields.defaulted):
            return None
        return (
            f"the type would discard {_format_paths(fields.discarded)} "
            f"and use the default for {_format_paths(fields.defaulted)}"
        )


class _FieldCollector:
    """Collects the paths of the discarded and the defaulted fields of one body."""

    def __init__(self, is_json: bool) -> None:
        self.is_json = is_json
        self.discarded: set[str] = set()
        self.defaulted: set[str] = set()

    def visit_node(self, node: Any, stored: Any, path: str) -> Iterator[tuple[Any, Any, str]]:
        """Yields the arguments with which to visit the children of a msgspec type."""
        if isinstance(node, schema.Metadata):
            yield node.type, stored, path
        elif isinstance(node, schema.CustomType):
            if models.is_pydantic_type(node.cls):
                # Validators can modify their input, so they get a copy.
                value = models.validate_value(node.cls, _copy_containers(stored), self.is_json)
                self._visit_validated(value, stored, models.get_annotation(node.cls), path)
        elif not isinstance(stored, dict | list | tuple):
            return
        elif isinstance(node, schema.UnionType):
            for member in node.types:
                if _is_matching_member(member, stored):
                    yield member, stored, path
        elif isinstance(node, _RECORD_NODES):
            yield from self._visit_record(node, stored, path)
        elif isinstance(node, _MAPPING_NODES) and isinstance(stored, dict):
            for key, item in stored.items():
                yield node.key_type, key, f"{path}[key]"
                yield node.value_type, item, f"{path}[*]"
        elif isinstance(node, schema.CollectionType):
            for item in stored:
                yield node.item_type, item, f"{path}[*]"
        elif isinstance(node, schema.TupleType):
            for index, (item_type, item) in enumerate(zip(node.item_types, stored, strict=False)):
                yield item_type, item, f"{path}[{index}]"

    def _visit_record(self, node: Any, stored: Any, path: str) -> Iterator[tuple[Any, Any, str]]:
        names = [field.encode_name for field in node.fields]
        if (tag_field := getattr(node, "tag_field", None)) is not None:
            names.insert(0, tag_field)
        if not isinstance(stored, dict):
            stored = dict(zip([*names, *range(len(names), len(stored))], stored, strict=False))
        self.discarded.update(_join_paths(path, stored.keys() - names))
        for field in node.fields:
            name = field.encode_name
            if name in stored:
                yield field.type, stored[name], f"{path}.{name}"
            elif name != HEADERS_KEY:
                self.defaulted.add(f"{path}.{name}")

    def _visit_validated(self, value: Any, stored: Any, annotation: Any, path: str) -> None:
        """Follows pydantic's result, since only that shows which member of a union it chose."""
        cls: Any = type(value)
        if is_model_class(cls) and cls.__pydantic_root_model__:
            self._visit_validated(value.root, stored, cls.model_fields["root"].annotation, path)
        elif isinstance(stored, dict):
            if get_field_names(cls) is not None or hasattr(cls, "_fields"):
                self._visit_model(value, stored, path)
            elif isinstance(value, MAPPING_TYPES):
                self._visit_mapping(value, stored, annotation, path)
        elif isinstance(stored, list) and isinstance(value, list | tuple | set | frozenset | deque):
            self.defaulted.update(_join_paths(path, getattr(cls, "_fields", ())[len(stored) :]))
            items = _pair_items(list(value), stored)
            for item, stored_item in items:
                self._visit_validated(item, stored_item, annotation, f"{path}[*]")

    def _visit_model(self, value: Any, stored: dict[Any, Any], path: str) -> None:
        cls: Any = type(value)
        field_infos = getattr(cls, "__pydantic_fields__", {})
        annotations = {name: info.annotation for name, info in field_infos.items()}
        annotations = annotations or _get_type_hints(cls)
        unused_keys, absent_names = set(stored), set()
        for name in get_field_names(cls) or getattr(cls, "_fields", ()):
            for key_path in _get_key_paths(name, field_infos.get(name)):
                try:
                    item = stored
                    for key in key_path:
                        item = item[key]
                except LookupError, TypeError:
                    continue
                unused_keys.discard(key_path[0])
                field_value = getattr(value, name, None)
                self._visit_validated(field_value, item, annotations.get(name), f"{path}.{name}")
                break
            else:
                absent_names.add(name)
        if is_model_class(cls):
            unused_keys -= {*(value.model_extra or ()), *cls.model_computed_fields}
            if _has_input_validator(cls):
                absent_names -= value.model_fields_set
                unused_keys &= _find_extra_keys(cls, stored) if unused_keys else set()
        self.discarded.update(_join_paths(path, unused_keys))
        self.defaulted.update(_join_paths(path, absent_names))

    def _visit_mapping(
        self, value: Any, stored: dict[Any, Any], annotation: Any, path: str
    ) -> None:
        typed_dict = _find_typed_dict(annotation, value, [])
        if typed_dict is None:
            for item, stored_item in _pair_items(list(value.values()), list(stored.values())):
                self._visit_validated(item, stored_item, annotation, f"{path}[*]")
            return
        annotations = _get_type_hints(typed_dict)
        self.discarded.update(_join_paths(path, stored.keys() - value.keys()))
        self.defaulted.update(_join_paths(path, annotations.keys() - value.keys()))
        for key in value.keys() & stored.keys():
            self._visit_validated(value[key], stored[key], annotations.get(key), f"{path}.{key}")


def _iterate_nodes(root: schema.Type) -> Iterator[schema.Type]:
    pending: list[Any] = [root]
    visited_ids = set()
    while pending:
        node = pending.pop()
        if isinstance(node, tuple):
            pending += node
        elif isinstance(node, schema.Type | schema.Field) and id(node) not in visited_ids:
            visited_ids.add(id(node))
            if isinstance(node, schema.Field):
                pending.append(node.type)
            else:
                pending += msgspec.structs.astuple(node)
                yield node


def _is_matching_member(member: Any, stored: Any) -> bool:
    """msgspec allows a union one array type and one map type, apart from tagged structs."""
    while isinstance(member, schema.Metadata):
        member = member.type
    if isinstance(member, schema.UnionType | schema.CustomType):
        return True
    is_map = isinstance(stored, dict)
    if isinstance(member, schema.StructType):
        if member.array_like == is_map:
            return False
        if member.tag is None:
            return True
        tag = stored.get(member.tag_field, member.tag) if is_map else next(iter(stored), None)
        return bool(tag == member.tag)
    return is_map == isinstance(
        member, (*_MAPPING_NODES, schema.DataclassType, schema.TypedDictType)
    )


def _pair_items(values: list[Any], stored: list[Any]) -> Iterable[tuple[Any, Any]]:
    """Pairs by position. Items of a set are unordered, but any item of one class will do."""
    if len({type(value) for value in values}) == 1:
        values = values + values[-1:] * (len(stored) - len(values))
    elif len(values) != len(stored):
        return ()
    return zip(values, stored, strict=False)


def _get_key_paths(name: str, field_info: Any) -> list[list[Any]]:
    """The locations from which pydantic reads a field, in its order of precedence."""
    alias = getattr(field_info, "validation_alias", None)
    choices = [] if alias is None else getattr(alias, "choices", [alias])
    return [getattr(choice, "path", [choice]) for choice in [*choices, name]]


def _has_input_validator(cls: Any) -> bool:
    """Such a validator may migrate old keys, so the stored keys do not show what is discarded."""
    decorators = cls.__pydantic_decorators__
    validators = [*decorators.model_validators.values(), *decorators.root_validators.values()]
    return cls.__pydantic_custom_init__ or any(each.info.mode != "after" for each in validators)


def _find_extra_keys(cls: Any, stored: dict[Any, Any]) -> set[Any]:
    from pydantic import ValidationError

    try:
        cls.model_validate(
            _copy_containers(stored), strict=False, extra="forbid", by_alias=True, by_name=True
        )
    except ValidationError as error:
        return {
            detail["loc"][0]
            for detail in error.errors()
            if detail["type"] == "extra_forbidden" and len(detail["loc"]) == 1
        }
    return set()


def _find_typed_dict(annotation: Any, value: Any, visited: list[Any]) -> Any:
    """Returns the TypedDict in `annotation` of which `value` is an instance, or None."""
    cls: Any = get_origin(annotation) or annotation
    if hasattr(cls, "__required_keys__"):
        is_instance = cls.__required_keys__ <= value.keys() <= cls.__annotations__.keys()
        return cls if is_instance else None
    if annotation not in visited:
        visited.append(annotation)
        for argument in models.get_type_arguments(annotation):
            if typed_dict := _find_typed_dict(argument, value, visited):
                return typed_dict
    return None


def _get_type_hints(cls: type) -> dict[str, Any]:
    try:
        return get_type_hints(cls)
    except NameError:  # a local name, which pydantic resolved from the caller's frame
        return dict(cls.__annotations__)


def _copy_containers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy_containers(item) for key, item in value.items()}
    return [_copy_containers(item) for item in value] if isinstance(value, list) else value


def _join_paths(path: str, keys: Iterable[Any]) -> list[str]:
    return [f"{path}.{key}" if isinstance(key, str) else f"{path}[{key!r}]" for key in keys]


def _format_paths(paths: set[str]) -> str:
    text = ", ".join(f"{path!r:.200}" for path in sorted(paths)[:MAX_REPORTED_FIELDS])
    omitted_count = len(paths) - MAX_REPORTED_FIELDS
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text
