"""A random dataflow graph of numbered items, whose readers are randomly cancelled and stopped.

The seed determines the graph, but not the thread schedule.
"""

import asyncio
import collections
import contextlib
import functools
import gc
import itertools
import os
import random
import signal
import threading
import time

from order import RelayBuffer, check_order

import ccrcore as ccr
import ccrcore.io

THREAD_COUNTS = (1, 2, 3, 4, 8, 16, 32, 64)
CAPACITIES = (None, None, 1, 4, 64, 1024)
TIMEOUTS = (1e-5, 1e-4, 1e-3)


class Node:
    """Readers that compete for a few ports, and forward each item to a node of the next layer."""

    def __init__(self, graph, rng, outputs):
        self.graph, self.outputs = graph, outputs
        self.start_reader, capacities = rng.choice(READERS)
        self.ports = [ccr.Port(rng.choice(capacities)) for _ in range(rng.randint(2, 4))]
        reader_count = rng.randint(1, 3)
        self.timeout = rng.choice(TIMEOUTS)
        self.size = rng.randint(2, 40)
        self.fair = rng.random() < 0.5
        class_count = 2 if self.start_reader is read_filtered else 1
        self.buffers = [RelayBuffer(self.get_output_port, class_count) for _ in range(reader_count)]

    def get_output_port(self, item):
        return self.outputs[item // self.size % len(self.outputs)]

    def is_drained(self):
        return all(port.closed and not len(port) for port in self.ports)

    def forward_items(self, *items):
        for item in items:
            self.get_output_port(item).post(item)

    async def flush(self, buffer):
        """Sends the items of `buffer`. A cancelled or losing send leaves its item in `buffer`."""
        while buffer:
            send = self.get_output_port(buffer[0]).send(buffer[0])
            if not self.fair:
                await send
            elif (await ccr.choice(send, ccr.after(self.timeout)))[0]:
                continue
            buffer.mark_forwarded()

    async def supervise(self, buffer):
        """Restarts the reader after each cancellation or stop, until the ports are drained."""
        while buffer or not self.is_drained():
            task = self.start_reader(self, buffer)
            self.graph.reader_tasks.append(task)
            await task.ended()
            with contextlib.suppress(ccr.Cancelled, ccr.Closed):
                task.result()
            await self.flush(buffer)


READERS = []


def register_reader(capacities=CAPACITIES):
    def register(start):
        READERS.append((start, capacities))
        return start

    return register


def make_choice_reader(make_branches):
    """Returns a reader that loops on a timeout and branches whose handlers append to `buffer`."""

    async def loop(node, buffer):
        arbiter = ccr.choice(*make_branches(node, buffer), fair=node.fair)
        arbiter = ccr.choice(arbiter, ccr.after(node.timeout))
        while True:
            await arbiter
            await node.flush(buffer)

    return functools.partial(ccr.spawn, loop)


def make_receivers(node, buffer, when=None):
    return [ccr.receive(port, buffer.append, when=when) for port in node.ports]


register_reader()(make_choice_reader(make_receivers))


@register_reader()
@make_choice_reader
def read_joins(node, buffer):
    return ccr.join(node.ports, lambda *items: buffer.extend(items)), *make_receivers(node, buffer)


@register_reader()
@make_choice_reader
def read_batches(node, buffer):
    return [
        ccr.batch(port, node.size, buffer.extend, within=node.timeout / 2) for port in node.ports
    ]


@register_reader()
@make_choice_reader
def read_gathers(node, buffer):
    gather = ccr.gather(
        node.ports, 2, lambda *item_lists: [buffer.extend(items) for items in item_lists]
    )
    return gather, *make_receivers(node, buffer)


@register_reader(capacities=(1, 4, 16))  # each wait rescans the rejected items
@make_choice_reader
def read_filtered(node, buffer):
    return *make_receivers(node, buffer, lambda n: n % 2), *make_receivers(
        node, buffer, lambda n: not n % 2
    )


@register_reader()
def read_with_activations(node, buffer):
    async def loop():
        while True:
            task = ccr.activate(ccr.choice(*make_receivers(node, buffer)))
            try:
                await ccr.choice(task.ended(), ccr.after(node.timeout))
            finally:
                task.stop()
                while not task.done():
                    with contextlib.suppress(ccr.Cancelled):
                        await task.ended()
                with contextlib.suppress(ccr.Cancelled):
                    task.result()
            await node.flush(buffer)

    return ccr.spawn(loop)


@register_reader(capacities=(None,))  # a full port could keep the join's other ports empty
def read_persistent_joins(node, buffer):
    def handle(*items):
        node.forward_items(*items)
        if concurrency == 1:  # concurrent handlers post in any order
            buffer.forwarded += items

    concurrency = 1 if node.fair else 3
    open_ports = [port for port in node.ports if len(port) or not port.closed] or node.ports
    return ccr.activate(ccr.join(open_ports, handle, persist=True, concurrency=concurrency))


@register_reader()
def read_with_interleave(node, buffer):
    running_handlers = []

    async def write(item):
        running_handlers.append("writer")
        buffer.append(item)
        await node.flush(buffer)
        assert running_handlers == ["writer"], (
            f"an exclusive handler overlapped others: {running_handlers}"
        )
        running_handlers.clear()

    def read(item):
        running_handlers.append("reader")
        node.forward_items(item)
        assert running_handlers.pop() == "reader", (
            "a concurrent handler overlapped an exclusive one"
        )

    first, *rest = node.ports
    concurrent = [ccr.receive(port, read, concurrency=3) for port in rest]
    return ccr.activate(ccr.interleave(exclusive=ccr.receive(first, write), concurrent=concurrent))


@register_reader()
def read_blocking(node, buffer):
    def loop():
        arbiter = ccr.choice(*node.ports, fair=node.fair)
        while True:
            with contextlib.suppress(TimeoutError):
                if not buffer:
                    buffer.append(arbiter.wait(node.timeout)[1])
                node.get_output_port(buffer[0]).post(buffer[0], node.timeout)
                buffer.mark_forwarded()

    return ccr.spawn(loop, long_running=node.size % 2)


@register_reader()
def read_with_asyncio(node, buffer):
    async def loop():
        arbiter = ccr.choice(*node.ports, fair=node.fair)
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(10 * node.timeout):
                    while True:
                        await node.flush(buffer)
                        buffer.append((await arbiter)[1])

    return ccr.io.submit(loop())


class Graph:
    """Every item passes through one port of each layer, and then the sink."""

    def __init__(self, seed, message_count):
        self._rng = rng = random.Random(seed)
        self.reader_tasks = collections.deque(maxlen=32)
        self._errors = []
        self._dispatcher = ccr.Dispatcher(rng.choice(THREAD_COUNTS), on_error=self._errors.append)
        self._sink = ccr.Port(rng.choice(CAPACITIES))
        self._layers, outputs = [], [self._sink]
        for _ in range(rng.randint(1, 4)):
            self._layers.insert(0, [Node(self, rng, outputs) for _ in range(rng.randint(1, 3))])
            outputs = [port for node in self._layers[0] for port in node.ports]
        self._input_ports = outputs
        self._producer_buffers = [
            RelayBuffer(lambda item: outputs[item % len(outputs)]) for _ in range(3)
        ]
        self._items = range(-(-message_count // (len(self._layers) + 1)))
        self._sink_buffer = RelayBuffer(None)
        self._arrived = self._sink_buffer.forwarded
        self._fault_thread = threading.Thread(target=self._inject_faults, daemon=True)
        self.ports = [port for layer in self._layers for node in layer for port in node.ports]
        self.counts = collections.Counter(messages=len(self._items) * (len(self._layers) + 1))

    def start(self):
        spawn = self._dispatcher.spawn
        producers = [
            spawn(self._produce, self._producer_buffers[n], self._items[n::3]) for n in range(3)
        ]
        self._tasks = [spawn(self._close_after, producers, self._input_ports)]
        for layer in self._layers:
            readers = [spawn(node.supervise, buffer) for node in layer for buffer in node.buffers]
            self._tasks.append(spawn(self._close_after, readers, layer[0].outputs))
        self._fault_thread.start()

    async def _produce(self, buffer, items):
        for item in items:
            await buffer.get_output_port(item).send(item)
        buffer.forwarded += items

    async def _close_after(self, tasks, ports):
        try:
            for task in tasks:
                await task
        finally:
            for port in ports:
                port.close()

    def _inject_faults(self):
        while not self._sink.closed:
            time.sleep(self._rng.random() * 0.002)
            if self.reader_tasks:
                task = self._rng.choice(self.reader_tasks.copy())
                if not task.done():
                    self.counts["cancellations"] += 1
                    # Cancelling an activation would cancel its handlers and lose their items.
                    task.stop() if isinstance(task, ccr.Activation) else task.cancel()
            if self._rng.random() < 0.2:
                os.kill(os.getpid(), signal.SIGUSR1)
            if self._rng.random() < 0.05:
                self.counts["collections"] += 1
                gc.collect()

    def advance_to(self, fraction):
        while len(self._arrived) < fraction * len(self._items):
            self._arrived += self._sink.take_many(64)

    def finish(self):
        self._arrived += self._sink
        self._fault_thread.join()
        for task in self._tasks:
            task.result()
        self._dispatcher.close()
        if self._errors:
            raise BaseExceptionGroup("handlers failed", self._errors)
        if sorted(self._arrived) != list(self._items):
            counts = collections.Counter(self._arrived)
            incorrect_counts = {item: counts[item] for item in self._items if counts[item] != 1}
            raise AssertionError(f"items that did not arrive exactly once: {incorrect_counts}")
        stages = [[buffer for node in layer for buffer in node.buffers] for layer in self._layers]
        for posters, readers in itertools.pairwise(
            [self._producer_buffers, *stages, [self._sink_buffer]]
        ):
            self.counts["order checks"] += check_order(posters, readers)
