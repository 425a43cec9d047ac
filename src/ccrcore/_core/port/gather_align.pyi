from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, overload

from ..common.aliases import Body
from .port import Source
from .receivers import Receiver

@overload
def gather(
    ports: Iterable[Source[Any]],
    total: int,
    handler: None = None,
    *,
    persist: bool | None = None,
    concurrency: int | None = None,
) -> Receiver[tuple[list[Any], ...]]: ...
@overload
def gather[R](
    ports: Iterable[Source[Any]],
    total: int,
    handler: Callable[..., Body[R]],
    *,
    persist: bool | None = None,
    concurrency: int | None = None,
) -> Receiver[R]: ...
@overload
def gather[R](
    ports: Iterable[Source[Any]],
    total: int,
    handler: Callable[..., R],
    *,
    persist: bool | None = None,
    concurrency: int | None = None,
) -> Receiver[R]: ...
@overload
def align(
    ports: Iterable[Source[Any]],
    handler: None = None,
    *,
    key: Callable[[Any], Any],
    tolerance: float | timedelta = 0,
    on_drop: Callable[[Any], object] | None = None,
    persist: bool | None = None,
    concurrency: int | None = None,
) -> Receiver[tuple[Any, ...]]: ...
@overload
def align[R](
    ports: Iterable[Source[Any]],
    handler: Callable[..., Body[R]],
    *,
    key: Callable[[Any], Any],
    tolerance: float | timedelta = 0,
    on_drop: Callable[[Any], object] | None = None,
    persist: bool | None = None,
    concurrency: int | None = None,
) -> Receiver[R]: ...
@overload
def align[R](
    ports: Iterable[Source[Any]],
    handler: Callable[..., R],
    *,
    key: Callable[[Any], Any],
    tolerance: float | timedelta = 0,
    on_drop: Callable[[Any], object] | None = None,
    persist: bool | None = None,
    concurrency: int | None = None,
) -> Receiver[R]: ...
