"""Connecting in the background, with backoff, and declaring the queues on each new connection."""

import contextlib
import logging
import random
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from pika import spec

from ... import Closed
from ..._core.base.signal_safety import call_uninterrupted
from ..._core.base.threads import create_thread, start_thread
from ..._support.locks import RLock
from .._errors import QueueNotFound, StorageError
from .address import Address
from .latch import Latch
from .topology import Topology
from .transport import BrokerConnection, Channel, Fault, Unavailable

# RabbitMQ saves new queues' names at the first half-second tick that finds no more of them. Killed
# before that, it restarts them empty, confirmed messages included. AMQP cannot ask if it has saved.
QUEUE_SAVE_DELAY = 1.5
_MIN_BACKOFF, _MAX_BACKOFF = 0.05, 2.0

_log = logging.getLogger("ccrcore")
_random = random.SystemRandom()


@contextlib.contextmanager
def open_channel(connection: BrokerConnection) -> Iterator[Channel]:
    channel = connection.open_channel()
    try:
        yield channel
    finally:
        channel.close()


def try_call(connection: BrokerConnection, *methods: Any) -> list[Any] | Fault:
    """Returns the replies, or the fault with which the broker refused one of the methods."""
    with open_channel(connection) as channel:
        try:
            return [method for method, _, _ in channel.call_many(methods)]
        except StorageError:
            if channel.fault is None or connection.fault:
                raise
            return channel.fault


def count_messages(connection: BrokerConnection, queue: str) -> int | None:
    """The number of ready messages, or None if there is no such queue."""
    replies = try_call(connection, spec.Queue.Declare(queue=queue, passive=True))
    return None if _is_not_found(replies) else int(_unwrap(replies)[0].message_count)


def has_exchange(connection: BrokerConnection, name: str) -> bool:
    replies = try_call(connection, spec.Exchange.Declare(exchange=name, passive=True))
    return not _is_not_found(replies) and bool(_unwrap(replies))


def declare_exchange(connection: BrokerConnection, name: str) -> None:
    if not has_exchange(connection, name):
        _unwrap(try_call(connection, spec.Exchange.Declare(exchange=name, durable=True)))


def check_main_queue(connection: BrokerConnection, topology: Topology) -> None:
    """Raises unless the main queue exists and is usable, and sets `topology.is_foreign`."""
    name = topology.main_queue
    if count_messages(connection, name) is None:
        raise QueueNotFound(f"the broker at {connection.address} has no queue {name!r}")
    # AMQP cannot read a queue's arguments, but a refused declaration names one that differs.
    is_foreign = isinstance(_try_declare(connection, name, topology.declarations[name]), Fault)
    if is_foreign:
        fault = _try_declare(connection, name, {"x-queue-type": "quorum"})
        pattern = "inequivalent arg '(x-queue-type|durable|auto_delete)'|RESOURCE_LOCKED"
        if isinstance(fault, Fault) and re.search(pattern, fault.text):
            raise StorageError(f"{fault.text}; queue {name!r} must be a quorum queue")
    topology.is_foreign = is_foreign


def declare_queues(connection: BrokerConnection, topology: Topology) -> None:
    """Declares the queues that are missing, and returns once they would survive a kill."""
    queues = topology.declarations
    probes: list[Any] = [spec.Queue.Declare(queue=queue, passive=True) for queue in queues]
    # That the queues exist is not enough: another process may have only just declared them.
    probes.append(spec.Exchange.Declare(exchange=topology.saved_marker, passive=True))
    if not isinstance(try_call(connection, *probes), Fault):
        check_main_queue(connection, topology)
        return
    if count_messages(connection, topology.main_queue) is not None:
        check_main_queue(connection, topology)
    for queue, arguments in queues.items():
        if count_messages(connection, queue) is None:
            _unwrap(_try_declare(connection, queue, arguments))
    check_main_queue(connection, topology)
    time.sleep(QUEUE_SAVE_DELAY)
    declare_exchange(connection, topology.saved_marker)


def _try_declare(
    connection: BrokerConnection, queue: str, arguments: dict[str, Any]
) -> list[Any] | Fault:
    return try_call(connection, spec.Queue.Declare(queue=queue, durable=True, arguments=arguments))


def _is_not_found(replies: list[Any] | Fault) -> bool:
    return isinstance(replies, Fault) and replies.code == spec.NOT_FOUND


def _unwrap(replies: list[Any] | Fault) -> list[Any]:
    if isinstance(replies, Fault):
        raise replies.to_error()
    return replies


class Session(Protocol):
    """What a `Reconnector` keeps: an object with a channel that must stay open."""

    channel: Channel


class Reconnector[S: Session]:
    """Connects on demand. After a failure it repeats the error during a backoff, which doubles."""

    def __init__(
        self, address: Address, name: str, create_session: Callable[[BrokerConnection], S]
    ) -> None:
        self._address = address
        self._name = name
        self._create_session = create_session
        self._lock = RLock()  # guards the rest; nothing blocks under it
        self._session: S | None = None
        self._connection: BrokerConnection | None = None
        self._attempt: Latch | None = None  # set when the attempt in progress ends
        self._is_closed = False
        self._failure: tuple[type[StorageError], str] | None = None
        self._backoff = _MIN_BACKOFF
        self.retry_time = 0.0

    def is_locked_in_current_thread(self) -> bool:
        """Whether this thread holds its lock, or that of its connection."""
        connection = self._connection
        return self._lock.is_owned() or (connection is not None and connection.lock.is_owned())

    def get_open_session(self) -> S | None:
        session = self._session
        return session if session and session.channel.fault is None else None

    def connect(self, deadline: float) -> S:
        """Returns the open session, or waits until `deadline` for a new one."""
        with self._lock:
            self._check_open()
            if session := self.get_open_session():
                return session
            if self._attempt is None and time.monotonic() >= self.retry_time:
                call_uninterrupted(self._start_attempt)
            attempt = self._attempt
        if attempt and not attempt.wait(deadline):
            raise Unavailable(f"the broker at {self._address}: timed out connecting")
        with self._lock:
            self._check_open()
            if self._failure:
                raise self._failure[0](self._failure[1])
            assert self._session
            return self._session

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._attempt:
                self._attempt.set()
            connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _check_open(self) -> None:
        if self._is_closed:
            raise Closed(f"queue {self._name!r} is closed")

    def _start_attempt(self) -> None:
        start_thread(create_thread(self._run_attempt, "ccr-connect"))
        self._attempt = Latch()

    def _run_attempt(self) -> None:
        """Has a thread of its own, because no timeout bounds a name lookup."""
        session, failure = None, None
        try:
            session = self._open_session()
        except Exception as error:
            failure = type(error) if isinstance(error, StorageError) else StorageError, str(error)
            if isinstance(error, Unavailable) and not (self._failure or self._is_closed):
                _log.warning("queue %r cannot reach %s", self._name, error)
        with self._lock:
            self._failure = failure
            if failure:
                self.retry_time = time.monotonic() + self._backoff * _random.uniform(0.5, 1)
                self._backoff = min(2 * self._backoff, _MAX_BACKOFF)
            else:
                self._session, self._backoff = session, _MIN_BACKOFF
            assert self._attempt
            self._attempt.set()
            self._attempt = None

    def _open_session(self) -> S:
        if previous := self._connection:
            previous.close()
        connection = BrokerConnection(self._address)
        try:
            with self._lock:
                self._check_open()
                self._connection = connection
            return self._create_session(connection)
        except BaseException:
            connection.close()
            raise
