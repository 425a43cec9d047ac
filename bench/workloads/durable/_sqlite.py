"""Helpers for the SQLite rows: each queue, with fsync on, as a send and a consume function.

huey deletes a message on delivery, so a consumer crash loses the message; it also stores bytes
without validation. Neither peer has a batch API. The files are in the temporary directory: if that
is in memory, set TMPDIR to a directory on disk.
"""

import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from bench.harness.meter import Meter
from bench.harness.workload import Workload

Endpoints = tuple[Callable[[int], object], Callable[[], int]]


@contextmanager
def open_ccrcore_queue() -> Iterator[Any]:
    from ccrcore.durable import DurableQueue

    with (
        tempfile.TemporaryDirectory() as directory,
        DurableQueue(f"{directory}/q.db", "q") as queue,
    ):
        yield queue


def get_endpoints(queue: Any) -> Endpoints:
    def consume() -> int:
        with queue.receive() as message:
            return int(message.body)

    return queue.send, consume


@contextmanager
def open_ccrcore_endpoints() -> Iterator[Endpoints]:
    with open_ccrcore_queue() as queue:
        yield get_endpoints(queue)


@contextmanager
def open_huey_endpoints() -> Iterator[Endpoints]:
    from huey.storage import SqliteStorage

    with tempfile.TemporaryDirectory() as directory:
        storage = SqliteStorage("q", filename=f"{directory}/q.db", fsync=True)
        yield (lambda item: storage.enqueue(b"%d" % item), lambda: int(storage.dequeue()))
        storage.close()


@contextmanager
def open_persist_queue_endpoints() -> Iterator[Endpoints]:
    from persistqueue import SQLiteAckQueue

    def consume() -> int:
        item = queue.get(raw=True)
        queue.ack(id=item["pqid"])
        return int(item["data"])

    with tempfile.TemporaryDirectory() as directory:
        queue = SQLiteAckQueue(directory, multithreading=True)  # SQLite's default is to sync
        yield queue.put, consume
        queue.close()


def send_and_consume(endpoints: Endpoints, size: int, meter: Meter, thread_count: int = 1) -> int:
    """Each thread sends a message and consumes one, repeatedly."""
    send, consume = endpoints
    totals = [0] * thread_count

    def run_worker(index: int) -> None:
        for item in range(index, size, thread_count):
            send(item)
            totals[index] += consume()

    workers = [threading.Thread(target=run_worker, args=(index,)) for index in range(thread_count)]
    with meter.measure_time(size):
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
    return sum(totals)


def send_then_consume(endpoints: Endpoints, size: int, meter: Meter, thread_count: int) -> int:
    """The threads send every message, and then consume them all."""
    send, consume = endpoints
    partitions = [range(index, size, thread_count) for index in range(thread_count)]
    with ThreadPoolExecutor(thread_count) as pool, meter.measure_time(size):
        list(pool.map(lambda partition: list(map(send, partition)), partitions))
        return sum(pool.map(lambda partition: sum(consume() for _ in partition), partitions))


def add_peers(workload: Workload, run: Callable[[Endpoints, int, Meter], int]) -> None:
    for library, open_queue in (
        ("huey", open_huey_endpoints),
        ("persistqueue", open_persist_queue_endpoints),
    ):

        def run_peer(size: int, meter: Meter, open_queue: Any = open_queue) -> int:
            with open_queue() as endpoints:
                return run(endpoints, size, meter)

        workload.add_implementation("threading", library=library)(run_peer)
