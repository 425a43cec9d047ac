from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, overload

from ..common.aliases import Body, Seconds
from ..task.task import Task
from ..wait.arbiter import Arbiter
from .port import Port, Source

type _Joined[T] = Source[T] | Future[T] | Task[T]

class Receiver[T](Arbiter[T]):
    @property
    def ports(self) -> tuple[Port[Any], ...]: ...

@overload
def receive[T](
    port: Source[T],
    handler: None = None,
    *,
    when: Callable[[T], object] | None = None,
    persist: bool | None = None,
    concurrency: int | None = None,
) -> Receiver[T]: ...
@overload
def receive[T, R](
    port: Source[T],
    handler: Callable[[T], Body[R]],
    *,
    when: Callable[[T], object] | None = None,
    persist: bool | None = None,
    concurrency: int | None = None,
) -> Receiver[R]: ...
@overload
def receive[T, R](
    port: Source[T],
    handler: Callable[[T], R],
    *,
    when: Callable[[T], object] | None = None,
    persist: bool | None = None,
    concurrency: int | None = None,
) -> Receiver[R]: ...
@overload
def batch[T](
    port: Source[T],
    count: int,
    handler: None = None,
    *,
    within: Seconds | None = None,
    persist: bool | None = None,
    concurrency: int | None = None,
) -> Receiver[list[T]]: ...
@overload
def batch[T, R](
    port: Source[T],
    count: int,
    handler: Callable[[list[T]], Body[R]],
    *,
    within: Seconds | None = None,
    persist: bool | None = None,
    concurrency: int | None = None,
) -> Receiver[R]: ...
@overload
def batch[T, R](
    port: Source[T],
    count: int,
    handler: Callable[[list[T]], R],
    *,
    within: Seconds | None = None,
    persist: bool | None = None,
    concurrency: int | None = None,
) -> Receiver[R]: ...
@overload
def join[T, U](
    ports: tuple[_Joined[T], _Joined[U]],
    handler: None = None,
    *,
    persist: bool | None = None,
    concurrency: int | None = None,
) -> Receiver[tuple[T, U]]: ...
@overload
def join(
    ports: Iterable[_Joined[Any]],
    handler: None = None,
    *,
    persist: bool | None = None,
    concurrency: int | None = None,
) -> Receiver[tuple[Any, ...]]: ...
@overload
def join[R](
    ports: Iterable[_Joined[Any]],
    handler: Callable[..., Body[R]],
    *,
    persist: bool | None = None,
    concurrency: int | None = None,
) -> Receiver[R]: ...
@overload
def join[R](
    ports: Iterable[_Joined[Any]],
    handler: Callable[..., R],
    *,
    persist: bool | None = None,
    concurrency: int | None = None,
) -> Receiver[R]: ...
