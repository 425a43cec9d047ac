"""The two forms in which a feature is driven. Both run in rounds of `width` operations."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Stream(NamedTuple):
    """A producer calls `feed(number)` for one round, then waits for the consumer to acknowledge.

    `take()` returns the consumer's awaitable or, on a peer's thread, the value itself.
    """

    feed: Callable[[int], object]
    take: Callable[..., Any]
    # For ccrcore: whether `take(handler, persist=True)` is supported, and the blocking call that a
    # thread uses instead of `take().wait()`.
    supports_persist: bool = True
    block: Callable[[], Any] | None = None


class Calls(NamedTuple):
    """A caller makes one round of `start(number)` calls, then waits for each in order."""

    start: Callable[[int], Any]
    # The blocking call that a thread uses if the operation cannot start before the wait.
    block: Callable[[int], Any] | None = None
    # Returns the delivered numbers, if the waits do not return them.
    get_delivered: Callable[[], list[int]] | None = None


Scenario = Stream | Calls


def identity(number: int) -> int:
    return number


def raise_value_error(number: int) -> None:
    raise ValueError(number)


def is_accepted(number: int) -> bool:
    return number >= 0


def create_broadcast(*posts: Callable[[int], object]) -> Callable[[int], None]:
    def feed(number: int) -> None:
        for post in posts:
            post(number)

    return feed


REJECTED_ITEMS = (-1, -2, -3)
BATCH_SIZE = 4
CAPACITY = 3
CHILD_COUNT = 3
SLEEP_SECONDS = 1e-6
LONG_TIMEOUT = 60
