"""A message with the state that it carries from queue to queue."""

import math
import os
import time
from typing import Any, NamedTuple

from pika import BasicProperties

from .._backend import Outgoing
from .._errors import Unsendable

MAX_BODY = 16 * 2**20  # RabbitMQ's default max_message_size
_MAX_TIME = 2**62


class Envelope(NamedTuple):
    """Times are Unix times in milliseconds, and 0 is none.

    The outbox stores the fields in order, so a new field goes last and has a default.
    """

    id: str
    body: bytes
    due: int = 0
    expires: int = 0
    attempts: int = 0  # made before this copy was published
    reason: str = ""  # why the last of them failed
    shelved: int = 0
    priority: int = 0  # of a new message; a copy keeps the AMQP priority of its original
    scope: str = ""
    traceback: str = ""

    @classmethod
    def from_outgoing(cls, message: Outgoing) -> Envelope:
        if len(message.body) > MAX_BODY:
            raise Unsendable(f"the body is {len(message.body)} bytes; a broker takes {MAX_BODY}")
        return cls(
            str(message.id),
            message.body,
            compute_deadline_ms(message.delay) if message.delay else 0,
            compute_deadline_ms(message.ttl) if message.ttl else 0,
            priority=message.priority,
            scope=message.id_scope,
        )

    @classmethod
    def from_properties(cls, properties: BasicProperties, body: bytes) -> Envelope:
        """Accepts any properties, because other programs may publish to the queue too."""
        id = properties.message_id or os.urandom(16).hex()
        if not isinstance(id, str):
            id = id.hex()  # it is not UTF-8
        if not (headers := properties.headers):
            return cls(id, body)
        return cls(
            id,
            body,
            read_int_header(headers, "ccr-due"),
            read_int_header(headers, "ccr-expires"),
            read_int_header(headers, "ccr-attempts"),
            str(headers.get("ccr-reason", "")),
            read_int_header(headers, "ccr-shelved"),
            scope=str(headers.get("ccr-scope", "")),
            traceback=str(headers.get("ccr-traceback", "")),
        )

    @property
    def key(self) -> tuple[str, str]:
        """What identifies a message for deduplication."""
        return self.id, self.scope

    def to_headers(self) -> dict[str, Any]:
        return {header: value for header, name in HEADERS.items() if (value := getattr(self, name))}


HEADERS = {f"ccr-{name}": name for name in Envelope._fields[2:] if name != "priority"}


def get_time_ms() -> int:
    return time.time_ns() // 10**6


def compute_deadline_ms(seconds: float) -> int:
    return math.ceil(min((time.time() + seconds) * 1000, _MAX_TIME))


def read_int_header(headers: dict[Any, Any], name: str) -> int:
    value = headers.get(name)
    return min(int(value), _MAX_TIME) if isinstance(value, int) and value > 0 else 0
