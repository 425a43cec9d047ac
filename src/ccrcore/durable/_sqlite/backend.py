"""One queue in a SQLite file."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from sqlite3 import Connection
from typing import Any, cast

from ... import Closed, Port, choice, when_closed
from ..._core.base.signal_safety import call_uninterrupted
from ..._core.common.signals import is_from_signal_handler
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
from .._errors import LeaseLost, PoisonMessage, QueueNotFound
from . import schema
from .file import LockTimeout, translate_error
from .leases import Leases, SqliteDelivery, Update
from .letters import Letters
from .rows import Claim, Receipt, Rows
from .user_code import run_in_transaction
from .writer import Writer, open_writer

_MAX_WAIT = 3600.0  # keeps a far deadline within the range of a timeout
_LAST_TRY_TIMEOUT = 0.01  # for the poll that follows the end of a wait


def connect(
    location: str, name: str, settings: Settings, *, is_exclusive: bool = False
) -> SqliteBackend:
    """With `is_exclusive`, one batch is leased at a time, whatever the number of consumers."""
    if location in ("", ":memory:"):
        raise ValueError(f"a durable queue needs a file, not {location!r}")
    if not settings.create and not os.path.exists(location):
        raise QueueNotFound(f"there is no file {location}")
    writer = open_writer(location)
    try:
        _open_queue(writer, name, settings.create)
        return SqliteBackend(writer, name, settings, is_exclusive)
    except BaseException:
        writer.close()
        raise


def _open_queue(writer: Writer, name: str, create: bool) -> None:
    """Writes nothing if the queue exists, so it does not wait for the application."""
    has_queue = partial(schema.has_queue, path=writer.path, name=name)
    if not create and not writer.read(has_queue):
        raise QueueNotFound(f"{writer.path} has no queue {name!r}")
    writer.open_file()
    if not writer.read(has_queue):
        writer.run(partial(schema.add_queue, name=name), sync=False)


class SqliteBackend(Backend):
    def __init__(self, writer: Writer, name: str, settings: Settings, is_exclusive: bool) -> None:
        self.name = name
        self.writer = writer
        self.rows = Rows(writer.path, name, settings, is_exclusive)
        self._settings = settings
        self._close_lock = RLock()  # held for the whole of `close`; taken before `_lock`
        self._lock = RLock()  # guards changes of the next two
        self._is_closed = False
        self._leases: Leases | None = None  # created by the first claim
        self._active_claims: set[int] = set()  # each may have leased rows that are not in `_leases`
        # The isolated message that is leased, and until when it excludes others. Claim jobs set it.
        self._isolated: tuple[Receipt, float] | None = None
        self._expects_ready = False  # a hint: the last claim succeeded, so the next skips the poll
        self._wakeup_port: Port[None] = Port(1)  # an item makes one idle receiver poll
        writer.add_wakeup_port(name, self._wakeup_port)

    def send(self, messages: Sequence[Outgoing], connection: Connection | None = None) -> None:
        if connection is None:
            self._write(lambda db: self.rows.insert(db, messages))
            self.writer.notify_receivers(self.name)
        else:
            self._check_open()
            insert = partial(self.rows.insert, messages=messages)
            run_in_transaction(connection, self.writer.path, insert)

    def claim(
        self, limit: int, timeout: float | None, stop: Port[None] | None = None
    ) -> Sequence[Delivery]:
        try:
            return self._claim(limit, timeout, stop)
        except BaseException:
            self._wakeup_port.try_post(None)  # it may have taken a wake-up that others need
            raise

    def _claim(
        self, limit: int, timeout: float | None, stop: Port[None] | None
    ) -> Sequence[Delivery]:
        start = time.monotonic()
        deadline = math.inf if timeout is None else start + timeout
        lock_deadline = start + MIN_CLAIM_TIMEOUT
        has_waited = False
        while True:
            try:
                self._check_open()
                delay = 0.0 if self._expects_ready else self._poll(lock_deadline)
                if delay <= 0 and (deliveries := self._try_claim(limit, lock_deadline, has_waited)):
                    return deliveries
            except LockTimeout:
                delay = 0.0
            remaining = deadline - time.monotonic()
            if delay > 0 and remaining > 0:
                has_waited = True
                self._wait_for_change(min(delay, remaining, _MAX_WAIT), stop)
            if remaining <= 0 or (stop is not None and stop.closed):
                if has_waited:
                    self._wakeup_port.try_post(None)
                return []
            now = time.monotonic()
            lock_deadline = min(now + MIN_CLAIM_TIMEOUT, max(deadline, now + _LAST_TRY_TIMEOUT))

    def can_commit_with(self, other: Backend) -> bool:
        return isinstance(other, SqliteBackend) and other.writer is self.writer

    def commit(
        self,
        deliveries: Sequence[Delivery],
        sends: Sequence[tuple[Backend, Outgoing]],
        hooks: Sequence[Hook],
    ) -> None:
        receipts = _get_receipts(deliveries)
        outgoing: dict[SqliteBackend, list[Outgoing]] = {}
        for target, message in sends:
            outgoing.setdefault(cast(SqliteBackend, target), []).append(message)
        sources = {cast(SqliteBackend, delivery.source) for delivery in deliveries}

        def work(db: Connection) -> None:
            if not self.rows.remove(db, receipts):
                for source in sources:
                    source._check_open()  # closing has released it
                raise LeaseLost(f"a lease in queue {self.name!r} expired before its commit")
            for target, messages in outgoing.items():
                target.rows.insert(db, messages)
            for hook in hooks:
                self.writer.call_user(hook, db)

        self._check_open()
        sync = any(backend._settings.fsync for backend in (*sources, *outgoing))
        self.writer.run(work, sync=sync, has_user_code=bool(hooks))
        for source in sources:
            source._discard_leases(receipts)
        for target in outgoing:
            self.writer.notify_receivers(target.name)

    def abort(self, deliveries: Sequence[Delivery], failure: Failure) -> None:
        receipts = _get_receipts(deliveries)
        self._end_leases(receipts, lambda db: self.rows.abort(db, receipts, failure))

    def release(self, deliveries: Sequence[Delivery]) -> None:
        receipts = _get_receipts(deliveries)
        self._end_leases(receipts, lambda db: self.rows.release(db, receipts))

    def quarantine(self, delivery: Delivery, failure: Failure) -> None:
        receipts = _get_receipts([delivery])
        self._end_leases(receipts, lambda db: self.rows.quarantine(db, receipts, failure))

    def set_aside(self, id: str) -> bool:
        return self._write(lambda db: self.rows.set_aside(db, id))

    def transact[T](self, work: Callable[[Connection], T]) -> T:
        return self._write(lambda db: self.writer.call_user(work, db), has_user_code=True)

    def get_counts(self) -> Counts:
        self._check_open()
        return self.writer.read(self.rows.read_counts)

    def list_letters(self, shelf: Shelf, limit: int | None) -> list[StoredLetter]:
        self._check_open()
        return self.writer.read(partial(Letters(self.name, shelf, self.rows).read, limit=limit))

    def requeue(self, shelf: Shelf, ids: Sequence[str] | None) -> list[str]:
        requeued_ids = self._write(partial(Letters(self.name, shelf, self.rows).requeue, ids=ids))
        self.writer.notify_receivers(self.name)
        return requeued_ids

    def purge(self, shelf: Shelf, ids: Sequence[str] | None) -> list[str]:
        return self._write(partial(Letters(self.name, shelf, self.rows).purge, ids=ids))

    def is_reentrant_call(self) -> bool:
        return not self.writer.is_inherited and (
            self._close_lock.is_owned() or self.writer.is_reentrant_call()
        )

    def close(self) -> None:
        if not self.writer.is_inherited:
            self.writer.check_usable()
            call_uninterrupted(self._close)

    def _close(self) -> None:
        with self._close_lock, contextlib.ExitStack() as steps:
            with self._lock:
                if self._is_closed:
                    return
                self._is_closed = True
            self._wakeup_port.try_post(None)  # each receiver passes it on as it leaves
            steps.callback(self.writer.close)
            steps.callback(self.writer.remove_wakeup_port, self.name, self._wakeup_port)
            if self._leases is not None:
                # A claim job that starts from now on finds the queue closed.
                self._leases.close(may_hold_leases=bool(self._active_claims))

    def _check_open(self) -> None:
        if self._is_closed:
            raise Closed(f"queue {self.name!r} is closed")

    def _write[T](self, work: Callable[[Connection], T], has_user_code: bool = False) -> T:
        self._check_open()
        return self.writer.run(work, sync=self._settings.fsync, has_user_code=has_user_code)

    def _poll(self, deadline: float) -> float:
        """Seconds until a claim may find something to do."""
        read = partial(self.rows.read_next_due, takes_isolated=self._can_take_isolated())
        return self.writer.read(read, deadline) - time.time()

    def _wait_for_change(self, timeout: float, stop: Port[None] | None) -> None:
        self.writer.watch_for_changes()
        port = self._wakeup_port
        try:
            if stop is None:
                port.take(timeout)
            else:
                choice(port, when_closed(stop)).wait(timeout)
        except TimeoutError as error:
            if is_from_signal_handler(error):
                raise

    def _try_claim(self, limit: int, deadline: float, has_waited: bool) -> list[SqliteDelivery]:
        leases = self._leases or call_uninterrupted(self._start_leases)
        number = next(leases.claim_numbers)
        deliveries: list[SqliteDelivery] = []
        try:
            self._active_claims.add(number)
            # A claim need not wait for the disk: once written, it outlives this process.
            work = partial(self._claim_rows, leases.consumer_id, limit, number)
            rows = self.writer.run(work, sync=False, deadline=deadline)
            if isinstance(rows, PoisonMessage):
                raise rows
            for seq, id, body, attempts, _, _ in rows:
                delivery = SqliteDelivery(self, id, body, attempts + 1)
                delivery.receipt = (seq, number)
                deliveries.append(delivery)
                leases.add(delivery)
            self._expects_ready = bool(rows)
            if rows and has_waited:  # more may be ready, for the next idle receiver
                self._wakeup_port.try_post(None)
            self._active_claims.discard(number)
        except BaseException as error:
            if not isinstance(error, LockTimeout | PoisonMessage | Closed):
                leases.defer(partial(self.rows.release_claim, number=number))
                leases.discard(_get_receipts(deliveries))
            self._active_claims.discard(number)
            raise
        return deliveries

    def _start_leases(self) -> Leases:
        self.writer.check_usable()
        with self._lock:
            self._check_open()
            if self._leases is None:
                try:
                    self._leases = Leases(self.writer, self.name, self.rows, self._settings.lease)
                except OSError as error:
                    raise translate_error(error, self.writer.path) from error
            return self._leases

    def _claim_rows(
        self, consumer_id: int, limit: int, number: int, db: Connection
    ) -> list[Any] | PoisonMessage:
        self._check_open()
        is_repeated = self._isolated is not None and self._isolated[0][1] == number
        claim = Claim(number, consumer_id, limit, is_repeated or self._can_take_isolated())
        rows = self.rows.claim(db, claim)
        if isinstance(rows, list) and rows and rows[0][4] == schema.ISOLATED:
            self._isolated = ((rows[0][0], number), time.monotonic() + self._settings.lease)
        return rows

    def _can_take_isolated(self) -> bool:
        if (isolated := self._isolated) is None or self._leases is None:
            return True
        receipt, deadline = isolated
        # In this order, because a claim adds its receipt before it stops being active.
        is_leased = receipt[1] in self._active_claims or self._leases.has_receipt(receipt)
        return not is_leased or deadline < time.monotonic()

    def _discard_leases(self, receipts: Sequence[Receipt]) -> None:
        assert self._leases is not None
        self._leases.discard(receipts)
        if (isolated := self._isolated) and isolated[0] in receipts:
            self._wakeup_port.try_post(None)

    def _end_leases(self, receipts: Sequence[Receipt], update: Update) -> None:
        """Does not wait for a busy file, so that a timeout or a shutdown is not delayed.

        It needs no sync: after a power cut the lease expires instead.
        """
        self.writer.check_usable()
        self._check_open()
        assert self._leases is not None
        try:
            self.writer.run(update, sync=False, deadline=time.monotonic() + MIN_CLAIM_TIMEOUT)
        except BaseException as error:
            self._leases.defer(update)
            if not isinstance(error, LockTimeout):
                raise
        finally:
            self._discard_leases(receipts)
        self.writer.notify_receivers(self.name)


def _get_receipts(deliveries: Sequence[Delivery]) -> list[Receipt]:
    return [delivery.receipt for delivery in cast(Sequence[SqliteDelivery], deliveries)]
