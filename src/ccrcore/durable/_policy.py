"""How often a failing message is tried, and where it goes after that."""

import random
from dataclasses import dataclass
from typing import Literal, get_args

from .._core.common.aliases import Seconds
from .._support import arguments as _arguments

type OnPoison = Literal["move", "drop", "reject", "fault"]

_MAX_DOUBLINGS = 64  # keeps the product within a float
_random = random.SystemRandom()  # does not affect the application's seeded sequence


@dataclass(frozen=True)
class RetryPolicy:
    """A cycle is one attempt and `retries` more. `cycles` more follow, each after `cycle_delay`.

    A cycle's first retry waits `backoff`, and each later one twice as long, up to `max_backoff`.
    Jitter shortens each wait by up to half. After the last attempt the message goes to poison
    ("move"), is deleted ("drop"), goes to the dead letters ("reject"), or stays and makes
    receiving raise `PoisonMessage` ("fault").
    """

    retries: int = 5
    cycles: int = 2
    cycle_delay: Seconds = 1800
    on_poison: OnPoison = "move"
    backoff: Seconds = 0.5
    max_backoff: Seconds = 300

    def __post_init__(self) -> None:
        _arguments.validate_count(self.retries, "retries", 0)
        _arguments.validate_count(self.cycles, "cycles", 0)
        for name in ("cycle_delay", "backoff", "max_backoff"):
            _arguments.validate_seconds(getattr(self, name), name)
        if self.on_poison not in (allowed := get_args(OnPoison.__value__)):
            raise ValueError(f"on_poison must be in {allowed}, not {self.on_poison!r}")

    @property
    def attempts(self) -> int:
        """The total number of attempts for one message."""
        return (self.retries + 1) * (self.cycles + 1)

    def ends_cycle(self, attempt: int) -> bool:
        """Whether `attempt`, counted from 1, is the last of a cycle."""
        return attempt >= self.attempts or attempt % (self.retries + 1) == 0

    def compute_delay(self, attempt: int, *, is_crash: bool = False) -> float | None:
        """Seconds from the failure of `attempt` to the next one, or None if it was the last.

        A crash has no backoff, because the wait for the lease to expire has been one.
        """
        if attempt >= self.attempts:
            return None
        if self.ends_cycle(attempt):
            return _arguments.validate_seconds(self.cycle_delay, "cycle_delay")
        if is_crash:
            return 0.0
        backoff = _arguments.validate_seconds(self.backoff, "backoff")
        max_backoff = max(backoff, _arguments.validate_seconds(self.max_backoff, "max_backoff"))
        doublings = min((attempt - 1) % (self.retries + 1), _MAX_DOUBLINGS)
        return min(backoff * 2.0**doublings, max_backoff) * _random.uniform(0.5, 1)
