"""A workload: one job, its implementation for each library, and the expected result."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from bench.harness.meter import Meter

Body = Callable[[int, Meter], Any]


class Speedup(NamedTuple):
    """The target ratio of the fastest peer's measurement to ccrcore's."""

    with_gil: float
    free_threaded: float


class Implementation(NamedTuple):
    runtime: str
    body: Body
    library: str
    like_for_like: bool


class Workload:
    """Every public module in a subpackage of `bench.workloads` defines one, named `workload`.

    `expected_result` maps a size to the value that each implementation must return.
    `speedup` adds a row to the main group. `limit` adds an upper limit to the scaling group.
    `two_worker_speedup` adds a main row without a GIL: the target ratio over one worker.
    `requires_free_threading=False` adds that row on every build.
    `size=None` runs each implementation for the same duration instead of the same count. Use it
    only if no backlog accumulates, so that the cost per operation is independent of the size.
    `has_tenfold_row` adds a scaling row at ten times the size.
    `uses_workers=False` omits the rows that compare worker counts.
    `has_contention_rows=False` omits the rows on one core and with a busy thread.
    `busy_size` replaces `size` in the row with a busy thread, where `size` would take too long.
    `group="savina"`, `"broker"`, `"processes"` or `"programs"` moves the workload from the main
    group to that one.
    """

    def __init__(
        self,
        title: str,
        *,
        size: int | None,
        expected_result: Callable[[int], object],
        speedup: Speedup | None = None,
        limit: float | None = None,
        two_worker_speedup: float | None = None,
        requires_free_threading: bool = True,
        unit: str = "ns",
        has_tenfold_row: bool = False,
        uses_workers: bool = True,
        has_contention_rows: bool = True,
        busy_size: int | None = None,
        group: str = "main",
    ) -> None:
        self.title = title
        self.size = size
        self.expected_result = expected_result
        self.speedup = speedup
        self.limit = limit
        self.two_worker_speedup = two_worker_speedup
        self.requires_free_threading = requires_free_threading
        self.unit = unit
        self.has_tenfold_row = has_tenfold_row
        self.uses_workers = uses_workers
        self.has_contention_rows = has_contention_rows
        self.busy_size = busy_size
        self.group = group
        self.implementations: dict[str, Implementation] = {}

    def add_implementation[F: Body](
        self,
        *runtimes: str,
        idiom: str = "",
        library: str = "",
        when: bool = True,
        like_for_like: bool = False,
    ) -> Callable[[F], F]:
        """Register a body on each of `runtimes`, named `runtime` or `runtime:idiom`.

        `library` is a package required in addition to the runtime, and is the default `idiom`.
        `like_for_like` marks the closest match to ccrcore's guarantees, where an implementation
        with weaker ones may be faster. The fastest marked implementation gets a separate ratio.
        """
        idiom = idiom or library

        def register(body: F) -> F:
            for runtime in runtimes if when else ():
                name = f"{runtime}:{idiom}" if idiom else runtime
                self.implementations[name] = Implementation(runtime, body, library, like_for_like)
            return body

        return register


@cache
def _find_modules() -> dict[str, str]:
    """Return the module name of each workload, by workload name."""
    paths = (Path(__file__).parent.parent / "workloads").glob("*/[!_]*.py")
    return {path.stem: f"bench.workloads.{path.parent.name}.{path.stem}" for path in paths}


def list_workloads() -> list[str]:
    return sorted(_find_modules())


def load_workload(name: str) -> Workload:
    workload: Workload = import_module(_find_modules()[name]).workload
    return workload


def sum_range(size: int) -> int:
    """Return `sum(range(size))`, the expected result of many workloads."""
    return size * (size - 1) // 2
