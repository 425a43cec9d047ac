"""Call the methods of an `__await__` iterator in every invalid order. Usage: thread | worker.

Any exception is acceptable. A crash or a duplicate delivery fails the program.
"""

import contextlib
import gc
import itertools
import sys
import warnings

from support import LONG_TIMEOUT, TEST_TIMEOUT, InjectedError, await_value, do_nothing, make_port

import ccrcore as ccr

STEPS = [
    next,
    lambda iterator: iterator.send(None),
    lambda iterator: iterator.send(("invalid", 1)),
    lambda iterator: iterator.throw(InjectedError),
    lambda iterator: iterator.throw(InjectedError(), "invalid", "invalid"),
    lambda iterator: iterator.throw(42),
    lambda iterator: iterator.close(),
]

AWAITABLE_FACTORIES = [
    lambda port: port,
    lambda port: anext(aiter(port)),
    lambda port: ccr.receive(port, yield_once),
    lambda port: ccr.choice(ccr.join([port]), ccr.after(LONG_TIMEOUT)),
    lambda port: ccr.Port().send(1),
    lambda port: ccr.sleep(LONG_TIMEOUT),
    lambda port: ccr.Task(do_nothing),
]


async def yield_once(_):
    await ccr.sleep(0)


def step_iterators_manually():
    orders = itertools.product(STEPS, repeat=3)
    for make_awaitable, is_ready, steps in itertools.product(
        AWAITABLE_FACTORIES, (True, False), orders
    ):
        item, delivery_count = object(), 0
        port = make_port(item) if is_ready else ccr.Port()
        iterator = make_awaitable(port).__await__()
        for step in steps:
            with contextlib.suppress(Exception):
                try:
                    step(iterator)
                except StopIteration as stop:
                    delivery_count += stop.value is item
        assert delivery_count + len(port) <= 1


class ReplayedRequest:
    """Yields a suspension request that belongs to another wait."""

    def __init__(self, request):
        self.request = request

    def __await__(self):
        return (yield self.request)


class SharedIterator:
    """Returns the same iterator to every waiter."""

    def __init__(self, iterator):
        self.iterator = iterator

    def __await__(self):
        return self.iterator


def share_between_tasks():
    for make_awaitable in AWAITABLE_FACTORIES:
        port = ccr.Port()
        iterator = make_awaitable(port).__await__()
        tasks = [ccr.spawn(await_value, SharedIterator(iterator)) for _ in range(4)]
        with contextlib.suppress(Exception):
            request = next(make_awaitable(port).__await__())
            tasks += [ccr.spawn(await_value, ReplayedRequest(request)) for _ in range(4)]

        # Close a coroutine externally while a task is running it.
        coroutine = await_value(make_awaitable(port))
        tasks += [ccr.spawn(lambda same=coroutine: same) for _ in range(2)]
        ccr.sleep(0.002).wait()
        with contextlib.suppress(Exception):
            coroutine.close()
        for step in STEPS:
            with contextlib.suppress(Exception):
                step(iterator)

        for number in range(4):
            port.post(number)
        for task in tasks:
            task.cancel()
            assert task.wait(TEST_TIMEOUT)


def run_scenarios():
    step_iterators_manually()
    share_between_tasks()
    gc.collect()


warnings.simplefilter("ignore")
with ccr.Dispatcher(2, on_error=do_nothing):
    if sys.argv[1] == "worker":
        ccr.run(run_scenarios)
    else:
        run_scenarios()
    assert ccr.run(await_value, make_port("still works")) == "still works"
