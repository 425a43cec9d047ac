"""Helpers for the RabbitMQ rows. Each sample starts its own broker, as the tests do."""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from bench.harness.meter import Meter
from bench.harness.workload import Speedup, Workload, sum_range

PREFETCH_COUNT = 256  # ccrcore's maximum for single-message receives


def create_workload(title: str, size: int) -> Workload:
    speedup = Speedup(0.7, 0.7)
    return Workload(title, size=size, expected_result=sum_range, speedup=speedup, group="broker")


@contextmanager
def start_broker(backlog_size: int) -> Iterator[tuple[str, Path]]:
    """Yield a URL whose queue "q" holds `range(backlog_size)`, and a temporary directory."""
    from ccrcore.durable import DurableQueue
    from tests.support.broker import Broker

    with tempfile.TemporaryDirectory() as directory, closing(Broker(Path(directory))) as broker:
        broker.start()
        with broker.create_virtual_host() as url:
            with DurableQueue(url, "q") as queue:
                queue.send_many(range(backlog_size))
            yield url, Path(directory)


def receive_singly(size: int, meter: Meter, *, has_store: bool = False) -> int:
    from ccrcore.durable import DurableQueue

    with (
        start_broker(size) as (url, directory),
        DurableQueue(url, "q", store=directory / "store.db" if has_store else None) as queue,
    ):
        total = 0
        queue.counts()  # connects
        with meter.measure_time(size):
            for _ in range(size):
                with queue.receive() as message:
                    total += message.body
        return total


def consume_with_pika(
    size: int, meter: Meter, *, batch_size: int = 1, has_inbox: bool = False
) -> int:
    """Acknowledge each batch. With `has_inbox`, first commit the id to SQLite, with fsync."""
    import msgspec
    import pika

    total = count = 0
    decode = msgspec.msgpack.Decoder().decode

    def handle_message(channel: Any, method: Any, properties: Any, body: bytes) -> None:
        nonlocal total, count
        total += decode(body)
        count += 1
        if has_inbox:
            db.execute("INSERT INTO inbox VALUES (?)", [properties.message_id])
        if count % batch_size == 0 or count == size:
            channel.basic_ack(method.delivery_tag, multiple=batch_size > 1)
        if count == size:
            channel.stop_consuming()

    with (
        start_broker(size) as (url, directory),
        closing(sqlite3.connect(directory / "inbox.db", autocommit=True)) as db,
        pika.BlockingConnection(pika.URLParameters(url)) as connection,
    ):
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("CREATE TABLE inbox (id TEXT PRIMARY KEY) WITHOUT ROWID")
        channel = connection.channel()
        channel.basic_qos(prefetch_count=PREFETCH_COUNT)
        with meter.measure_time(size):
            channel.basic_consume("q", handle_message)
            channel.start_consuming()
    return total
