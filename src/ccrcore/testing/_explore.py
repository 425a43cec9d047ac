"""Runs one program under many schedules."""

from collections.abc import Callable

from .._core.base import arguments as _arguments
from .._core.base.clock import get_current_clock
from .._core.base.tracing import get_callable_name
from .._core.common.signals import is_from_signal_handler
from ..errors import Cancelled
from ._simulation import DEFAULT_MAX_STEPS, Simulation


class SeedFailed(AssertionError):
    """A run of `explore` failed. Its `__cause__` is the failure."""

    def __init__(self, message: str, seed: int) -> None:
        super().__init__(message, seed)
        self.seed = seed

    def __str__(self) -> str:
        return str(self.args[0])


def explore(
    fn: Callable[[], object],
    runs: int = 100,
    *,
    first_seed: int = 0,
    max_steps: int | None = DEFAULT_MAX_STEPS,
) -> None:
    """Runs `fn` in a new Simulation for each seed, in order, until one fails."""
    _arguments.validate_callable(fn, "fn")
    runs = _arguments.validate_count(runs, "runs")
    if not isinstance(first_seed, int):
        raise TypeError(f"first_seed must be an int, not {type(first_seed).__name__}")
    if get_current_clock() is not None:
        raise RuntimeError("explore() creates simulations, so it cannot be called inside one")
    for seed in range(first_seed, first_seed + runs):
        simulation = Simulation(seed, max_steps=max_steps)
        try:
            simulation.run(fn)
        except BaseException as error:
            is_failure = isinstance(error, Exception | Cancelled | BaseExceptionGroup)
            if not is_failure or is_from_signal_handler(error):  # Ctrl-C, or pytest.fail's
                error.add_note(_format_replay_hint(fn, seed, max_steps))
                raise
            if not simulation.closed:  # the simulation failed to open
                raise
            raise _create_seed_failure(
                seed, error, _format_replay_hint(fn, seed, max_steps)
            ) from error


def _format_replay_hint(fn: object, seed: int, max_steps: int | None) -> str:
    limit = "" if max_steps == DEFAULT_MAX_STEPS else f", max_steps={max_steps}"
    name = get_callable_name(fn).rpartition("<locals>.")[2]
    return f"replay it with Simulation(seed={seed}{limit}).run({name})"


def _create_seed_failure(seed: int, error: BaseException, replay_hint: str) -> SeedFailed:
    summary = f"{type(error).__name__}: {error}".removesuffix(": ")
    return SeedFailed(f"seed {seed} failed with {summary}\n{replay_hint}", seed)
