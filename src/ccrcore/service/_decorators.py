"""The decorators that declare a service and its operations."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, get_args, overload

from ._contract import Concurrency, Contract, Instancing, Operation, validate_callables
from ._host import Behavior

type Faults = type[Exception] | Iterable[type[Exception]]


@overload
def operation[F: Callable[..., Any]](function: F, /) -> F: ...
@overload
def operation[F: Callable[..., Any]](
    *, one_way: bool = False, faults: Faults = (), behaviors: Iterable[Behavior] = ()
) -> Callable[[F], F]: ...
def operation(
    function: Any = None,
    /,
    *,
    one_way: bool = False,
    faults: Faults = (),
    behaviors: Iterable[Behavior] = (),
) -> Any:
    """Exposes a method to clients. `faults` are the exceptions that do not fault its session."""
    fault_types = tuple(faults) if isinstance(faults, Iterable) else (faults,)
    for fault in fault_types:
        if not (isinstance(fault, type) and issubclass(fault, Exception)):
            raise TypeError(f"faults must be exception classes, not {fault!r}")
    behavior_tuple = validate_callables(behaviors, "behaviors")

    def decorate(method: Any) -> Any:
        if not inspect.isfunction(method):
            raise TypeError(f"@operation must be used on an ordinary method, not on {method!r}")
        if inspect.isgeneratorfunction(method) or inspect.isasyncgenfunction(method):
            raise TypeError(f"{method.__name__} is a generator; an operation is plain or async")
        vars(method)["_operation"] = Operation(
            method.__name__, method, one_way, fault_types, behavior_tuple
        )
        return method

    return decorate if function is None else decorate(function)


@overload
def service[C: type](cls: C, /) -> C: ...
@overload
def service[C: type](
    *,
    instancing: Instancing = "per_session",
    concurrency: Concurrency = "single",
    behaviors: Iterable[Behavior] = (),
) -> Callable[[C], C]: ...
def service(
    cls: Any = None,
    /,
    *,
    instancing: Instancing = "per_session",
    concurrency: Concurrency = "single",
    behaviors: Iterable[Behavior] = (),
) -> Any:
    """Marks a class as a service: how long its instances live, and how calls share one."""
    for name, value, allowed_values in (
        ("instancing", instancing, get_args(Instancing.__value__)),
        ("concurrency", concurrency, get_args(Concurrency.__value__)),
    ):
        if value not in allowed_values:
            raise ValueError(f"{name} must be one of {allowed_values}, not {value!r}")
    behavior_tuple = validate_callables(behaviors, "behaviors")

    def decorate(target: Any) -> Any:
        if not isinstance(target, type):
            raise TypeError(f"@service must be used on a class, not on {target!r}")
        contract = Contract(target, instancing, concurrency, behavior_tuple, {})
        target._service_contract = contract  # type: ignore[attr-defined]
        return target

    return decorate if cls is None else decorate(cls)
