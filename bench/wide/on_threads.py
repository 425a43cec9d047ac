"""Each feature with the standard library's threads and queues."""

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import Queue, SimpleQueue
from typing import Any

from bench.wide import scenario
from bench.wide.scenario import BATCH_SIZE, CAPACITY, Calls, Stream, create_broadcast, identity

POOL = ThreadPoolExecutor(2)
# A separate pool, because parents that wait for children could occupy every thread of POOL.
CHILD_POOL = ThreadPoolExecutor(2)


def _start_consumer(queue: Queue[Any] | SimpleQueue[Any], handle: Any) -> None:
    def consume() -> None:
        while True:
            handle(queue.get())

    threading.Thread(target=consume, daemon=True).start()


def _create_join_stream(queues: list[SimpleQueue[int]]) -> Stream:
    feed = create_broadcast(*(queue.put for queue in queues))
    return Stream(feed, lambda: [queue.get() for queue in queues])


def create_receive() -> Stream:
    queue: SimpleQueue[int] = SimpleQueue()
    return Stream(queue.put, queue.get)


def create_filtered() -> Stream:
    queue: SimpleQueue[int] = SimpleQueue()
    skipped = list(scenario.REJECTED_ITEMS)

    def take() -> int:
        for number in skipped:
            if scenario.is_accepted(number):
                skipped.remove(number)
                return number
        while not scenario.is_accepted(number := queue.get()):
            skipped.append(number)
        return number

    return Stream(queue.put, take)


def create_batch() -> Stream:
    return _create_join_stream([SimpleQueue()] * BATCH_SIZE)


create_take_many = create_batch


def create_join() -> Stream:
    return _create_join_stream([SimpleQueue(), SimpleQueue(), SimpleQueue()])


def create_gather() -> Stream:
    return _create_join_stream([SimpleQueue()] * 3)


def create_align() -> Stream:
    lefts, rights = SimpleQueue[int](), SimpleQueue[int]()

    def take() -> tuple[int, int]:
        left, right = lefts.get(), rights.get()
        while (difference := identity(left) - identity(right)) != 0:
            left, right = (left, rights.get()) if difference > 0 else (lefts.get(), right)
        return left, right

    return Stream(create_broadcast(lefts.put, rights.put), take)


def create_timed_choice() -> Stream:
    queue: SimpleQueue[int] = SimpleQueue()
    return Stream(queue.put, partial(queue.get, timeout=scenario.LONG_TIMEOUT))


def create_causality() -> Stream:
    errors: SimpleQueue[Exception] = SimpleQueue()

    def run_and_catch(number: int) -> None:
        try:
            scenario.raise_value_error(number)
        except ValueError as error:
            errors.put(error)

    return Stream(partial(POOL.submit, run_and_catch), errors.get)


def create_bounded_send() -> Calls:
    queue: Queue[int | None] = Queue(CAPACITY)
    numbers: list[int] = []
    reader = threading.Thread(target=numbers.extend, args=[iter(queue.get, None)], daemon=True)
    reader.start()

    def get_delivered() -> list[int]:
        queue.put(None)
        reader.join()
        return numbers

    return Calls(queue.put, queue.put, get_delivered)


def create_ask() -> Calls:
    queue: SimpleQueue[tuple[Future[int], int]] = SimpleQueue()
    _start_consumer(queue, lambda job: job[0].set_result(identity(job[1])))

    def start(number: int) -> Future[int]:
        reply: Future[int] = Future()
        queue.put((reply, number))
        return reply

    return Calls(start)


create_promise = create_ask


def create_spawn() -> Calls:
    return Calls(partial(POOL.submit, identity))


def create_children() -> Calls:
    def run_parent(number: int) -> list[int]:
        futures = [CHILD_POOL.submit(identity, number) for _ in range(scenario.CHILD_COUNT)]
        return [child.result() for child in futures]

    return Calls(partial(POOL.submit, run_parent))


def create_then() -> Calls:
    def start(number: int) -> Future[int]:
        second: Future[int] = Future()
        first = POOL.submit(identity, number)
        first.add_done_callback(lambda done: second.set_result(identity(done.result())))
        return second

    return Calls(start)


def create_sleep() -> Calls:
    return Calls(identity, lambda _: time.sleep(scenario.SLEEP_SECONDS))


def create_limited_queue() -> Calls:
    semaphore = threading.Semaphore(CAPACITY)

    def run_limited(number: int) -> int:
        semaphore.release()
        return identity(number)

    def start(number: int) -> Future[int]:
        semaphore.acquire()
        return POOL.submit(run_limited, number)

    return Calls(start)
