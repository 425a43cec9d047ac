"""Each feature in plain asyncio. Most have weaker guarantees than ccrcore's."""

import asyncio
from asyncio import Future, Queue, Task, create_task
from typing import Any

from bench.wide import scenario
from bench.wide.scenario import BATCH_SIZE, CAPACITY, Calls, Stream, create_broadcast, identity

# An event loop keeps only weak references to its tasks.
_consumer_tasks: set[Task[None]] = set()


def _start_consumer(queue: Queue[Any], handle: Any) -> None:
    async def consume() -> None:
        while True:
            handle(await queue.get())

    task = create_task(consume())
    _consumer_tasks.add(task)
    task.add_done_callback(_consumer_tasks.discard)


def _create_join_stream(queues: list[Queue[int]]) -> Stream:
    async def take() -> list[int]:
        return [await queue.get() for queue in queues]

    return Stream(create_broadcast(*(queue.put_nowait for queue in queues)), take)


async def _return_number(number: int) -> int:
    return number


def create_receive() -> Stream:
    queue: Queue[int] = Queue()
    return Stream(queue.put_nowait, queue.get)


def create_filtered() -> Stream:
    queue: Queue[int] = Queue()
    skipped = list(scenario.REJECTED_ITEMS)

    async def take() -> int:
        for number in skipped:
            if scenario.is_accepted(number):
                skipped.remove(number)
                return number
        while not scenario.is_accepted(number := await queue.get()):
            skipped.append(number)
        return number

    return Stream(queue.put_nowait, take)


def create_batch() -> Stream:
    return _create_join_stream([Queue()] * BATCH_SIZE)


def create_join() -> Stream:
    return _create_join_stream([Queue(), Queue(), Queue()])


def create_gather() -> Stream:
    return _create_join_stream([Queue()] * 3)


def create_align() -> Stream:
    lefts, rights = Queue[int](), Queue[int]()

    async def take() -> tuple[int, int]:
        left, right = await lefts.get(), await rights.get()
        while (difference := identity(left) - identity(right)) != 0:
            left, right = (
                (left, await rights.get()) if difference > 0 else (await lefts.get(), right)
            )
        return left, right

    return Stream(create_broadcast(lefts.put_nowait, rights.put_nowait), take)


def create_timed_choice() -> Stream:
    queue: Queue[int] = Queue()

    async def take() -> int:
        async with asyncio.timeout(scenario.LONG_TIMEOUT):
            return await queue.get()

    return Stream(queue.put_nowait, take)


def create_causality() -> Stream:
    errors: Queue[Exception] = Queue()

    async def run_and_catch(number: int) -> None:
        try:
            scenario.raise_value_error(number)
        except ValueError as error:
            errors.put_nowait(error)

    return Stream(lambda number: create_task(run_and_catch(number)), errors.get)


def create_bounded_send() -> Calls:
    queue: Queue[int] = Queue(CAPACITY)
    delivered: list[int] = []
    _start_consumer(queue, delivered.append)
    return Calls(
        queue.put,
        get_delivered=lambda: delivered + [queue.get_nowait() for _ in range(queue.qsize())],
    )


def create_ask() -> Calls:
    queue: Queue[tuple[Future[int], int]] = Queue()
    _start_consumer(queue, lambda job: job[0].set_result(identity(job[1])))
    loop = asyncio.get_running_loop()

    def start(number: int) -> Future[int]:
        reply = loop.create_future()
        queue.put_nowait((reply, number))
        return reply

    return Calls(start)


create_promise = create_ask


def create_spawn() -> Calls:
    return Calls(lambda number: create_task(_return_number(number)))


def create_children() -> Calls:
    async def run_child(results: list[int], number: int) -> None:
        results.append(number)

    async def run_parent(number: int) -> list[int]:
        results: list[int] = []
        async with asyncio.TaskGroup() as group:
            for _ in range(scenario.CHILD_COUNT):
                group.create_task(run_child(results, number))
        return results

    return Calls(lambda number: create_task(run_parent(number)))


def create_then() -> Calls:
    async def run_continuation(first: Task[int]) -> int:
        return identity(await first)

    return Calls(lambda number: create_task(run_continuation(create_task(_return_number(number)))))


def create_sleep() -> Calls:
    return Calls(lambda _: asyncio.sleep(scenario.SLEEP_SECONDS))


def create_limited_queue() -> Calls:
    semaphore = asyncio.Semaphore(CAPACITY)

    async def run_limited(number: int) -> int:
        async with semaphore:
            return identity(number)

    return Calls(lambda number: create_task(run_limited(number)))
