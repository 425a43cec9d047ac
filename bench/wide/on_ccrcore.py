"""Each feature with ccrcore."""

from functools import partial
from typing import Any

import ccrcore as ccr
from bench.wide import scenario
from bench.wide.scenario import BATCH_SIZE, CAPACITY, Calls, Stream, create_broadcast, identity


def _create_ports(count: int) -> list[ccr.Port[Any]]:
    return [ccr.Port() for _ in range(count)]


def create_receive() -> Stream:
    (port,) = _create_ports(1)
    return Stream(port.post, partial(ccr.receive, port), block=port.take)


def create_filtered() -> Stream:
    (port,) = _create_ports(1)
    for number in scenario.REJECTED_ITEMS:
        port.post(number)
    return Stream(port.post, partial(ccr.receive, port, when=scenario.is_accepted))


def create_batch() -> Stream:
    (port,) = _create_ports(1)
    return Stream(create_broadcast(*[port.post] * BATCH_SIZE), partial(ccr.batch, port, BATCH_SIZE))


def create_join() -> Stream:
    ports = _create_ports(3)
    return Stream(create_broadcast(*(port.post for port in ports)), partial(ccr.join, ports))


def create_gather() -> Stream:
    ports = _create_ports(3)
    return Stream(create_broadcast(*(port.post for port in ports)), partial(ccr.gather, ports, 3))


def create_align() -> Stream:
    ports = _create_ports(2)
    return Stream(
        create_broadcast(*(port.post for port in ports)), partial(ccr.align, ports, key=identity)
    )


def create_timed_choice() -> Stream:
    (port,) = _create_ports(1)

    def take(handler: Any = None) -> Any:
        branch = port if handler is None else ccr.receive(port, handler)
        return ccr.choice(branch, ccr.after(scenario.LONG_TIMEOUT))

    return Stream(port.post, take, supports_persist=False)


def create_take_many() -> Stream:
    (port,) = _create_ports(1)

    def block() -> list[int]:
        items = port.take_many(BATCH_SIZE)
        while len(items) < BATCH_SIZE:
            items += port.take_many(BATCH_SIZE - len(items))
        return items

    return Stream(create_broadcast(*[port.post] * BATCH_SIZE), block, block=block)


def create_causality() -> Stream:
    (errors,) = _create_ports(1)

    def feed(number: int) -> None:
        with ccr.causality(errors):
            ccr.spawn(scenario.raise_value_error, number)

    return Stream(feed, partial(ccr.receive, errors), block=errors.take)


def create_bounded_send() -> Calls:
    port: ccr.Port[int] = ccr.Port(CAPACITY)
    delivered: list[int] = []
    ccr.activate(ccr.receive(port, delivered.append, persist=True))
    return Calls(port.send, port.post, lambda: delivered)


def create_ask() -> Calls:
    (port,) = _create_ports(1)
    ccr.activate(ccr.receive(port, identity, persist=True))
    return Calls(port.ask)


def create_spawn() -> Calls:
    return Calls(partial(ccr.spawn, identity))


def create_children() -> Calls:
    def run_parent(number: int) -> list[int]:
        results: list[int] = []
        for _ in range(scenario.CHILD_COUNT):
            ccr.spawn(results.append, number, attached=True)
        return results

    return Calls(partial(ccr.spawn, run_parent))


def create_then() -> Calls:
    return Calls(lambda number: ccr.spawn(identity, number).then(identity))


def create_promise() -> Calls:
    (port,) = _create_ports(1)
    ccr.activate(ccr.receive(port, lambda job: job[0].set_result(job[1]), persist=True))

    def start(number: int) -> Any:
        reply: ccr.Promise[int] = ccr.Promise()
        port.post((reply, number))
        return reply.task

    return Calls(start)


def create_sleep() -> Calls:
    return Calls(
        lambda _: ccr.sleep(scenario.SLEEP_SECONDS),
        lambda _: ccr.sleep(scenario.SLEEP_SECONDS).wait(),
    )


def create_limited_queue() -> Calls:
    queue = ccr.DispatcherQueue("limited", ccr.current_dispatcher(), max_depth=CAPACITY)
    return Calls(partial(queue.spawn, identity))
