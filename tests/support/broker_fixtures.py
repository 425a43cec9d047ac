"""Fixtures for the tests of durable queues on RabbitMQ."""

import contextlib
import socket
import threading
import warnings
from urllib.parse import urlsplit

import pika
import pytest

from ccrcore.durable._amqp.fetcher import WARM_UP_COUNT
from support.broker import HOST
from support.durable import Location, consume


@pytest.fixture
def location(broker_url):
    """A broker location with no local store."""
    return Location(broker_url, {})


@pytest.fixture
def channel(broker_url):
    """A pika channel, with which a test acts as another program."""
    # Its replacement, `pika.Connection`, leaves sockets to the garbage collector.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        connection = pika.BlockingConnection(pika.URLParameters(broker_url))
    with connection:
        channel = connection.channel()
        channel.confirm_delivery()
        yield channel


@pytest.fixture
def proxy(broker_url):
    with contextlib.closing(Proxy(broker_url)) as proxy:
        yield proxy


def get_virtual_host(url):
    return url.rsplit("/", 1)[1]


def set_policy(broker, url, pattern, definition):
    policy = {"pattern": pattern, "definition": definition}
    broker.api("PUT", f"policies/{get_virtual_host(url)}/test", policy)


def inspect_queue(channel, name="jobs"):
    """Returns a reply with `message_count` and `consumer_count`."""
    return channel.queue_declare(name, passive=True).method


def consume_until_prefetching(queue):
    """Returns the bodies consumed. The queue needs a backlog of several hundred."""
    bodies = consume(queue, WARM_UP_COUNT)
    while not queue._backend._leases.list_buffered():
        bodies += consume(queue)
    return bodies


@contextlib.contextmanager
def raise_memory_alarm(broker):
    broker.run_ctl("set_vm_memory_high_watermark", "0.000001")
    try:
        yield
    finally:
        broker.run_ctl("set_vm_memory_high_watermark", "0.6")


class Proxy:
    """A loopback relay to the test broker. While `is_forwarding` is clear, it delivers nothing."""

    def __init__(self, url):
        self._port = urlsplit(url).port
        self._listener = socket.create_server((HOST, 0))
        self._sockets, self._threads = [], []
        self.url = url.replace(f":{self._port}/", f":{self._listener.getsockname()[1]}/")
        self.is_forwarding = threading.Event()
        self.is_forwarding.set()
        self._start_thread(self._accept_connections)

    def close(self):
        self.is_forwarding.set()
        self._port = None
        self._threads[0].join()
        for stream in self._sockets:
            with contextlib.suppress(OSError):
                stream.shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join()
        for stream in (*self._sockets, self._listener):
            stream.close()

    def _start_thread(self, target, *args):
        self._threads.append(thread := threading.Thread(target=target, args=args, daemon=True))
        thread.start()

    def _accept_connections(self):
        while port := self._port:
            with contextlib.suppress(TimeoutError):
                self._listener.settimeout(0.05)
                client = self._listener.accept()[0]
                server = socket.create_connection((HOST, port))
                self._sockets += client, server
                self._start_thread(self._forward_bytes, client, server)
                self._start_thread(self._forward_bytes, server, client)

    def _forward_bytes(self, source, destination):
        with contextlib.suppress(OSError):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                self.is_forwarding.wait()
                destination.sendall(data)
            destination.shutdown(socket.SHUT_WR)
