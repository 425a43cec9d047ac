"""The quorum queues that make up one durable queue, and which of them a message belongs in.

    main         new messages
    redelivery   older ones, which go first: released, retried, or at the end of a delay
    isolation    those that a dead consumer held; they go before all others, and are never pushed
    delay        delayed ones, which the broker dead-letters to the redelivery queue
    dead letter  poison, and dead, where the broker puts what expires in the first three

A queue expires only the message at its head, so each delay queue has one TTL. A delay is a series
of such TTLs, and the receiver that gets a message too early starts the next.
"""

from typing import Any, NamedTuple

from .._backend import Shelf
from .envelope import Envelope, get_time_ms

DELAY_TIERS_MS = (250, 4_000, 64_000, 1_024_000)
MAX_CONSUMER_TIMEOUT_MS = 2**32 - 1
_MAX_EXPIRATION_MS = 10 * 365 * 24 * 3600 * 1000  # the broker refuses a longer one

_QUORUM = {
    "x-queue-type": "quorum",
    "x-overflow": "reject-publish",
    # ccrcore applies the retry policy, and by default the broker discards after 20 deliveries.
    "x-delivery-limit": 2**31 - 1,
    # By default it also takes a message back from a live handler after 30 minutes.
    "x-consumer-timeout": MAX_CONSUMER_TIMEOUT_MS,
}


class Publication(NamedTuple):
    queue: str
    envelope: Envelope
    expiration: int | None = None  # milliseconds until the queue dead-letters it
    original: bytes | None = None  # the encoded properties of the message that this one copies


class Topology:
    def __init__(self, name: str) -> None:
        if name.startswith(("amq.", "ccr.")):
            raise ValueError(f"on a broker, names that start with {name[:4]!r} are reserved")
        self.main_queue = name
        self.redelivery_queue = f"ccr.front.{name}"
        self.isolation_queue = f"ccr.isolated.{name}"
        self.ready_queues = (self.isolation_queue, self.redelivery_queue, name)  # in reading order
        self.delay_queues = {tier: f"ccr.wait-{tier}.{name}" for tier in DELAY_TIERS_MS}
        self.dead_letter_queues = {shelf: f"ccr.{shelf}.{name}" for shelf in ("poison", "dead")}
        # Exchanges whose existence records a fact for every process.
        self.saved_marker = f"ccr.saved.{name}"  # the queues would survive a kill
        self.subscribed_marker = f"ccr.subscribed.{name}"  # a receiver has subscribed
        self.prefetched_marker = f"ccr.prefetched.{name}"  # a receiver has prefetched
        self.is_foreign = False  # whether another program declared the main queue
        # Each queue's arguments, with every queue after the one that it dead-letters to.
        self.declarations: dict[str, dict[str, Any]] = {
            **dict.fromkeys(self.dead_letter_queues.values(), _QUORUM),
            **dict.fromkeys(self.ready_queues, _build_arguments(self.dead_letter_queues["dead"])),
            **dict.fromkeys(self.delay_queues.values(), _build_arguments(self.redelivery_queue)),
        }

    def route_message(self, envelope: Envelope, queue: str) -> Publication:
        """Addresses a message to `queue`, or to a delay queue if it is not yet due."""
        now = get_time_ms()
        delay = min(envelope.due, envelope.expires or envelope.due) - now
        if delay > 0:
            tiers = (tier for tier in DELAY_TIERS_MS if tier <= delay)
            tier = max(tiers, default=DELAY_TIERS_MS[0])
            return Publication(self.delay_queues[tier], envelope, min(tier, delay))
        ttl = max(envelope.expires - now, 0)
        # A foreign queue may discard what expires, so there the receiver checks the header.
        is_foreign = self.is_foreign and queue == self.main_queue
        can_expire = envelope.expires and ttl < _MAX_EXPIRATION_MS and not is_foreign
        return Publication(queue, envelope, ttl if can_expire else None)

    def route_dead_letter(self, envelope: Envelope, shelf: Shelf) -> Publication:
        return Publication(self.dead_letter_queues[shelf], envelope._replace(shelved=get_time_ms()))


def _build_arguments(dead_letter_queue: str) -> dict[str, Any]:
    return {
        **_QUORUM,
        "x-dead-letter-strategy": "at-least-once",
        "x-dead-letter-exchange": "",
        "x-dead-letter-routing-key": dead_letter_queue,
    }
