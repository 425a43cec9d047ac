"""Checked by mypy, never run. Each `type: ignore` marks a mistake that mypy must catch."""

from collections.abc import Generator
from datetime import timedelta
from typing import assert_type

import ccrcore as ccr

numbers: ccr.Port[int] = ccr.Port()
words = ccr.Port[str](capacity=2)


def double(number: int) -> int:
    return 2 * number


async def format_number(number: int) -> str:
    return str(number)


def halve(number: int) -> Generator[object, None, float]:
    yield ccr.sleep(timedelta(seconds=1))
    return number / 2


def sum_items(items: list[int]) -> int:
    return sum(items)


def to_upper(word: str) -> str:
    return word.upper()


def use_ports() -> None:
    assert_type(numbers.take(), int)
    assert_type(numbers.try_take(), int | None)
    assert_type(words.take_many(2), list[str])
    assert_type(next(iter(words)), str)
    numbers.post("one")  # type: ignore
    numbers.try_post("one")  # type: ignore
    numbers.send("one")  # type: ignore
    numbers.ask("one")  # type: ignore


def use_handlers() -> None:
    assert_type(ccr.receive(numbers).wait(), int)
    assert_type(ccr.receive(numbers, double).wait(), int)
    assert_type(ccr.receive(numbers, format_number).wait(), str)
    assert_type(ccr.receive(numbers, halve).wait(), float)
    assert_type(ccr.batch(words, 2).wait(), list[str])
    assert_type(ccr.batch(numbers, 2, sum_items).wait(), int)
    assert_type(ccr.receive(numbers, lambda item: [item]).wait(), list[int])
    ccr.receive(numbers, to_upper)  # type: ignore
    ccr.receive(numbers, when=to_upper)  # type: ignore
    ccr.batch(words, 2, sum_items)  # type: ignore


async def use_waits() -> None:
    assert_type(await numbers, int)
    assert_type(await ccr.receive(words, to_upper), str)
    assert_type(await ccr.spawn(format_number, 1), str)
    async for word in words:
        assert_type(word, str)


def use_tasks(dispatcher: ccr.Dispatcher) -> None:
    assert_type(dispatcher.spawn(double, 1).result(), int)
    assert_type(dispatcher.spawn(halve, 1).result(), float)
    assert_type(ccr.run(format_number, 1), str)
    assert_type(ccr.Promise[int]().task.result(), int)
    dispatcher.spawn(double, "one")  # type: ignore


async def use_time(task: ccr.Task[int]) -> int:
    assert_type(await ccr.at(ccr.now() + 1, lambda: "text"), str)
    assert_type(await ccr.join((task, words)), tuple[int, str])
    assert_type(task.linked().wait(1), int)
    assert_type(ccr.post_after(numbers, 1, 1).reset(2), bool)
    ccr.timeout("1")  # type: ignore
    with ccr.timeout(1) as scope:
        assert_type(scope.expired(), bool)
        return await task.linked()


def use_submodules() -> None:
    assert_type(ccr.debug.dump(), str)
    assert_type(ccr.io.blocking(abs, -1), ccr.Task[int])
    _ = ccr.recieve  # type: ignore[attr-defined]
    _ = ccr.futures.ThreadPool  # type: ignore[attr-defined]
