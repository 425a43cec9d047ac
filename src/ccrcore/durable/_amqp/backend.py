"""One queue on a broker, with or without a local store."""

import contextlib
import os
import ssl
import time
from collections.abc import Callable, Sequence
from functools import partial
from sqlite3 import Connection
from typing import cast

from ... import Closed, Deadlock, Port
from ..._core.base.signal_safety import call_uninterrupted
from ..._core.base.threads import create_thread, start_thread
from ..._support.locks import RLock
from .._backend import (
    MIN_CLAIM_TIMEOUT,
    Backend,
    Counts,
    Delivery,
    Failure,
    Hook,
    Outgoing,
    Settings,
    Shelf,
    StoredLetter,
)
from .._errors import LeaseLost, StorageError
from .address import Address
from .connection import Reconnector, check_main_queue, count_messages, declare_queues
from .delivery import AmqpDelivery, UnackedMessage, ack_messages, get_channels
from .envelope import Envelope
from .fetcher import BUFFER_TIMEOUT, Fetcher
from .latch import Latch
from .leases import Claim, Leases
from .letters import Browser
from .mover import Move, Mover
from .publisher import Publisher
from .routing import Router
from .session import ConsumerSession
from .store import AlreadyHandled, Store
from .topology import Topology
from .transport import REPLY_TIMEOUT, BrokerConnection, Unavailable

OPEN_TIMEOUT = 30.0
RELEASE_TIMEOUT = 3.0  # for `close` to return the messages that it holds
# The broker waits at least 2 s for a heartbeat, so a prefetched message this new is still leased.
_FRESH_AGE = 1.0


def connect(
    location: str,
    name: str,
    settings: Settings,
    *,
    store: str | os.PathLike[str] | None = None,
    tls: ssl.SSLContext | None = None,
) -> AmqpBackend:
    path = None if store is None else os.fsdecode(store)
    return AmqpBackend(Address(location, settings.lease, tls), name, settings, path)


class AmqpBackend(Backend):
    def __init__(self, address: Address, name: str, settings: Settings, path: str | None) -> None:
        self.name = name
        self._pid = os.getpid()
        self._can_create = settings.create
        self._topology = topology = Topology(name)
        self._router = Router(topology, settings.retry)
        self._sessions = Reconnector(address, name, self._create_consumer_session)
        self._publishers = Reconnector(address, name, self._create_publisher)
        self._close_lock = RLock()  # guards `_close_latch`
        self._close_latch: Latch | None = None  # set when closing has finished
        self._store: Store | None = None
        try:
            with contextlib.suppress(*([] if path is None else [Unavailable])):
                self._publishers.connect(time.monotonic() + OPEN_TIMEOUT)
            if path is not None:
                self._store = Store(path, str(address), settings, topology, self._publishers)
        except BaseException:
            self._publishers.close()
            raise
        self._mover = mover = Mover(name, self._publishers)
        self._leases = Leases(self, mover, settings.retry.attempts)
        self._browser = Browser(topology, mover, self._sessions, self._publishers)
        find_handled = self._store.find_handled if self._store else None
        self._fetcher = Fetcher(
            topology,
            self._router,
            self._leases,
            mover,
            self._sessions,
            find_handled,
            settings.lease,
        )

    def send(self, messages: Sequence[Outgoing], connection: Connection | None = None) -> None:
        self._check_usable()
        if self._store or connection is not None:
            self._require_store().send(messages, connection)
            return
        deadline = time.monotonic() + REPLY_TIMEOUT
        envelopes = [Envelope.from_outgoing(message) for message in messages]
        publisher = self._publishers.connect(deadline)
        route = self._topology.route_message
        publisher.publish([route(envelope, self.name) for envelope in envelopes], deadline)

    def claim(
        self, limit: int, timeout: float | None, stop: Port[None] | None = None
    ) -> Sequence[Delivery]:
        self._check_usable()
        if stop is not None and stop.closed:
            return []
        claim = Claim(limit, timeout)
        try:
            self._leases.claim(claim, stop)
        except BaseException:
            self._leases.restore(claim)
            raise
        return claim.deliveries

    def can_commit_with(self, other: Backend) -> bool:
        if not isinstance(other, AmqpBackend):
            return False
        return self._require_store().writer is other._require_store().writer

    def commit(
        self,
        deliveries: Sequence[Delivery],
        sends: Sequence[tuple[Backend, Outgoing]],
        hooks: Sequence[Hook],
    ) -> None:
        self._check_usable()
        leases = cast(Sequence[AmqpDelivery], deliveries)
        messages = [lease.message for lease in leases]
        for lease in leases:
            if not (lease.message.is_unacked and lease.message in _get_owner(lease)._leases.leased):
                _get_owner(lease)._check_usable()
                raise self._build_lease_error()
        is_recorded = bool(self._store or sends or hooks)
        needs_ping = not self._leases.can_bypass_fetcher or (
            time.monotonic() - messages[0].arrival_time > _FRESH_AGE
        )
        if is_recorded:
            if needs_ping:
                self._check_channels(messages)
            self._record_commit(leases, sends, hooks)
        try:
            ack_messages(messages)
        finally:
            for lease in leases:
                _get_owner(lease)._leases.finish(lease, len(leases))
        if needs_ping and not is_recorded:  # then the acknowledgement is the whole commit
            self._check_channels(messages)

    def abort(self, deliveries: Sequence[Delivery], failure: Failure) -> None:
        self._move(deliveries, partial(self._router.route_failure, failure=failure), REPLY_TIMEOUT)

    def release(self, deliveries: Sequence[Delivery]) -> None:
        self._move(deliveries, self._router.route_release, MIN_CLAIM_TIMEOUT)

    def quarantine(self, delivery: Delivery, failure: Failure) -> None:
        route = partial(self._router.route_quarantine, failure=failure)
        with contextlib.suppress(Unavailable):  # the mover keeps trying, and `receive` goes on
            self._move([delivery], route, MIN_CLAIM_TIMEOUT)

    def set_aside(self, id: str) -> bool:
        self._check_usable()
        deadline = time.monotonic() + REPLY_TIMEOUT
        self._fetcher.flush(deadline)
        self._mover.wait_for(self._mover.submit([]), deadline)
        if self._browser.set_aside(id):
            return True
        time.sleep(5 * BUFFER_TIMEOUT)  # the broker may have pushed it to an idle receiver
        self._mover.wait_for(self._mover.submit([]), deadline)
        return self._browser.set_aside(id)

    def transact[T](self, work: Callable[[Connection], T]) -> T:
        self._check_usable()
        return self._require_store().outbox.transact(work)

    def get_counts(self) -> Counts:
        """Reads in the direction that messages travel, so as to miss few that are moving."""
        self._check_usable()
        topology = self._topology
        connection = self._sessions.connect(time.monotonic() + REPLY_TIMEOUT).connection

        def count(*queues: str) -> int:
            return sum(count_messages(connection, queue) or 0 for queue in queues)

        pending_count, expired_count = self._store.count_outbox() if self._store else (0, 0)
        return Counts(
            delayed=pending_count + count(*topology.delay_queues.values()),
            ready=count(*reversed(topology.ready_queues)) + self._fetcher.count_unclaimed(),
            leased=len(self._leases.list_leased()),
            poison=count(topology.dead_letter_queues["poison"]),
            dead=expired_count + count(topology.dead_letter_queues["dead"]),
        )

    def list_letters(self, shelf: Shelf, limit: int | None) -> list[StoredLetter]:
        self._check_usable()
        if shelf == "unsent":
            return self._store.list_unsent(limit) if self._store else []
        return self._browser.list_letters(shelf, limit)

    def requeue(self, shelf: Shelf, ids: Sequence[str] | None) -> list[str]:
        self._check_usable()
        if shelf == "unsent":
            return self._store.requeue_unsent(ids) if self._store else []
        return self._browser.requeue(shelf, ids)

    def purge(self, shelf: Shelf, ids: Sequence[str] | None) -> list[str]:
        self._check_usable()
        if shelf == "unsent":
            return self._store.purge_unsent(ids) if self._store else []
        envelopes = self._browser.purge(shelf, ids)
        if self._store and envelopes:
            self._store.delete_ids(envelopes)
        return [envelope.id for envelope in envelopes]

    def is_reentrant_call(self) -> bool:
        if self._leases.lock.is_owned() or self._close_lock.is_owned():
            return True
        if self._browser.lock.is_owned():
            return True
        if (
            self._sessions.is_locked_in_current_thread()
            or self._publishers.is_locked_in_current_thread()
        ):
            return True
        return self._store is not None and self._store.outbox.is_reentrant_call()

    def close(self) -> None:
        if self._pid != os.getpid():
            return
        if self.is_reentrant_call():
            raise self._build_deadlock_error()
        with self._close_lock:
            if self._close_latch is None:
                call_uninterrupted(self._start_closing)
        assert self._close_latch
        self._close_latch.wait(float("inf"))  # each step has a timeout

    def _start_closing(self) -> None:
        """On another thread, where no signal handler can interrupt it."""
        self._close_latch = Latch()
        try:
            start_thread(create_thread(self._close_parts, "ccr-close"))
        except RuntimeError:  # the interpreter is finalizing
            self._close_parts()

    def _close_parts(self) -> None:
        assert self._close_latch
        with contextlib.ExitStack() as steps:
            steps.callback(self._close_latch.set)
            steps.callback(self._mover.stop)
            steps.callback(self._publishers.close)
            if self._store:
                steps.callback(self._store.close)
            steps.callback(self._fetcher.join, time.monotonic() + RELEASE_TIMEOUT)
            steps.callback(self._sessions.close)
            self._leases.close()
            if self._sessions.get_open_session():
                # If this fails, the end of the connection returns them, as a crash would.
                deadline = time.monotonic() + RELEASE_TIMEOUT
                self._fetcher.join(deadline)
                self._mover.wait_for(self._mover.submit([]), deadline)

    def _create_publisher(self, connection: BrokerConnection) -> Publisher:
        (declare_queues if self._can_create else check_main_queue)(connection, self._topology)
        return Publisher(connection)

    def _create_consumer_session(self, connection: BrokerConnection) -> ConsumerSession:
        (declare_queues if self._can_create else check_main_queue)(connection, self._topology)
        return ConsumerSession(connection, self._topology, is_declared=self._can_create)

    def _check_usable(self) -> None:
        if self._pid != os.getpid():
            raise RuntimeError("a queue does not survive a fork: open it again in this process")
        if self.is_reentrant_call():
            raise self._build_deadlock_error()
        if self._close_latch:
            raise Closed(f"queue {self.name!r} is closed")

    def _require_store(self) -> Store:
        if self._store is None:
            raise ValueError(
                f"queue {self.name!r} is on a broker, so a transaction needs a local file: "
                "open it with store=PATH"
            )
        return self._store

    def _build_deadlock_error(self) -> Deadlock:
        return Deadlock(
            f"queue {self.name!r} cannot be used from a hook, "
            "or from a signal handler that interrupts one of its calls"
        )

    def _build_lease_error(self) -> LeaseLost:
        return LeaseLost(f"the connection that held a message of {self.name!r} has ended")

    def _check_channels(self, messages: Sequence[UnackedMessage]) -> None:
        """A process that was paused detects its disconnection only with a ping."""
        if not all(channel.ping() for channel in get_channels(messages)):
            raise self._build_lease_error()

    def _move(
        self,
        deliveries: Sequence[Delivery],
        route: Callable[[UnackedMessage], Move],
        timeout: float,
    ) -> None:
        """Waits up to `timeout`. After that, or after an error, the move ends in the background."""
        self._check_usable()
        messages = [lease.message for lease in cast(Sequence[AmqpDelivery], deliveries)]
        job = self._leases.move(messages, route)
        if self._mover.wait_for(job, time.monotonic() + timeout) and job.error:
            raise Unavailable(job.error)

    def _record_commit(
        self,
        leases: Sequence[AmqpDelivery],
        sends: Sequence[tuple[Backend, Outgoing]],
        hooks: Sequence[Hook],
    ) -> None:
        """The commit itself. If the acks are lost after it, the inbox drops the redeliveries."""
        try:
            self._require_store().commit(
                [(_get_owner(each)._require_store(), each.message.envelope) for each in leases],
                [(cast(AmqpBackend, target)._require_store(), each) for target, each in sends],
                hooks,
            )
        except AlreadyHandled:
            for lease in leases:  # none has failed, and the duplicates are dropped when they return
                with contextlib.suppress(StorageError):
                    lease.source.release([lease])
            raise LeaseLost(f"another consumer committed a message of {self.name!r}") from None


def _get_owner(delivery: Delivery) -> AmqpBackend:
    return delivery.source  # type: ignore[return-value]
