from collections.abc import Callable
from typing import Any, BinaryIO

from ..base.tracing import Event
from ..common.aliases import StrPath
from .port import Port

class CauseScope:
    def __init__(self, errors: Port[Any]) -> None: ...
    def __enter__(self) -> Port[Any]: ...
    def __exit__(self, *exception: object) -> None: ...

class TraceScope:
    def __init__(
        self,
        path: StrPath,
        max_events: int,
        write: Callable[[BinaryIO, list[Event], int, int], None],
    ) -> None: ...
    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...
