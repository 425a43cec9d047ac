"""Type aliases of public signatures. They exist at run time, for `inspect.signature`."""

from _collections_abc import Coroutine, Generator
from os import PathLike

TYPE_CHECKING = False
if TYPE_CHECKING:
    from datetime import timedelta
    from typing import Any, Literal

type Seconds = float | timedelta
type StrPath = str | PathLike[str]
type Overflow = Literal["wait", "drop_oldest", "drop_newest"]
# What a coroutine function or a generator function returns.
type Body[T] = Coroutine[Any, Any, T] | Generator[Any, Any, T]
