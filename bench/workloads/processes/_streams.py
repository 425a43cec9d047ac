"""Streams of items from child processes to the parent, through each library's queue.

Every queue holds about `capacity` items. faster-fifo's `get_many` is a separate implementation.
pyzmq has no queue that several consumers share, and loses what a killed sender has buffered.
"""

import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload

CONTEXT = multiprocessing.get_context("fork")

type Put = Callable[[Any], object]


class Stream(NamedTuple):
    create_item: Callable[[], Any]
    item_size: int
    capacity: int
    producer_count: int = 1
    is_array: bool = False


class Transport(NamedTuple):
    """`connect` runs in each producer, and `listen` in the consumer after the forks."""

    connect: Callable[[], Put]
    listen: Callable[[], Callable[[], Any]]
    returns_lists: bool = False


@contextmanager
def open_ccrcore(stream: Stream) -> Iterator[Transport]:
    from ccrcore.multiprocessing import Queue

    queue: Queue[Any] = Queue(stream.capacity)
    yield Transport(lambda: queue.put, lambda: queue.get)


@contextmanager
def open_standard(stream: Stream) -> Iterator[Transport]:
    queue = CONTEXT.Queue(stream.capacity)
    yield Transport(lambda: queue.put, lambda: queue.get)


@contextmanager
def open_simple_queue(stream: Stream) -> Iterator[Transport]:
    queue = CONTEXT.SimpleQueue()
    yield Transport(lambda: queue.put, lambda: queue.get)


@contextmanager
def open_faster_fifo(stream: Stream, returns_lists: bool = False) -> Iterator[Transport]:
    import faster_fifo

    queue = faster_fifo.Queue(stream.capacity * (stream.item_size + 256), stream.capacity)
    get = queue.get_many if returns_lists else queue.get
    yield Transport(lambda: queue.put, lambda: get, returns_lists)


@contextmanager
def open_zmq(stream: Stream) -> Iterator[Transport]:
    """An array travels as its raw buffer, with no copy in Python, as pyzmq's manual advises."""
    import zmq

    def open_socket(kind: int) -> Any:
        socket = zmq.Context.instance().socket(kind)
        socket.hwm = max(stream.capacity // 2, 1)  # each end has a buffer
        return socket

    def connect() -> Put:
        socket = open_socket(zmq.PUSH)
        socket.connect(address)
        return partial(socket.send, copy=False) if stream.is_array else socket.send_pyobj

    def listen() -> Callable[[], Any]:
        socket = open_socket(zmq.PULL)
        socket.bind(address)
        if not stream.is_array:
            return socket.recv_pyobj
        import numpy

        sample = stream.create_item()
        return lambda: numpy.ndarray(sample.shape, sample.dtype, socket.recv(copy=False))

    with tempfile.TemporaryDirectory() as directory:
        address = f"ipc://{os.path.join(directory, 'socket')}"
        yield Transport(connect, listen)


def run_stream(open_transport: Any, stream: Stream, size: int, meter: Meter) -> int:
    """Returns the number of items received. Each producer's first item is not timed."""
    item, start, stop = stream.create_item(), CONTEXT.Event(), CONTEXT.Event()

    def produce() -> None:
        put = transport.connect()
        put(item)
        start.wait()
        for _ in range(size // stream.producer_count):
            put(item)
        stop.wait()

    def receive(count: int) -> Any:
        if not transport.returns_lists:
            for _ in range(count):
                received = get()
            return received
        while count > 0:
            for received in get():  # noqa: B007
                count -= 1
        return received

    with open_transport(stream) as transport:
        producers = [CONTEXT.Process(target=produce) for _ in range(stream.producer_count)]
        for producer in producers:
            producer.start()
        get = transport.listen()
        receive(stream.producer_count)
        with meter.measure_time(size):
            start.set()
            last_item = receive(size)
        stop.set()
        for producer in producers:
            producer.join()
    is_equal = (last_item == item).all() if stream.is_array else last_item == item
    return size if is_equal else 0


def create_stream_workload(title: str, stream: Stream, size: int, target: float) -> Workload:
    workload = Workload(
        title,
        size=size,
        expected_result=lambda size: size,
        speedup=Speedup(target, target),
        group="processes",
    )
    for runtime, idiom, open_transport in (
        ("ccrcore", "", open_ccrcore),
        ("multiprocessing", "", open_standard),
        ("multiprocessing", "SimpleQueue", open_simple_queue),
        ("faster_fifo", "", open_faster_fifo),
        ("faster_fifo", "get_many", partial(open_faster_fifo, returns_lists=True)),
        ("zmq", "", open_zmq),
    ):
        body = partial(run_stream, open_transport, stream)
        workload.add_implementation(runtime, idiom=idiom)(body)
    return workload
