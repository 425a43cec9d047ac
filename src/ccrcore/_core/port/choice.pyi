import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, overload

from ..common.aliases import Body, Seconds
from ..wait.arbiter import Arbiter
from ..wait.awaiter import Waitable
from .port import DropInQueue, Source

def choice(
    *branches: Waitable[Any] | DropInQueue[Any] | Future[Any] | asyncio.Future[Any],
    fair: bool = False,
) -> Arbiter[tuple[int, Any]]: ...
@overload
def after(seconds: Seconds, handler: None = None) -> Arbiter[None]: ...
@overload
def after[R](seconds: Seconds, handler: Callable[[], Body[R]]) -> Arbiter[R]: ...
@overload
def after[R](seconds: Seconds, handler: Callable[[], R]) -> Arbiter[R]: ...
@overload
def when_closed(port: Source[Any], handler: None = None) -> Arbiter[None]: ...
@overload
def when_closed[R](port: Source[Any], handler: Callable[[], Body[R]]) -> Arbiter[R]: ...
@overload
def when_closed[R](port: Source[Any], handler: Callable[[], R]) -> Arbiter[R]: ...
def sleep(seconds: Seconds) -> Arbiter[None]: ...
