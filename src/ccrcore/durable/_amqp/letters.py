"""Reading and editing a whole queue, which AMQP can do only by consuming it."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from datetime import datetime

from ..._support.locks import RLock
from .._backend import StoredLetter
from .._errors import StorageError
from .connection import Reconnector, count_messages
from .delivery import UnackedMessage, get_messages
from .envelope import Envelope
from .mover import Move, Mover
from .properties import read_producer_properties
from .publisher import Publisher
from .session import ConsumerSession
from .topology import Publication, Topology
from .transport import REPLY_TIMEOUT, Channel

_PIPELINE_DEPTH = 128

type Edits = dict[UnackedMessage, Publication | None]


class Browser:
    def __init__(
        self,
        topology: Topology,
        mover: Mover,
        sessions: Reconnector[ConsumerSession],
        publishers: Reconnector[Publisher],
    ) -> None:
        self._topology = topology
        self._mover = mover
        self._sessions = sessions
        self._publishers = publishers
        self.lock = RLock()  # held while browsing, which hides messages from other threads

    def list_letters(self, shelf: str, limit: int | None) -> list[StoredLetter]:
        with self.lock, self._browse_queue(self._topology.dead_letter_queues[shelf]) as edits:
            return [_build_letter(message) for message in _select_messages(edits, None)[:limit]]

    def requeue(self, shelf: str, ids: Sequence[str] | None) -> list[str]:
        topology = self._topology
        with self.lock, self._browse_queue(topology.dead_letter_queues[shelf]) as edits:
            messages = _select_messages(edits, ids)
            for message in messages:
                old = message.envelope
                edits[message] = Publication(
                    topology.main_queue, Envelope(old.id, old.body, scope=old.scope)
                )
        return [message.envelope.id for message in messages]

    def purge(self, shelf: str, ids: Sequence[str] | None) -> list[Envelope]:
        queue = self._topology.dead_letter_queues[shelf]
        with self.lock, self._browse_queue(queue, will_publish=ids is not None) as edits:
            messages = _select_messages(edits, ids)
            edits |= dict.fromkeys(messages)
        return [message.envelope for message in messages]

    def set_aside(self, id: str) -> bool:
        topology = self._topology
        for queue in (topology.redelivery_queue, topology.isolation_queue):
            with self.lock, self._browse_queue(queue) as edits:
                for message in edits:
                    edits[message] = topology.route_message(message.envelope, queue)
                for message in _select_messages(edits, [id])[:1]:
                    reason = message.envelope.reason or "set aside"
                    envelope = message.envelope._replace(reason=reason)
                    edits[message] = topology.route_dead_letter(envelope, "poison")
                    return True
        return False

    @contextlib.contextmanager
    def _browse_queue(self, queue: str, *, will_publish: bool = True) -> Iterator[Edits]:
        """Gets every message, and then moves each to the publication that the block leaves for it.

        By default that is a copy in the same queue. To requeue a message instead would count a
        delivery, and a delivery-limit policy would in the end delete it.
        """
        deadline = time.monotonic() + REPLY_TIMEOUT
        connection = self._sessions.connect(deadline).connection
        if not (count := count_messages(connection, queue)):
            yield {}
            return
        if will_publish and not (publisher := self._publishers.connect(deadline)).probe(deadline):
            raise publisher.build_error("timed out waiting for a confirm")
        channel = connection.open_channel()
        edits: Edits = {}
        try:
            while count > 0:
                messages = get_messages(channel, queue, min(count, _PIPELINE_DEPTH))
                edits |= {each: Publication(queue, _complete_envelope(each)) for each in messages}
                count = count - _PIPELINE_DEPTH if messages else 0
            yield edits
        finally:
            self._apply_edits(channel, list(edits.items()))

    def _apply_edits(self, channel: Channel, moves: list[Move]) -> None:
        job = self._mover.submit(moves, channel)
        timeout = REPLY_TIMEOUT * (1 + len(moves) / 10_000)
        if not self._mover.wait_for(job, time.monotonic() + timeout) or job.error:
            cause = job.error or "timed out waiting for a confirm"
            raise StorageError(f"messages are held until they can be moved: {cause}")
        if channel.connection.fault:
            raise channel.connection.fault.to_error()


def _select_messages(edits: Edits, ids: Sequence[str] | None) -> list[UnackedMessage]:
    """Those with one of `ids`, or all, oldest first."""
    id_set = set(ids or ())
    messages = [message for message in edits if ids is None or message.envelope.id in id_set]
    return sorted(messages, key=lambda message: message.envelope.shelved)


def _complete_envelope(message: UnackedMessage) -> Envelope:
    """Records the reason and the time of a message that the broker has dead-lettered."""
    envelope, headers = message.envelope, message.properties.headers or {}
    if message.queue.startswith("ccr.dead.") and not envelope.shelved:
        shelved = envelope.expires
        match headers.get("x-death"):
            case [{"time": datetime() as death_time}, *_] if not shelved:
                shelved = int(death_time.timestamp() * 1000)
        if reason := headers.get("x-last-death-reason"):
            message.envelope = envelope._replace(reason=str(reason), traceback="", shelved=shelved)
    return message.envelope


def _build_letter(message: UnackedMessage) -> StoredLetter:
    envelope = message.envelope
    return StoredLetter(
        envelope.id,
        envelope.body,
        envelope.attempts,
        envelope.reason,
        envelope.traceback,
        envelope.shelved / 1000 or None,
        message.content_type,
        read_producer_properties(message.encoded_properties),
    )
