"""One driver per wait mode. Each runs a scenario and returns the value of every wait."""

import threading
from collections.abc import Callable, Generator
from typing import Any

import ccrcore as ccr
from bench.wide.scenario import Calls, Scenario, Stream

Rounds = list[range]


async def _produce(scenario: Stream, rounds: Rounds, wait_for_ack: Callable[[], Any]) -> None:
    feed = scenario.feed
    for numbers in rounds:
        for number in numbers:
            feed(number)
        await wait_for_ack()


async def drive_coroutine(
    scenario: Scenario, rounds: Rounds, spawn: Callable[..., Any], send_ack: Any, wait_for_ack: Any
) -> list[Any]:
    values = []
    if isinstance(scenario, Calls):
        for numbers in rounds:
            for call in list(map(scenario.start, numbers)):
                values.append(await call)
        return values
    producer, take = spawn(_produce, scenario, rounds, wait_for_ack), scenario.take
    for numbers in rounds:
        for _ in numbers:
            values.append(await take())
        send_ack(None)
    await producer
    return values


def drive_generator(scenario: Scenario, rounds: Rounds) -> Generator[Any, Any, list[Any]]:
    values = []
    if isinstance(scenario, Calls):
        for numbers in rounds:
            for call in list(map(scenario.start, numbers)):
                values.append((yield call))
        return values
    acks: ccr.Port[None] = ccr.Port()
    producer, take = ccr.spawn(_produce, scenario, rounds, lambda: acks), scenario.take
    for numbers in rounds:
        for _ in numbers:
            values.append((yield take()))
        acks.post(None)
    yield producer
    return values


async def drive_callbacks(scenario: Scenario, rounds: Rounds) -> list[Any]:
    values: list[Any] = []
    acks: ccr.Port[None] = ccr.Port()
    if isinstance(scenario, Calls):
        # Done callbacks can run concurrently, so they post to a port instead of counting.
        completed: ccr.Port[ccr.Task[Any]] = ccr.Port()
        for numbers in rounds:
            for call in map(scenario.start, numbers):
                task = call if isinstance(call, ccr.Task) else ccr.activate(call)
                task.add_done_callback(completed.post)
            values += [task.result() for task in await ccr.batch(completed, len(numbers))]
        return values
    width, count = len(rounds[0]), rounds[-1].stop

    def handle(*items: Any) -> None:
        values.append(items)
        if len(values) % width == 0:
            acks.post(None)

    def handle_and_reactivate(item: Any) -> None:
        handle(item)
        if len(values) < count:
            ccr.activate(scenario.take(handle_and_reactivate))

    ccr.activate(
        scenario.take(handle, persist=True)
        if scenario.supports_persist
        else scenario.take(handle_and_reactivate)
    )
    await _produce(scenario, rounds, lambda: acks)
    return values


def drive_thread(scenario: Scenario, rounds: Rounds, send_ack: Any, wait_for_ack: Any) -> list[Any]:
    values: list[Any] = []
    if isinstance(scenario, Calls):
        for numbers in rounds:
            if scenario.block:
                values += map(scenario.block, numbers)
            else:
                values += [call.result() for call in list(map(scenario.start, numbers))]
        return values
    feed, take = scenario.feed, scenario.block or scenario.take

    def consume() -> None:
        for numbers in rounds:
            for _ in numbers:
                values.append(take())
            send_ack(None)

    consumer = threading.Thread(target=consume, daemon=True)
    consumer.start()
    for numbers in rounds:
        for number in numbers:
            feed(number)
        wait_for_ack()
    consumer.join()
    return values
