"""A message that the broker has delivered, and its lease to the application."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pika import spec

from .._backend import MSGPACK, Backend, Delivery
from .envelope import Envelope, read_int_header
from .properties import decode_properties, read_producer_properties
from .transport import Channel, Response


class UnackedMessage:
    """It belongs to this process until it is acknowledged or its channel closes."""

    __slots__ = (
        "arrival_time",
        "channel",
        "delivery_count",
        "encoded_properties",
        "envelope",
        "is_retry",
        "properties",
        "queue",
        "tag",
    )

    def __init__(self, channel: Channel, queue: str, response: Response) -> None:
        method, self.encoded_properties, body = response
        self.channel = channel
        self.queue = queue
        self.tag: int = method.delivery_tag
        self.arrival_time = time.monotonic()
        self.properties = properties = decode_properties(self.encoded_properties)
        self.envelope = Envelope.from_properties(properties, body)
        self.is_retry = self.envelope.attempts > 0  # then it is never part of a batch
        self.delivery_count = 0  # how often a consumer has lost this copy
        if method.redelivered:
            self.delivery_count = read_int_header(properties.headers or {}, "x-delivery-count") or 1

    @property
    def is_unacked(self) -> bool:
        return self.tag in self.channel.unacked_tags

    @property
    def content_type(self) -> str:
        return str(self.properties.content_type or MSGPACK)


class AmqpDelivery(Delivery):
    __slots__ = ("claim_time", "message")

    def __init__(self, source: Backend, message: UnackedMessage, claim_time: float) -> None:
        envelope = message.envelope
        super().__init__(source, envelope.id, envelope.body, envelope.attempts + 1)
        self.message = message
        self.claim_time = claim_time

    @property
    def content_type(self) -> str:
        return self.message.content_type

    @property
    def properties(self) -> Mapping[str, Any]:
        return read_producer_properties(self.message.encoded_properties)


def get_messages(
    channel: Channel, queue: str, count: int, deadline: float | None = None
) -> list[UnackedMessage]:
    responses = channel.call_many([spec.Basic.Get(queue=queue)] * count, deadline)
    return [
        UnackedMessage(channel, queue, response)
        for response in responses
        if isinstance(response[0], spec.Basic.GetOk)
    ]


def ack_messages(messages: Sequence[UnackedMessage]) -> None:
    if len(messages) == 1:
        messages[0].channel.ack((messages[0].tag,))
        return
    for channel in get_channels(messages):
        channel.ack([message.tag for message in messages if message.channel is channel])


def get_channels(messages: Iterable[UnackedMessage]) -> set[Channel]:
    return {message.channel for message in messages}
