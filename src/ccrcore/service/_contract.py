"""The declared settings of a service class and of its operations."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

type Instancing = Literal["per_call", "per_session", "single"]
type Concurrency = Literal["single", "multiple", "reentrant"]
type Proceed = Callable[[], Awaitable[Any]]
# A `Behavior`, for the modules below `_host`, which defines its context parameter's type.
type AnyBehavior = Callable[[Any, Proceed], Awaitable[Any]]


@dataclass(frozen=True, slots=True)
class Operation:
    """One method of a service, as declared."""

    name: str
    function: Callable[..., Any]
    one_way: bool
    faults: tuple[type[Exception], ...]
    behaviors: tuple[AnyBehavior, ...]


@dataclass(frozen=True, slots=True)
class Contract:
    """A service class, as declared."""

    cls: type
    instancing: Instancing
    concurrency: Concurrency
    behaviors: tuple[AnyBehavior, ...]
    operations: Mapping[str, Operation]


def validate_callables[F: Callable[..., Any]](values: Iterable[F], name: str) -> tuple[F, ...]:
    if not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a list, not {type(values).__name__}")
    callables = tuple(values)
    for value in callables:
        if not callable(value):
            raise TypeError(f"each item of {name} must be callable, not {value!r}")
    return callables


def get_contract(cls: type) -> Contract:
    """A subclass inherits its base's settings, and an override stays an operation."""
    contract: Contract | None = getattr(cls, "_service_contract", None)
    if not isinstance(cls, type) or contract is None:
        raise TypeError(f"expected a class marked with @service, not {cls!r}")
    operations = {
        name: replace(member._operation, name=name, function=getattr(cls, name))
        for base in reversed(cls.__mro__)
        for name, member in vars(base).items()
        if isinstance(getattr(member, "_operation", None), Operation)
    }
    if not operations:
        raise TypeError(f"{cls.__name__} has no method marked with @operation")
    for name in operations:
        if name == "close" or name.startswith("_"):
            raise TypeError(
                f"{cls.__name__}.{name} cannot be an operation: "
                "`close` disposes of an instance, and names that start with _ are private"
            )
    return replace(contract, cls=cls, operations=operations)
