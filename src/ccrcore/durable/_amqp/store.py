"""The local file: an outbox that is forwarded to the broker, and an inbox of handled ids."""

import logging
import math
import time
from collections.abc import Sequence
from sqlite3 import Connection

import msgspec

from ... import Closed, Port
from ..._core.base.threads import create_thread, start_thread
from .. import _sqlite as sqlite
from .._backend import EXPIRED, MIN_CLAIM_TIMEOUT, Delivery, Hook, Outgoing, Settings, StoredLetter
from .._errors import DurableError
from .._policy import RetryPolicy
from .._sqlite.schema import DEAD, LEASED, READY
from .connection import Reconnector
from .envelope import Envelope
from .latch import Latch
from .publisher import Publisher
from .topology import Topology
from .transport import REPLY_TIMEOUT, Unavailable

BATCH_SIZE = 128
FLUSH_TIMEOUT = 5.0
_POLL_INTERVAL = 0.05  # while closing, for another forwarder's batch
_RETRY_INTERVAL = 0.25
_RETRY_FOREVER = RetryPolicy(retries=2**31 - 1, backoff=0)
_FORWARDING_LEASE = 2.0  # how long a forwarder that dies delays the others
# A message whose ttl is shorter than the time to forward it still becomes a dead letter there.
_EXPIRY_GRACE = 0.5
_SELECT_UNSENT = f"""
    SELECT seq, queue, id, id_scope, CAST(body AS BLOB) FROM ccr_messages
    WHERE queue = ?1 AND (queue != ?2 OR state = {DEAD} OR (state < {LEASED} AND expires <= ?3))
    ORDER BY seq"""

_log = logging.getLogger("ccrcore")
_decode_envelope = msgspec.msgpack.Decoder(Envelope).decode

type UnsentRow = tuple[int, str, str, str, bytes]


class AlreadyHandled(DurableError):
    """Rolls back a commit in which a message turns out to be a duplicate."""


class Store:
    """One broker queue's part of a file."""

    def __init__(
        self,
        path: str,
        address: str,
        settings: Settings,
        topology: Topology,
        publishers: Reconnector[Publisher],
    ) -> None:
        self._fsync = settings.fsync
        self._topology = topology
        self._publishers = publishers
        key = f"{address}\t{topology.main_queue}"  # no user's queue has a tab in its name
        self._inbox = sqlite.DeduplicationIds(f"inbox\t{key}", settings.dedup_window)
        forwarding = settings._replace(retry=_RETRY_FOREVER, lease=_FORWARDING_LEASE)
        self.outbox = sqlite.connect(path, f"outbox\t{key}", forwarding, is_exclusive=True)
        self.writer = self.outbox.writer
        self._stop_port: Port[None] = Port()
        self._closing = Latch()
        try:
            self._log_orphaned()
            self._forwarder = start_thread(create_thread(self._forward, "ccr-outbox"))
        except BaseException:
            self.outbox.close()
            raise

    def send(self, messages: Sequence[Outgoing], connection: Connection | None) -> None:
        self.outbox.send([_pack_message(message) for message in messages], connection)

    def count_outbox(self) -> tuple[int, int]:
        """How many messages are waiting to be forwarded, and how many have expired instead."""
        counts = self.outbox.get_counts()
        return sum(counts) - counts.dead, counts.dead

    def find_handled(self, envelopes: Sequence[Envelope]) -> set[tuple[str, str]]:
        """The keys of those that are in the inbox."""
        now, deadline = time.time(), time.monotonic() + MIN_CLAIM_TIMEOUT

        def find(db: Connection) -> set[tuple[str, str]]:
            return {each.key for each in envelopes if self._inbox.contains(db, *each.key, now)}

        def record_again(db: Connection) -> None:
            for key in keys:
                self._inbox.record(db, *key, now)

        try:
            if keys := self.writer.read(find, deadline):
                # Whoever recorded one may have died before its sync, and the broker's copy will go.
                self.writer.run(record_again, sync=self._fsync, deadline=deadline)
        except sqlite.LockTimeout as error:
            raise Unavailable(str(error)) from None
        return keys

    def delete_ids(self, envelopes: Sequence[Envelope]) -> None:
        keys = [envelope.key for envelope in envelopes]

        def delete_ids(db: Connection) -> None:
            self.outbox.rows.ids.delete_ids(db, keys)

        self.writer.run(delete_ids, sync=self._fsync)

    def commit(
        self,
        handled: Sequence[tuple[Store, Envelope]],
        sends: Sequence[tuple[Store, Outgoing]],
        hooks: Sequence[Hook],
    ) -> None:
        """Records the ids, fills the outboxes and runs the hooks: all or none."""
        packed = [(store, _pack_message(message)) for store, message in sends]

        def work(db: Connection) -> None:
            now = time.time()
            if not all(store._inbox.record(db, *each.key, now) for store, each in handled):
                raise AlreadyHandled
            for store, message in packed:
                store.outbox.rows.insert(db, [message])
            for hook in hooks:
                self.writer.call_user(hook, db)

        sync = any(store._fsync for store, _ in (*handled, *sends))
        self.writer.run(work, sync=sync, has_user_code=bool(hooks))
        for store in {store for store, _ in sends}:
            self.writer.notify_receivers(store.outbox.name)

    def list_unsent(self, limit: int | None) -> list[StoredLetter]:
        letters = []
        for _, outbox, id, _, body in self.writer.read(self._select_unsent)[:limit]:
            envelope = _decode_envelope(body)
            if outbox == self.outbox.name:
                letter = StoredLetter(id, envelope.body, 0, EXPIRED, time=envelope.expires / 1000)
            else:
                letter = StoredLetter(id, envelope.body, 0, f"addressed to {_get_address(outbox)}")
            letters.append(letter)
        return letters

    def requeue_unsent(self, ids: Sequence[str] | None) -> list[str]:
        statement = f"""UPDATE ccr_messages SET queue = ?, body = ?, state = {READY}, due = 0,
            expires = NULL, attempts = 0, reason = NULL, consumer = NULL WHERE seq = ?"""

        def requeue(db: Connection) -> list[str]:
            rows = self._select_unsent(db, ids)
            for seq, _, _, _, body in rows:
                packed = msgspec.msgpack.encode(_decode_envelope(body)._replace(expires=0))
                db.execute(statement, (self.outbox.name, packed, seq))
            return [row[2] for row in rows]

        requeued_ids = self.writer.run(requeue, sync=self._fsync)
        self.writer.notify_receivers(self.outbox.name)
        return requeued_ids

    def purge_unsent(self, ids: Sequence[str] | None) -> list[str]:
        """Another broker's outbox may still be in use, so its messages go only if named."""

        def purge(db: Connection) -> list[str]:
            purged_ids = []
            for seq, outbox, id, scope, _ in self._select_unsent(db, ids):
                if ids is not None or outbox == self.outbox.name:
                    db.execute("DELETE FROM ccr_messages WHERE seq = ?", (seq,))
                    sqlite.DeduplicationIds(outbox, 0).delete_ids(db, [(id, scope)])
                    purged_ids.append(id)
            return purged_ids

        return self.writer.run(purge, sync=self._fsync)

    def close(self) -> None:
        """Gives the forwarder `FLUSH_TIMEOUT` to empty the outbox, unless it cannot publish."""
        self._closing.set()
        self._stop_port.close()
        try:
            self._forwarder.join(FLUSH_TIMEOUT)
        finally:
            self.outbox.close()

    def _list_outboxes(self, db: Connection) -> list[str]:
        """The outboxes of this queue name, at any address."""
        names = [name for (name,) in db.execute("SELECT name FROM ccr_queues").fetchall()]
        suffix = f"\t{self._topology.main_queue}"
        return [name for name in names if name.startswith("outbox\t") and name.endswith(suffix)]

    def _select_unsent(self, db: Connection, ids: Sequence[str] | None = None) -> list[UnsentRow]:
        """The expired messages of this outbox, and all those for other addresses."""
        id_set, now = set(ids or ()), time.time()
        return [
            row
            for outbox in self._list_outboxes(db)
            for row in db.execute(_SELECT_UNSENT, (outbox, self.outbox.name, now)).fetchall()
            if ids is None or row[2] in id_set
        ]

    def _log_orphaned(self) -> None:
        """Does not forward them: the other address may be another broker, and not a replacement."""

        def count_orphaned(db: Connection) -> dict[str, int]:
            query = "SELECT count(*) FROM ccr_messages WHERE queue = ?"
            others = set(self._list_outboxes(db)) - {self.outbox.name}
            return {outbox: db.execute(query, (outbox,)).fetchall()[0][0] for outbox in others}

        for outbox, count in self.writer.read(count_orphaned).items():
            if count:
                _log.warning(
                    "%s has %d unsent messages for queue %r at %s; "
                    'requeue("unsent") sends them to %s',
                    self.writer.path,
                    count,
                    self._topology.main_queue,
                    _get_address(outbox),
                    _get_address(self.outbox.name),
                )

    def _forward(self) -> None:
        """After a failure it starts from one message, or a nearly full queue would take only the
        head of each batch, over and over.
        """
        is_failing, size = False, BATCH_SIZE
        while True:
            is_closing = self._closing.is_set  # read first, so that the claim below is later
            try:
                if self._forward_batch(size, is_closing):
                    is_failing, size = False, min(2 * size, BATCH_SIZE)
                elif is_closing:
                    if not self.count_outbox()[0]:
                        return
                    time.sleep(_POLL_INTERVAL)
            except Closed:
                return
            except DurableError as error:
                if not is_failing:
                    name = self._topology.main_queue
                    _log.warning("messages for %r wait in the outbox: %s", name, error)
                if is_closing:
                    return
                is_failing, size = True, 1
                retry_time = max(self._publishers.retry_time, time.monotonic() + _RETRY_INTERVAL)
                self._closing.wait(retry_time)

    def _forward_batch(self, size: int, is_closing: bool) -> bool:
        if is_closing:
            batch = self.outbox.claim(size, 0)
        else:
            batch = self.outbox.claim(size, None, self._stop_port)
        if not batch:
            return False
        try:
            self._publish(batch)
            self.outbox.commit(batch, (), ())
        except DurableError:
            self.outbox.release(batch)
            raise
        return True

    def _publish(self, batch: Sequence[Delivery]) -> None:
        # The probe keeps an alarm from holding the batch leased, when it could not expire.
        publisher = self._publishers.connect(time.monotonic() + FLUSH_TIMEOUT)
        if not publisher.probe(time.monotonic() + REPLY_TIMEOUT):
            raise publisher.build_error("timed out waiting for a confirm")
        route, queue = self._topology.route_message, self._topology.main_queue
        publisher.publish([route(_decode_envelope(each.body), queue) for each in batch], math.inf)


def _pack_message(message: Outgoing) -> Outgoing:
    """The delay travels inside the body, so that the outbox does not apply it."""
    body = msgspec.msgpack.encode(Envelope.from_outgoing(message))
    ttl = None if message.ttl is None else message.ttl + _EXPIRY_GRACE
    return message._replace(body=body, delay=0.0, ttl=ttl)


def _get_address(outbox: str) -> str:
    return outbox.split("\t")[1]
