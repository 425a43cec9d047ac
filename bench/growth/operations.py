"""Operations on N branches, callbacks, children, queues or timers."""

from collections.abc import Callable
from concurrent.futures import wait
from typing import Any

import ccrcore as ccr
from bench.growth.drivers import await_pattern
from bench.growth.registry import register_operation
from bench.growth.waits import LONG_TIMEOUT, cancel_newest_first, create_ports, post_to_each
from ccrcore.futures import ThreadPoolExecutor
from ccrcore.testing import Simulation

type TimedCall = Callable[[], object]


def activate_interleave(ports: list[ccr.Port[Any]]) -> ccr.Activation[Any]:
    receivers = [ccr.receive(port, id) for port in ports]
    return ccr.activate(ccr.interleave(exclusive=receivers[::2], concurrent=receivers[1::2]))


def create_queue(max_depth: int | None = None) -> ccr.DispatcherQueue:
    return ccr.DispatcherQueue("growth", ccr.current_dispatcher(), max_depth=max_depth)


@register_operation("Branches of an interleave, in a burst")
def prepare_interleave_burst(count: int) -> TimedCall:
    ports = create_ports(count)
    activation = activate_interleave(ports)
    return lambda: (ccr.run(post_to_each, ports), activation.idle().wait())


@register_operation("Branches of an interleave, one request at a time")
def prepare_interleave_requests(count: int) -> TimedCall:
    ports = create_ports(count)
    activate_interleave(ports)

    async def ask_each() -> None:
        for port in ports:
            await port.ask(0)

    return lambda: ccr.run(ask_each)


@register_operation("Extending an interleave, one branch at a time")
def prepare_interleave_extend(count: int) -> TimedCall:
    activation = activate_interleave(create_ports(1))

    async def extend_and_ask() -> None:
        for port in create_ports(count):
            activation.extend(exclusive=ccr.receive(port, id))
            await port.ask(0)

    return lambda: ccr.run(extend_and_ask)


@register_operation("Persistent receivers of one port")
def prepare_persistent_receivers(count: int) -> TimedCall:
    [port] = create_ports(1)
    for _ in range(count):
        ccr.activate(ccr.receive(port, id, persist=True))

    async def ask_repeatedly() -> None:
        for item in range(count):
            await port.ask(item)

    return lambda: ccr.run(ask_repeatedly)


def prepare_paced_posts(
    port: ccr.Port[Any], pattern: Any, count: int, item_count: int
) -> TimedCall:
    """Each of `count` waiters takes `item_count` items, and woken waiters run after each post."""
    tasks = [ccr.spawn(await_pattern, pattern) for _ in range(count)]

    def post_one_at_a_time() -> None:
        for _ in range(count * item_count):
            port.post(1)
            ccr.run(int)
        for task in tasks:
            task.result()

    return post_one_at_a_time


@register_operation("Waiters of one batch with a timeout, one post at a time", base_count=100)
def prepare_paced_timed_batches(count: int) -> TimedCall:
    [port] = create_ports(1)
    return prepare_paced_posts(port, ccr.batch(port, 2, within=LONG_TIMEOUT), count, 2)


@register_operation("Waiters of one filter, one post at a time", base_count=100)
def prepare_paced_filters(count: int) -> TimedCall:
    [port] = create_ports(1)
    return prepare_paced_posts(port, ccr.receive(port, when=bool), count, 1)


@register_operation("Cancelling the running handlers of one receiver")
def prepare_running_handlers(count: int) -> TimedCall:
    port, empty = create_ports(2)

    async def wait_for_item(_item: object) -> None:
        await empty

    def start_and_cancel() -> None:
        activation = ccr.activate(ccr.receive(port, wait_for_item, persist=True, concurrency=count))
        post_to_each([port] * count)
        while len(port):
            ccr.run(int)
        activation.cancel()
        activation.wait()

    return start_and_cancel


@register_operation("Waiters of a busy activation's idle()", base_count=1000)
def prepare_idle_waiters(count: int) -> TimedCall:
    port, release = create_ports(2)

    async def wait_for_release(_item: object) -> None:
        await release

    activation = ccr.activate(ccr.receive(port, wait_for_release, persist=True))
    port.post(0)

    async def wait_for_idle() -> None:
        tasks = []
        for _ in range(count):
            tasks.append(ccr.activate(activation.idle()))
            await ccr.sleep(0)
        release.post(0)
        for task in tasks:
            await task

    return lambda: ccr.run(wait_for_idle)


@register_operation("Done callbacks of one task", base_count=5000)
def prepare_done_callbacks(count: int) -> TimedCall:
    promise: ccr.Promise[None] = ccr.Promise()
    for _ in range(count):
        promise.task.add_done_callback(id)
    return lambda: promise.set_result(None)


@register_operation("A chain of continuations")
def prepare_continuation_chain(count: int) -> TimedCall:
    promise: ccr.Promise[int] = ccr.Promise()
    task = promise.task
    for _ in range(count):
        task = task.then(abs)
    return lambda: (promise.set_result(0), task.result())


@register_operation("Cancelling a chain of attached children", base_count=200)
def prepare_attached_chain(count: int) -> TimedCall:
    ready, empty = create_ports(2)

    async def spawn_chain(depth: int) -> None:
        if depth:
            ccr.spawn(spawn_chain, depth - 1, attached=True)
        else:
            ready.post(0)
        await empty

    root = ccr.spawn(spawn_chain, count)
    ready.take()
    return lambda: (root.cancel(), root.wait())


@register_operation("Cancelling the attached children of one task")
def prepare_attached_children(count: int) -> TimedCall:
    ready, empty = create_ports(2)

    async def spawn_children() -> None:
        for _ in range(count):
            ccr.spawn(await_pattern, empty, attached=True)
        await ccr.sleep(0)
        ready.post(0)

    root = ccr.spawn(spawn_children)
    ready.take()
    return lambda: (root.cancel(), root.wait())


@register_operation("Cancelling the queued tasks of a limited queue", base_count=1500)
def prepare_limited_queue(count: int) -> TimedCall:
    queue = create_queue(max_depth=count)
    queue.suspend()
    tasks = [queue.spawn(int) for _ in range(count)]
    return lambda: cancel_newest_first(tasks)


@register_operation("Suspending queues with an activation each", base_count=200)
def prepare_suspended_activations(count: int) -> TimedCall:
    queues = [create_queue() for _ in range(count)]
    for queue, port in zip(queues, create_ports(count), strict=True):
        queue.activate(ccr.receive(port, id, persist=True))

    def suspend_and_resume() -> None:
        for queue in queues:
            queue.suspend()
            queue.resume()

    return suspend_and_resume


@register_operation("Suspending queues with a queued task each")
def prepare_suspended_tasks(count: int) -> TimedCall:
    queues = [create_queue() for _ in range(count)]

    def spawn_and_suspend() -> None:
        for queue in queues:
            queue.spawn(int)
        for queue in reversed(queues):
            queue.suspend()

    return lambda: ccr.run(spawn_and_suspend)


@register_operation("Cancelling timers")
def prepare_timers(count: int) -> TimedCall:
    [port] = create_ports(1)
    timers = [ccr.post_after(port, LONG_TIMEOUT + index, 0) for index in range(count)]
    return lambda: cancel_newest_first(timers)


@register_operation("Closing a dispatcher with waiting tasks and receivers")
def prepare_close(count: int) -> TimedCall:
    dispatcher = ccr.Dispatcher(1)
    for port in create_ports(count):
        dispatcher.spawn(await_pattern, port)
        dispatcher.activate(ccr.receive(port, id, persist=True))
    dispatcher.spawn(int).wait()
    return lambda: dispatcher.close(cancel=True)


@register_operation("Cancelling and waiting for an executor's futures")
def prepare_executor_futures(count: int) -> TimedCall:
    [release] = create_ports(1)
    executor = ThreadPoolExecutor(1)
    executor.submit(release.take)
    futures = [executor.submit(int) for _ in range(count)]

    def cancel_and_wait() -> None:
        cancel_newest_first(futures[::2])
        release.post(0)
        wait(futures)
        executor.shutdown()

    return cancel_and_wait


@register_operation("Ready tasks of a Simulation", base_count=2000)
def prepare_simulation(count: int) -> TimedCall:
    def run_simulation() -> None:
        with Simulation(seed=0):
            for task in [ccr.spawn(int) for _ in range(count)]:
                task.wait()

    return run_simulation
