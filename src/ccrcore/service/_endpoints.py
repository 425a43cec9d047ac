"""The in-process endpoint, and the headers of a call."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Protocol

NO_HEADERS: Mapping[str, Any] = MappingProxyType({})


def freeze_headers(headers: Mapping[str, Any] | None) -> Mapping[str, Any]:
    if headers is None:
        return NO_HEADERS
    if not isinstance(headers, Mapping):
        raise TypeError(f"headers must be a mapping, not {type(headers).__name__}")
    return MappingProxyType(dict(headers))


class AnyEndpoint(Protocol):
    """An `Endpoint`, for the modules below `_host`, which defines `Channel`."""

    @property
    def address(self) -> str: ...
    def start(self, channel: Any) -> None: ...
    def stop(self) -> None: ...
    def close(self) -> None: ...


class InProcessEndpoint:
    """Every host's first endpoint. Clients submit their own calls, so its methods do nothing."""

    def __init__(self, name: str) -> None:
        self.address = f"inproc://{name}"

    def start(self, channel: object) -> None:
        pass

    def stop(self) -> None:
        pass

    def close(self) -> None:
        pass
