"""The operations of the growth group, by name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from bench.growth.drivers import DRIVERS, Scenario, read_cpu_seconds

BASE_COUNT = 500
BASE_THREAD_COUNT = 10


@dataclass
class Variant:
    measure_seconds: Callable[[int], float]
    base_count: int


@dataclass
class Operation:
    title: str
    variants: dict[str, Variant]  # by waiter kind


OPERATIONS: dict[str, Operation] = {}


def register_scenario(
    title: str, *, base_count: int = BASE_COUNT, cancels: bool = False, single_waiter: bool = False
) -> Callable[[Callable[[int], Scenario]], None]:
    """Register a scenario for every driver. `cancels` omits threads, which have no task."""

    def register(create_scenario: Callable[[int], Scenario]) -> None:
        def measure_seconds(driver: str, count: int) -> float:
            start_time = read_cpu_seconds()
            scenario = create_scenario(count)
            return read_cpu_seconds() - start_time + DRIVERS[driver](scenario)

        variants = {
            driver: Variant(partial(measure_seconds, driver), base_count) for driver in DRIVERS
        }
        if cancels:
            del variants["thread"]
        elif not single_waiter:
            variants["thread"].base_count = BASE_THREAD_COUNT
        name = create_scenario.__name__.removeprefix("create_")
        OPERATIONS[name] = Operation(title, variants)

    return register


def register_operation(
    title: str, base_count: int = BASE_COUNT
) -> Callable[[Callable[[int], Callable[[], object]]], None]:
    """Register a function that sets up `count` objects and returns the call to time."""

    def register(prepare: Callable[[int], Callable[[], object]]) -> None:
        def measure_seconds(count: int) -> float:
            run = prepare(count)
            start_time = read_cpu_seconds()
            run()
            return read_cpu_seconds() - start_time

        name = prepare.__name__.removeprefix("prepare_")
        OPERATIONS[name] = Operation(title, {"": Variant(measure_seconds, base_count)})

    return register
