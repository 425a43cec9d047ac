"""A service's one-way calls as message bodies, typed by the operations' annotations.

A body is a map of "$operation", "$headers" and the arguments by name.
"""

import inspect
import operator
from collections.abc import Callable
from functools import lru_cache, reduce
from typing import Any, NamedTuple, get_type_hints

import msgspec

from ..service import Operation, ServiceHost
from ._backend import MessageId
from ._codec import Codec, adapt_annotation


class _CallSchema(NamedTuple):
    signature: inspect.Signature  # without self
    struct: type[msgspec.Struct]


class Calls:
    def __init__(self, service: type, max_size: int) -> None:
        operations = ServiceHost(service).description.operations
        self.name = service.__name__
        self.schemas = {
            name: _create_schema(each) for name, each in operations.items() if each.one_way
        }
        if not self.schemas:
            raise TypeError(f"{self.name} has no one-way operation, and a queue carries no reply")
        structs = [schema.struct for schema in self.schemas.values()]
        self.codec = Codec(reduce(operator.or_, structs), max_size)

    def pack(self, name: str, args: Any, kwargs: Any, headers: dict[str, Any]) -> Any:
        signature, struct = self.schemas[name]
        return struct(**signature.bind(*args, **kwargs).arguments, _ccr_headers=headers)

    def unpack(self, call: Any) -> tuple[str, inspect.BoundArguments, dict[str, Any]]:
        name = type(call).__name__
        arguments = msgspec.structs.asdict(call)
        headers = arguments.pop("_ccr_headers")
        present: Any = {
            key: value for key, value in arguments.items() if value is not msgspec.UNSET
        }
        return name, inspect.BoundArguments(self.schemas[name].signature, present), headers


get_calls = lru_cache(maxsize=128)(Calls)


class QueueClient:
    """Has a method for each one-way operation, and no other public name."""

    def __init__(
        self, calls: Calls, headers: dict[str, Any], send: Callable[[Any, str], MessageId]
    ) -> None:
        self._calls = calls
        self._headers = headers
        self._send = send

    def __getattr__(self, name: str) -> Callable[..., MessageId]:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._calls.schemas:
            raise AttributeError(f"{self._calls.name} has no one-way operation {name!r}")
        return lambda *args, **kwargs: self._send(
            self._calls.pack(name, args, kwargs, self._headers), name
        )


def _create_schema(operation: Operation) -> _CallSchema:
    hints = get_type_hints(operation.function, include_extras=True)
    parameters = list(inspect.signature(operation.function).parameters.values())[1:]
    fields: list[Any] = [("_ccr_headers", dict[str, Any], {})]
    for parameter in parameters:
        field_type: Any = adapt_annotation(hints.get(parameter.name, Any))
        is_required = parameter.default is parameter.empty
        if parameter.kind is parameter.VAR_POSITIONAL:
            field_type, is_required = tuple[field_type, ...], False
        elif parameter.kind is parameter.VAR_KEYWORD:
            field_type, is_required = dict[str, field_type], False
        # An argument that is left out stays out, and gets the receiver's default.
        default = () if is_required else (msgspec.UNSET,)
        fields.append((parameter.name, field_type, *default))
    struct = msgspec.defstruct(
        operation.name,
        fields,
        kw_only=True,
        tag=operation.name,
        tag_field="$operation",
        rename={"_ccr_headers": "$headers"},
        forbid_unknown_fields=True,
    )
    return _CallSchema(inspect.Signature(parameters), struct)
