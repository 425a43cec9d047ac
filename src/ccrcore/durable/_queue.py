"""The durable queue: validates and encodes messages, which a back end stores."""

# Public signatures name types that are not imported at run time.
from __future__ import annotations

import os
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from sqlite3 import Connection
from typing import TYPE_CHECKING, Any, NamedTuple, Self, get_args

from .. import Port
from .._core.base.threads import create_thread, start_thread
from .._core.common.aliases import Seconds
from .._core.common.signals import is_from_signal_handler
from .._support import arguments as _arguments
from .._support.locks import RLock
from .._support.recovery import repeat_after_signal
from ._async_receiver import AsyncReceiver
from ._backend import NO_PROPERTIES, Counts, MessageId, Outgoing, Settings, Shelf, StoredLetter
from ._codec import Codec
from ._feed import Feed
from ._location import connect_backend
from ._message import Message, Transaction, check_hook, release_messages
from ._offload import ThreadPool
from ._policy import RetryPolicy
from ._receiver import Receiver
from ._settlement import QueueState

if TYPE_CHECKING:
    from ..service import Endpoint
    from ._calls import QueueClient


MAX_NAME_BYTES = 200  # AMQP allows 255, and a broker's queues need suffixes
MAX_SIZE = 4 * 2**20
DEDUP_WINDOW = 24 * 3600
# A signal handler may call `close` while its thread holds a lock that a feed needs, as in logging.
FEED_STOP_TIMEOUT = 5.0
MIN_PRIORITY = -(2**31)
_DEFAULT_PRIORITY = 0
_DEFAULT_RETRY = RetryPolicy()

# `os.urandom` would release the GIL for each id. It seeds this generator, once in each process.
_id_generator = random.Random()
os.register_at_fork(after_in_child=_id_generator.seed)


class Letter(NamedTuple):
    """A poison message or a dead letter. `body` is None if `raw` cannot be decoded.

    `time` is that of the last failure or the expiry, in UTC, or None if it was not recorded.
    """

    id: str
    body: Any
    attempts: int
    reason: str
    raw: bytes
    traceback: str = ""
    time: datetime | None = None
    properties: Mapping[str, Any] = NO_PROPERTIES


class DurableQueue[T]:
    """A named queue in a SQLite file, or on the broker at an `amqp://` or `amqps://` URL.

    Any number of threads and processes may use one queue. `options` go to the back end.
    """

    def __init__(
        self,
        location: str | os.PathLike[str],
        name: str,
        *,
        retry: RetryPolicy = _DEFAULT_RETRY,
        lease: Seconds = 30,
        type: type[T] | Any = None,
        max_size: int = MAX_SIZE,
        dedup_window: Seconds = DEDUP_WINDOW,
        fsync: bool = True,
        create: bool = True,
        **options: Any,
    ) -> None:
        if not isinstance(retry, RetryPolicy):
            raise TypeError(f"retry must be a RetryPolicy, not {retry!r}")
        for option, value in (("fsync", fsync), ("create", create)):
            if not isinstance(value, bool):
                raise TypeError(f"{option} must be True or False, not {value!r}")
        self.name = _validate_label(name, "name")
        self.retry = retry
        self._codec = Codec(type, _arguments.validate_count(max_size, "max_size"))
        settings = Settings(
            retry,
            _arguments.validate_seconds(lease, "lease", allow_zero=False),
            _arguments.validate_seconds(dedup_window, "dedup_window"),
            fsync,
            create,
        )
        self._lock = RLock()  # guards `_feeds`, which does not change once the queue is closed
        self._feeds: list[Feed] = []
        self._state = QueueState(name)
        self._call_pool = ThreadPool("ccr-durable-call")
        self._backend = connect_backend(location, name, settings, options)
        self._receiver = Receiver(self._backend, self._state, self._codec)
        self._async_receiver = AsyncReceiver(self._receiver)

    def __repr__(self) -> str:
        return f"<DurableQueue {self.name!r}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, GeneratorExit):  # a coroutine that is being closed cannot wait
            self._close_in_background()
        else:
            await self.aclose()

    @repeat_after_signal
    def close(self) -> None:
        """Stops feeds and releases what is still leased. Waiting receivers get `Closed`.

        In a hook, or a signal handler that has interrupted the queue, it returns at once, and
        another thread finishes closing.
        """
        self._state.is_closed = True
        if self._lock.is_owned() or self._backend.is_reentrant_call():
            self._close_in_background()
        else:
            self._finish_closing()

    async def aclose(self) -> None:
        """Like `close`. If the caller is cancelled, closing continues in the background."""
        self._state.is_closed = True
        await ThreadPool("ccr-durable-close").start_call(self._finish_closing)

    def _close_in_background(self) -> None:
        self._state.is_closed = True
        start_thread(create_thread(self._finish_closing, "ccr-durable-close", daemon=False))

    def _finish_closing(self) -> None:
        with self._lock:
            feeds = self._feeds
        for feed in feeds:
            feed._stop_and_join(FEED_STOP_TIMEOUT)
        self._backend.close()

    def send(
        self,
        body: T,
        *,
        id: str | None = None,
        delay: Seconds | None = None,
        ttl: Seconds | None = None,
        priority: int = 0,
        connection: Connection | None = None,
    ) -> MessageId:
        """Returns the message's id once it is on disk. A repeat of a recent `id` is dropped.

        The lowest `priority` is delivered first. With `connection`, the message is part of the
        application's transaction on the queue's file, and is stored when that commits.
        """
        outgoing = self._create_outgoing(body, id, delay, ttl, priority)
        self._store((outgoing,), connection)
        return outgoing.id

    async def asend(
        self,
        body: T,
        *,
        id: str | None = None,
        delay: Seconds | None = None,
        ttl: Seconds | None = None,
        priority: int = 0,
    ) -> MessageId:
        """Like `send`. If the caller is cancelled, the message may or may not be stored."""
        outgoing = self._create_outgoing(body, id, delay, ttl, priority)
        await self._call_pool.call(partial(self._store, (outgoing,), None))
        return outgoing.id

    def send_many(
        self,
        bodies: Iterable[T],
        *,
        ids: Iterable[str] | None = None,
        delay: Seconds | None = None,
        ttl: Seconds | None = None,
        priority: int = 0,
        connection: Connection | None = None,
    ) -> list[MessageId]:
        """Sends all or none, with one write to disk."""
        batch = self._create_batch(bodies, ids, delay, ttl, priority)
        self._store(batch, connection)
        return [outgoing.id for outgoing in batch]

    async def asend_many(
        self,
        bodies: Iterable[T],
        *,
        ids: Iterable[str] | None = None,
        delay: Seconds | None = None,
        ttl: Seconds | None = None,
        priority: int = 0,
    ) -> list[MessageId]:
        batch = self._create_batch(bodies, ids, delay, ttl, priority)
        await self._call_pool.call(partial(self._store, batch, None))
        return [outgoing.id for outgoing in batch]

    def receive(self, timeout: Seconds | None = None) -> Message[T]:
        """Leases the next ready message, for use in a `with` block. Raises `TimeoutError`."""
        if messages := self._receiver.claim(1, _validate_timeout(timeout)):
            return messages[0]
        raise self._create_timeout_error(timeout)

    async def areceive(self, timeout: Seconds | None = None) -> Message[T]:
        """Like `receive`. If the caller is cancelled, it leases nothing and uses no attempt."""
        if messages := await self._async_receiver.claim(1, _validate_timeout(timeout)):
            return messages[0]
        raise self._create_timeout_error(timeout)

    def receive_many(self, limit: int, timeout: Seconds | None = None) -> Transaction[T]:
        """Waits for one message, then leases those that are ready, up to `limit`."""
        limit = _arguments.validate_count(limit, "limit")
        messages = self._receiver.claim(limit, _validate_timeout(timeout))
        if not messages:
            raise self._create_timeout_error(timeout)
        try:
            return Transaction(*messages)
        except BaseException:
            release_messages(messages)
            raise

    async def areceive_many(self, limit: int, timeout: Seconds | None = None) -> Transaction[T]:
        limit = _arguments.validate_count(limit, "limit")
        if messages := await self._async_receiver.claim(limit, _validate_timeout(timeout)):
            return Transaction(*messages)
        raise self._create_timeout_error(timeout)

    def feed(self, port: Port[Message[T]], *, prefetch: int = 16) -> Feed:
        """Posts messages to `port`, with at most `prefetch` unsettled at a time."""
        _arguments.validate_count(prefetch, "prefetch")
        with self._lock:
            self._state.check_open()
            feed = Feed(self._receiver, port, prefetch)
            self._feeds = [*(other for other in self._feeds if not other.task.done()), feed]
        return feed

    def client(
        self,
        service: type,
        *,
        headers: Mapping[str, Any] | None = None,
        within: Message[Any] | None = None,
        id: str | None = None,
        delay: Seconds | None = None,
        ttl: Seconds | None = None,
        priority: int = 0,
        connection: Connection | None = None,
    ) -> QueueClient:
        """Has a method for each one-way operation, which sends the call and returns its id.

        With `within`, calls are sent when that message commits. The rest is as for `send`.
        """
        from ._calls import QueueClient, get_calls

        if not isinstance(within, Message | None):
            raise TypeError(f"within must be a Message, not {type(within).__name__}")
        _check_connection(connection)
        if within is not None and connection is not None:
            raise ValueError("within and connection name different transactions; pass only one")
        _validate_priority(priority)
        calls = get_calls(service, self._codec.max_size)

        def send(call: Any, operation_name: str) -> MessageId:
            outgoing = self._create_outgoing(
                call, id, delay, ttl, priority, calls.codec, operation_name
            )
            if within is not None:
                return within._send(self._backend, outgoing)
            self._store((outgoing,), connection)
            return outgoing.id

        return QueueClient(calls, dict(headers or {}), send)

    def endpoint(self, service: type) -> Endpoint:
        """What `host.listen(queue)` adds to a host of `service`."""
        from ._calls import get_calls
        from ._endpoint import QueueEndpoint

        calls = get_calls(service, self._codec.max_size)
        return QueueEndpoint(Receiver(self._backend, self._state, calls.codec), calls)

    def transact[R](self, fn: Callable[[Connection], R]) -> R:
        """Runs `fn(connection)` in a transaction on the queue's file, and returns its result."""
        check_hook(fn)
        return self._backend.transact(fn)

    async def atransact[R](self, fn: Callable[[Connection], R]) -> R:
        check_hook(fn)
        return await self._call_pool.call(partial(self._backend.transact, fn))

    def counts(self) -> Counts:
        return self._backend.get_counts()

    def letters(self, shelf: Shelf, limit: int | None = None) -> list[Letter]:
        """Lists the "poison", "dead" or "unsent" shelf, oldest first."""
        limit = None if limit is None else _arguments.validate_count(limit, "limit")
        return list(
            map(self._create_letter, self._backend.list_letters(_validate_shelf(shelf), limit))
        )

    def requeue(self, shelf: Shelf, ids: Iterable[str] | None = None) -> int:
        """Makes those letters, or all, ready again with all their attempts. Returns how many."""
        return len(self._requeue_letters(shelf, ids))

    def _requeue_letters(self, shelf: Shelf, ids: Iterable[str] | None) -> list[str]:
        return self._backend.requeue(
            _validate_shelf(shelf), None if ids is None else _validate_ids(ids)
        )

    def purge(self, shelf: Shelf, ids: Iterable[str] | None = None) -> int:
        """Deletes those letters, or all. Returns how many."""
        return len(self._purge_letters(shelf, ids))

    def _purge_letters(self, shelf: Shelf, ids: Iterable[str] | None) -> list[str]:
        return self._backend.purge(
            _validate_shelf(shelf), None if ids is None else _validate_ids(ids)
        )

    def set_aside(self, id: str) -> bool:
        """Moves the message that a `PoisonMessage` names to poison, so that the rest can flow."""
        return self._backend.set_aside(_validate_label(id, "id"))

    def _store(self, batch: Sequence[Outgoing], connection: Connection | None) -> None:
        if connection is not None:
            _check_connection(connection)
        if self._state.is_closed:
            self._state.check_open()
        self._backend.send(batch, connection)

    def _create_batch(
        self,
        bodies: Iterable[T],
        ids: Iterable[str] | None,
        delay: Seconds | None,
        ttl: Seconds | None,
        priority: int,
    ) -> list[Outgoing]:
        if isinstance(bodies, str | bytes | Mapping):
            raise TypeError(f"bodies must be several bodies, not one {type(bodies).__name__}")
        bodies = list(bodies)
        id_list = [None] * len(bodies) if ids is None else _validate_ids(ids)
        if len(id_list) != len(bodies):
            raise ValueError(f"there are {len(bodies)} bodies but {len(id_list)} ids")
        return [
            self._create_outgoing(body, id, delay, ttl, priority)
            for body, id in zip(bodies, id_list, strict=True)
        ]

    def _create_outgoing(
        self,
        body: T,
        id: str | None,
        delay: Seconds | None,
        ttl: Seconds | None,
        priority: int,
        codec: Codec | None = None,
        id_scope: str = "",
    ) -> Outgoing:
        return Outgoing(
            MessageId(_generate_id() if id is None else _validate_label(id, "id")),
            (codec or self._codec).encode(body),
            0.0 if delay is None else _arguments.validate_seconds(delay, "delay"),
            None if ttl is None else _arguments.validate_seconds(ttl, "ttl", allow_zero=False),
            id is not None,
            0 if priority is _DEFAULT_PRIORITY else _validate_priority(priority),
            id_scope,
        )

    def _create_letter(self, stored: StoredLetter) -> Letter:
        try:
            body = self._codec.decode(stored.body, stored.content_type)
        except Exception as error:
            if is_from_signal_handler(error):
                raise
            body = None
        time = None if stored.time is None else datetime.fromtimestamp(stored.time, UTC)
        details = (stored.traceback, time, stored.properties)
        return Letter(stored.id, body, stored.attempts, stored.reason, stored.body, *details)

    def _create_timeout_error(self, timeout: Seconds | None) -> TimeoutError:
        return TimeoutError(f"receive from queue {self.name!r} timed out: timeout={timeout!r}")


def _generate_id() -> str:
    return _id_generator.getrandbits(128).to_bytes(16).hex()


def _validate_timeout(timeout: Seconds | None) -> float | None:
    return None if timeout is None else _arguments.validate_seconds(timeout, "timeout")


def _validate_priority(priority: int) -> int:
    return int(_arguments.validate_count(priority, "priority", MIN_PRIORITY))


def _check_connection(connection: object) -> None:
    if not isinstance(connection, Connection | None):
        raise TypeError(f"connection must be a sqlite3.Connection, not {type(connection).__name__}")


def _validate_label(value: str, name: str) -> str:
    """A queue's name or a message's id."""
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}")
    if not value.isprintable() or not 0 < len(value.encode()) <= MAX_NAME_BYTES:
        raise ValueError(f"{name} must be 1 to {MAX_NAME_BYTES} bytes of printable text")
    return value


def _validate_shelf(shelf: Shelf) -> Shelf:
    if shelf not in get_args(Shelf.__value__):
        raise ValueError(f'shelf must be "poison", "dead" or "unsent", not {shelf!r}')
    return shelf


def _validate_ids(ids: Iterable[str]) -> list[str]:
    if isinstance(ids, str):
        raise TypeError("ids must be several ids, not one str")
    return [_validate_label(id, "id") for id in ids]
