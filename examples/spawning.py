"""Spawn a function, a generator function and a coroutine function, and collect their results."""

from collections.abc import Generator
from typing import Any

import ccrcore as ccr


def square(number: int) -> int:
    return number * number


def square_after_delay(number: int) -> Generator[Any, Any, int]:
    yield ccr.sleep(0.01)  # A generator waits by yielding. Its thread runs other tasks meanwhile.
    return number * number


async def sum_squares(count: int) -> int:
    tasks = [ccr.spawn(square, number) for number in range(1, count + 1)]
    return sum([await task for task in tasks])


def main() -> None:
    with ccr.Dispatcher() as dispatcher:
        print("function:", dispatcher.spawn(square, 3).result())
        print("generator:", dispatcher.spawn(square_after_delay, 4).result())
        print("coroutine:", dispatcher.spawn(sum_squares, 10).result())


if __name__ == "__main__":
    main()
