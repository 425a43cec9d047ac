"""Ports, and sets of them that route by type."""

from __future__ import annotations  # so that `import ccrcore` does not load `typing`

from _collections_abc import Callable, Iterator

from ._core.base import arguments as _arguments
from ._core.common.aliases import Overflow, Seconds
from ._core.port.choice import choice
from ._core.port.port import Port
from ._core.port.receivers import receive
from ._core.task.task import Task
from ._core.wait.arbiter import Arbiter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = ["Port", "PortSet"]


class PortSet:
    """One port for each of `types`. An item goes to the nearest class in its MRO."""

    def __init__(
        self, *types: type, capacity: int | None = None, overflow: Overflow = "wait"
    ) -> None:
        for item_type in types:
            if not isinstance(item_type, type):
                raise TypeError(f"the types of a PortSet must be classes, not {item_type!r}")
        if not types or len(set(types)) < len(types):
            raise ValueError(f"a PortSet needs one or more classes, each only once, not {types!r}")
        self._ports: dict[type, Port[Any]] = {
            item_type: Port(capacity, overflow=overflow, name=item_type.__name__)
            for item_type in types
        }

    def __getitem__[T](self, item_type: type[T]) -> Port[T]:
        try:
            return self._ports[item_type]
        except KeyError:
            raise KeyError(f"{self!r} has no port for {item_type!r}") from None

    def __iter__(self) -> Iterator[Port[Any]]:
        return iter(self._ports.values())

    def __repr__(self) -> str:
        return f"PortSet({', '.join(item_type.__name__ for item_type in self._ports)})"

    def port_for[T](self, item: T) -> Port[T]:
        """Returns the port for the type of `item`."""
        for item_type in type(item).__mro__:
            if item_type in self._ports:
                return self._ports[item_type]
        raise TypeError(f"{self!r} has no port for an item of type {type(item).__name__}")

    def post(self, item: object, timeout: Seconds | None = None) -> None:
        self.port_for(item).post(item, timeout)

    def try_post(self, item: object) -> bool:
        return self.port_for(item).try_post(item)

    def send(self, item: object) -> Arbiter[None]:
        return self.port_for(item).send(item)

    def ask(self, item: object, timeout: Seconds | None = None) -> Task[Any]:
        return self.port_for(item).ask(item, timeout)

    def close(self) -> None:
        list(map(Port.close, self))  # a native loop, so a signal cannot leave some ports open

    def choice(
        self, *handlers: Callable[[Any], object] | None, fair: bool = False
    ) -> Arbiter[tuple[int, Any]]:
        """Returns a choice over all ports. `handlers` is empty, or matches the ports in order."""
        if not handlers:
            return choice(*self, fair=fair)
        if len(handlers) != len(self._ports):
            raise TypeError(f"{self!r} needs {len(self._ports)} handlers, not {len(handlers)}")
        for handler in handlers:  # before creating any branch, which would warn if left unused
            if handler is not None:
                _arguments.validate_callable(handler, "handler")
        return choice(*map(receive, self, handlers, strict=True), fair=fair)
