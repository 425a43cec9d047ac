"""Publishing with confirms, on a connection of its own: in an alarm the broker stops reading it."""

import time
from collections.abc import Sequence
from itertools import takewhile

from pika import spec

from .latch import Latch
from .properties import encode_properties
from .topology import Publication
from .transport import REPLY_TIMEOUT, BrokerConnection, Response, Unavailable

_NO_PROPERTIES = bytes(2)


class Confirmation(Latch):
    """Set when the broker has answered each message of a batch, or the channel has closed."""

    __slots__ = ("accepted_indexes", "pending_count")

    def __init__(self, size: int) -> None:
        super().__init__()
        self.pending_count = size
        self.accepted_indexes: set[int] = set()


class Publisher:
    """Its state is guarded by its connection's lock."""

    def __init__(self, connection: BrokerConnection) -> None:
        self.connection = connection
        self.channel = connection.open_channel()
        # A confirmation and an index in its batch, by ascending sequence number.
        self._unconfirmed: dict[int, tuple[Confirmation, int]] = {}
        self._last_number = 0
        self._last_confirm_time = 0.0
        self._probes: list[Confirmation] = []
        self.channel.on_event = self._handle_event
        connection.on_blocked = self._end_probes
        self.channel.call(spec.Confirm.Select())

    @property
    def is_blocked(self) -> bool:
        return not self.connection.unblocked.is_set

    def publish(self, publications: Sequence[Publication], deadline: float) -> None:
        """Returns once the broker has every message on disk. After an error it may have some.

        `deadline` is extended for as long as confirms keep arriving.
        """
        if not self.connection.unblocked.wait(deadline):
            raise self.build_error()
        confirmation = self.start_publish(publications)
        while not confirmation.wait(deadline):
            if (deadline := self._last_confirm_time + REPLY_TIMEOUT) <= time.monotonic():
                raise self.build_error(f"no message was confirmed for {REPLY_TIMEOUT:g} s")
        if len(confirmation.accepted_indexes) < len(publications):
            raise self.build_error()

    def start_publish(self, publications: Sequence[Publication]) -> Confirmation:
        max_size = self.connection.max_properties_size
        contents = []
        for queue, envelope, expiration, original in publications:
            properties = encode_properties(envelope, original, expiration, max_size)
            contents.append(self.channel.encode_content(queue, properties, envelope.body))
        return self._write_contents(contents)

    def probe(self, deadline: float) -> bool:
        """Whether the broker accepts publishes. It reports an alarm only after the first."""
        with self.connection.lock:
            if self.is_blocked:
                return False
            probe = self._write_contents([self.channel.encode_content("", _NO_PROPERTIES, b"")])
            self._probes = [*(other for other in self._probes if not other.is_set), probe]
        return probe.wait(deadline) and bool(probe.accepted_indexes) and not self.is_blocked

    def build_error(
        self, cause: str = "it refused a message, possibly for a full queue"
    ) -> Exception:
        if self.channel.fault:
            return self.channel.fault.to_error()
        if self.is_blocked:
            cause = "a memory or disk alarm blocks publishing"
        return Unavailable(self.connection.describe_fault(cause).text)

    def _write_contents(self, contents: list[bytes]) -> Confirmation:
        confirmation, data, count = Confirmation(len(contents)), b"".join(contents), len(contents)
        with self.connection.lock:
            if self.channel.fault or not contents:
                confirmation.set()
                return confirmation
            first = self._last_number + 1
            entries = {first + index: (confirmation, index) for index in range(count)}
            # No signal handler can run between these statements.
            self._unconfirmed |= entries
            self._last_number += count
            self.connection.output += data
            self.connection.flush()
        return confirmation

    def _end_probes(self) -> None:
        for probe in self._probes:
            probe.set()

    def _handle_event(self, response: Response | None) -> None:
        if response is None:
            for confirmation, _ in self._unconfirmed.values():
                confirmation.set()
            self._unconfirmed.clear()
        elif isinstance(method := response[0], spec.Basic.Return):
            # A return precedes its confirm and has no number, so it fails all that is unconfirmed.
            cause = f"queue {method.routing_key!r} is missing"
            self.connection.abort(self.connection.describe_fault(cause))
        else:
            self._record_confirm(method)

    def _record_confirm(self, method: spec.Basic.Ack | spec.Basic.Nack) -> None:
        self._last_confirm_time = time.monotonic()
        last = method.delivery_tag
        numbers = list(takewhile(last.__ge__, self._unconfirmed)) if method.multiple else [last]
        for number in numbers:
            if entry := self._unconfirmed.pop(number, None):
                confirmation, index = entry
                if isinstance(method, spec.Basic.Ack):
                    confirmation.accepted_indexes.add(index)
                confirmation.pending_count -= 1
                if not confirmation.pending_count:
                    confirmation.set()
