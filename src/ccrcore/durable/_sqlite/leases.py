"""The leases that one queue object holds, and the threads that keep them or end them."""

import itertools
import logging
import threading
import time
import weakref
from _queue import SimpleQueue  # the standard one, even after install()
from collections.abc import Callable, Sequence
from sqlite3 import Connection

from ... import Closed
from ..._core.base.threads import create_thread, start_thread
from .._backend import Delivery, Failure
from .._errors import StorageError
from .file import LockTimeout
from .heartbeats import Heartbeat
from .rows import Receipt, Rows
from .writer import Writer

CLOSE_TIMEOUT = 10.0
_RETRY_INTERVAL = 0.25
_COLLECTED = Failure("it was garbage-collected without a commit or an abort")

_log = logging.getLogger("ccrcore")

type Update = Callable[[Connection], None]


class SqliteDelivery(Delivery):
    __slots__ = ("receipt",)

    receipt: Receipt


class _DeliveryRef(weakref.ref[SqliteDelivery]):
    __slots__ = ("receipt",)

    receipt: Receipt


class Leases:
    """The heartbeat keeps every lease alive, so each must be ended, even if a first try fails."""

    def __init__(self, writer: Writer, queue: str, rows: Rows, lease: float) -> None:
        self._writer = writer
        self._queue = queue
        self._rows = rows
        self._references: dict[Receipt, _DeliveryRef] = {}  # each change is one atomic call
        # The garbage collector may run under any lock, so it only puts the reference here.
        self._cleanup_queue: SimpleQueue[_DeliveryRef | Update | None] = SimpleQueue()
        self._closing = threading.Event()
        self.has_unfinished_update = False  # stays set, so that `close` releases what remains
        self._heartbeat = Heartbeat(writer.path, lease)
        self.consumer_id = self._heartbeat.consumer_id
        self.claim_numbers = itertools.count(self.consumer_id)
        self._final_updates: list[Update] = []  # those that the cleanup thread leaves to `close`
        self._cleanup_thread = start_thread(create_thread(self._clean_up, "ccr-leases"))

    def add(self, delivery: SqliteDelivery) -> None:
        reference = _DeliveryRef(delivery, self._cleanup_queue.put)
        reference.receipt = delivery.receipt
        self._references[delivery.receipt] = reference

    def has_receipt(self, receipt: Receipt) -> bool:
        return receipt in self._references

    def discard(self, receipts: Sequence[Receipt]) -> None:
        for receipt in receipts:
            self._references.pop(receipt, None)

    def defer(self, update: Update) -> None:
        """Runs the idempotent `update` in the background, until it succeeds."""
        self.has_unfinished_update = True
        self._cleanup_queue.put(update)

    def close(self, may_hold_leases: bool) -> None:
        """Releases every lease. If that fails, they expire with the heartbeat."""
        try:
            self._closing.set()
            self._cleanup_queue.put(None)
            self._cleanup_thread.join()
            if may_hold_leases or self._references or self.has_unfinished_update:
                deadline = time.monotonic() + CLOSE_TIMEOUT
                self._writer.run(self._end_all, sync=False, deadline=deadline)
                self._writer.notify_receivers(self._queue)
        finally:
            self._heartbeat.close()

    def _end_all(self, db: Connection) -> None:
        for update in self._final_updates:
            update(db)
        self._rows.release_consumer(db, self.consumer_id)

    def _clean_up(self) -> None:
        while (item := self._cleanup_queue.get()) is not None:
            if isinstance(item, _DeliveryRef):
                self._abort_collected(item.receipt)
            else:
                self._run_until_done(item)

    def _abort_collected(self, receipt: Receipt) -> None:
        self.has_unfinished_update = True
        self.discard([receipt])
        self._run_until_done(lambda db: self._rows.abort(db, [receipt], _COLLECTED))

    def _run_until_done(self, update: Update) -> None:
        is_logged = False
        while not self._closing.is_set():
            try:
                self._writer.run(update, sync=False, deadline=time.monotonic() + _RETRY_INTERVAL)
            except (StorageError, Closed) as error:
                if not is_logged and not isinstance(error, LockTimeout):
                    is_logged = True
                    _log.warning("a lease in queue %r cannot be ended yet: %s", self._queue, error)
                self._closing.wait(_RETRY_INTERVAL)
            else:
                self._writer.notify_receivers(self._queue)
                return
        self._final_updates.append(update)
