"""Where the retry policy sends a message that has failed, or that no handler should get now."""

from collections.abc import Callable, Sequence

from .._backend import EXPIRED, LEASE_EXPIRED, Failure, Shelf
from .._policy import RetryPolicy
from .delivery import UnackedMessage
from .envelope import Envelope, compute_deadline_ms, get_time_ms
from .mover import Move
from .topology import DELAY_TIERS_MS, Publication, Topology


class Router:
    def __init__(self, topology: Topology, retry: RetryPolicy) -> None:
        self._topology = topology
        self._retry = retry
        self.max_attempts = retry.attempts

    def route_release(self, message: UnackedMessage, *, isolate: bool = False) -> Move:
        """Makes a message ready again, with no attempt used."""
        topology = self._topology
        is_isolated = isolate or message.queue == topology.isolation_queue
        queue = topology.isolation_queue if is_isolated else topology.redelivery_queue
        return message, topology.route_message(message.envelope, queue)

    def route_failure(self, message: UnackedMessage, failure: Failure) -> Move:
        envelope = _record_failure(message.envelope, message.envelope.attempts + 1, failure)
        if failure.is_permanent:
            return message, self._route_poison(envelope)
        return message, self._route_retry(envelope, is_crash=False)

    def route_quarantine(self, message: UnackedMessage, failure: Failure) -> Move:
        envelope = _record_failure(message.envelope, message.envelope.attempts + 1, failure)
        return message, self._topology.route_dead_letter(envelope, "poison")

    def route_crashed(
        self, messages: Sequence[UnackedMessage], has_marker: Callable[[str], bool]
    ) -> list[Move]:
        """Routes what a dead consumer held, according to the marker exchanges that exist."""
        topology, moves = self._topology, []
        if not messages:
            return []
        was_prefetched = has_marker(topology.prefetched_marker)
        is_certain = len(messages) == 1 and not has_marker(topology.subscribed_marker)
        for message in messages:
            if message.queue == topology.isolation_queue:
                moves.append(self.route_crash(message, is_certain=True))
            elif was_prefetched:
                moves.append(self.route_release(message, isolate=True))
            else:
                moves.append(self.route_crash(message, is_certain=is_certain))
        return moves

    def route_crash(self, message: UnackedMessage, *, is_certain: bool) -> Move:
        """Counts a crash. Unless it `is_certain` to be this message's, it cannot end a cycle."""
        envelope = message.envelope
        is_isolated = message.queue == self._topology.isolation_queue
        attempts = envelope.attempts + (1 if is_isolated else message.delivery_count)
        if not is_certain:
            attempts = min(attempts, self.max_attempts)
            while attempts > envelope.attempts and self._retry.ends_cycle(attempts):
                attempts -= 1
        if attempts <= envelope.attempts:
            return self.route_release(message, isolate=True)
        envelope = _record_failure(envelope, attempts, Failure(LEASE_EXPIRED))
        return message, self._route_retry(envelope, is_crash=True)

    def route_duplicate(self, message: UnackedMessage) -> Move:
        """Delays a message while another with its id is unsettled, and may yet fail."""
        envelope = message.envelope._replace(due=get_time_ms() + DELAY_TIERS_MS[0])
        return message, self._topology.route_message(envelope, self._topology.redelivery_queue)

    def route_undeliverable(self, message: UnackedMessage) -> Move | None:
        """Returns None for a message that is due, has not expired and has attempts left."""
        envelope = message.envelope
        if envelope.attempts >= self.max_attempts and self._retry.on_poison != "fault":
            return message, self._route_poison(envelope)
        if 0 < envelope.expires <= get_time_ms():
            expired = envelope._replace(reason=EXPIRED, traceback="")
            return message, self._topology.route_dead_letter(expired, "dead")
        if envelope.due and envelope.due > get_time_ms():
            return self.route_release(message)
        return None

    def _route_retry(self, envelope: Envelope, *, is_crash: bool) -> Publication | None:
        topology = self._topology
        delay = self._retry.compute_delay(envelope.attempts, is_crash=is_crash)
        if delay is None:
            return self._route_poison(envelope)
        if delay:
            envelope = envelope._replace(due=compute_deadline_ms(delay))
        queue = topology.isolation_queue if is_crash else topology.redelivery_queue
        return topology.route_message(envelope, queue)

    def _route_poison(self, envelope: Envelope) -> Publication | None:
        match self._retry.on_poison:
            case "drop":
                return None
            case "fault":
                envelope = envelope._replace(attempts=max(envelope.attempts, self.max_attempts))
                return self._topology.route_message(envelope, self._topology.redelivery_queue)
            case on_poison:
                shelf: Shelf = "poison" if on_poison == "move" else "dead"
                return self._topology.route_dead_letter(envelope, shelf)


def _record_failure(envelope: Envelope, attempts: int, failure: Failure) -> Envelope:
    return envelope._replace(attempts=attempts, reason=failure.reason, traceback=failure.traceback)
