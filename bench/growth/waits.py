"""Scenarios with N waiters, or with one waiter on N sources."""

import operator
from collections.abc import Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any

import ccrcore as ccr
from bench.growth.drivers import Scenario
from bench.growth.registry import register_scenario

LONG_TIMEOUT = 3600


def create_ports(count: int) -> list[ccr.Port[Any]]:
    return [ccr.Port() for _ in range(count)]


def post_to_each(ports: Iterable[ccr.Port[Any]], _tasks: object = None) -> None:
    for port in ports:
        port.post(0)


def cancel_newest_first(tasks: list[Any]) -> None:
    for task in reversed(tasks):
        task.cancel()


@register_scenario("Takers of one port")
def create_takers(count: int) -> Scenario:
    [port] = create_ports(1)
    return Scenario([port] * count, partial(post_to_each, [port] * count))


@register_scenario("Senders to one full port")
def create_senders(count: int) -> Scenario:
    port: ccr.Port[int] = ccr.Port(count)
    post_to_each([port] * count)
    sends = [port.send(item) for item in range(count)]
    return Scenario(sends, lambda _: [port.take() for _ in range(count)])


@register_scenario("Waiters of one task")
def create_task_waiters(count: int) -> Scenario:
    promise: ccr.Promise[None] = ccr.Promise()
    return Scenario([promise.task] * count, lambda _: promise.set_result(None))


@register_scenario("Waiters of one join")
def create_join_waiters(count: int) -> Scenario:
    ports = create_ports(2)
    return Scenario([ccr.join(ports) for _ in range(count)], partial(post_to_each, ports * count))


@register_scenario("Waiters of two joins that share a port", base_count=200)
def create_alternating_join_waiters(count: int) -> Scenario:
    shared, left, right = create_ports(3)
    joins = [ccr.join([shared, left]), ccr.join([shared, right])] * (count // 2)
    return Scenario(joins, partial(post_to_each, [shared, left, shared, right] * (count // 2)))


@register_scenario("Distinct joins that share a port", base_count=200)
def create_distinct_joins(count: int) -> Scenario:
    shared, *ports = create_ports(count + 1)
    joins = [ccr.join([shared, port]) for port in ports]
    return Scenario(joins, partial(post_to_each, [shared] * count + ports))


@register_scenario("Waiters of one batch")
def create_batch_waiters(count: int) -> Scenario:
    [port] = create_ports(1)
    return Scenario([ccr.batch(port, 3)] * count, partial(post_to_each, [port] * 3 * count))


@register_scenario("Waiters of one batch with a timeout")
def create_timed_batch_waiters(count: int) -> Scenario:
    [port] = create_ports(1)
    batches = [ccr.batch(port, 3, within=LONG_TIMEOUT)] * count
    return Scenario(batches, partial(post_to_each, [port] * 3 * count))


@register_scenario("Waiters of one gather")
def create_gather_waiters(count: int) -> Scenario:
    ports = create_ports(3)
    return Scenario([ccr.gather(ports, 3)] * count, partial(post_to_each, ports * count))


@register_scenario("Waiters of one align")
def create_align_waiters(count: int) -> Scenario:
    ports = create_ports(2)
    return Scenario([ccr.align(ports, key=int)] * count, partial(post_to_each, ports * count))


@register_scenario("Waiters of one filter")
def create_filter_waiters(count: int) -> Scenario:
    [port] = create_ports(1)
    filters = [ccr.receive(port, when=operator.not_)] * count
    return Scenario(filters, partial(post_to_each, [port] * count))


@register_scenario("Waiters of one choice")
def create_choice_waiters(count: int) -> Scenario:
    ports = create_ports(2)
    return Scenario([ccr.choice(*ports)] * count, partial(post_to_each, ports * (count // 2)))


@register_scenario("Takers with a timeout")
def create_timed_takers(count: int) -> Scenario:
    [port] = create_ports(1)
    choices = [ccr.choice(port, ccr.after(LONG_TIMEOUT))] * count
    return Scenario(choices, partial(post_to_each, [port] * count))


@register_scenario("Posts and takes beside when_closed waiters")
def create_when_closed_waiters(count: int) -> Scenario:
    [port] = create_ports(1)

    def fill_close_and_drain(_tasks: object) -> None:
        post_to_each([port] * count)
        port.close()
        list(port)

    return Scenario([ccr.when_closed(port)] * count, fill_close_and_drain)


@register_scenario("Cancelling takers, then posting", cancels=True)
def create_cancelled_takers(count: int) -> Scenario:
    [port] = create_ports(1)

    def cancel_and_post(tasks: list[Any]) -> None:
        cancel_newest_first(tasks)
        post_to_each([port] * count)

    return Scenario([port] * count, cancel_and_post)


@register_scenario("Cancelling senders", cancels=True)
def create_cancelled_senders(count: int) -> Scenario:
    port: ccr.Port[int] = ccr.Port(1)
    port.post(0)
    return Scenario([port.send(item) for item in range(count)], cancel_newest_first)


@register_scenario("Cancelling joins", cancels=True)
def create_cancelled_joins(count: int) -> Scenario:
    return Scenario([ccr.join(create_ports(2))] * count, cancel_newest_first)


@register_scenario("Cancelling sleeps", cancels=True)
def create_cancelled_sleeps(count: int) -> Scenario:
    return Scenario([ccr.sleep(LONG_TIMEOUT)] * count, cancel_newest_first)


@register_scenario("Ports of one join", single_waiter=True)
def create_wide_join(count: int) -> Scenario:
    ports = create_ports(count)
    return Scenario([ccr.join(ports)], partial(post_to_each, ports))


@register_scenario("Futures of one join", single_waiter=True)
def create_wide_future_join(count: int) -> Scenario:
    futures: list[Any] = [Future() for _ in range(count)]
    return Scenario([ccr.join(futures)], lambda _: [future.set_result(0) for future in futures])


@register_scenario("Ports of one gather", single_waiter=True)
def create_wide_gather(count: int) -> Scenario:
    ports = create_ports(count)
    return Scenario([ccr.gather(ports, count)], partial(post_to_each, ports))


@register_scenario("Ports of one align", single_waiter=True)
def create_wide_align(count: int) -> Scenario:
    ports = create_ports(count)
    return Scenario([ccr.align(ports, key=int)], partial(post_to_each, ports))


@register_scenario("Closing the ports of one choice", single_waiter=True)
def create_wide_choice(count: int) -> Scenario:
    *ports, last = create_ports(count)

    def close_all_but_last(_tasks: object) -> None:
        for port in ports:
            port.close()
        last.post(0)

    return Scenario([ccr.choice(*ports, last)], close_all_but_last)
