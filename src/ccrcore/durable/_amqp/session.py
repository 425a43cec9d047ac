"""The consuming side of one connection: its channel, subscriptions and known markers."""

import math
from collections.abc import Sequence
from typing import Any

from pika import spec

from .._errors import StorageError
from .connection import declare_exchange, has_exchange
from .delivery import UnackedMessage, get_messages
from .topology import MAX_CONSUMER_TIMEOUT_MS, Topology
from .transport import BrokerConnection, Channel

_MAX_PENDING_ACK_COUNT = 16  # half the number of pending commands at which RabbitMQ buffers more


class ConsumerSession:
    """Any thread may use `connection`. Only the fetcher's thread uses the rest."""

    def __init__(
        self, connection: BrokerConnection, topology: Topology, *, is_declared: bool
    ) -> None:
        self.connection = connection
        self.channel = connection.open_channel()
        self.is_declared = is_declared
        self.subscriptions: dict[str, str] = {}  # the consumer tag of each queue
        self.push_only_queues: set[str] = set()  # they have `x-single-active-consumer`
        self.burst_queues: set[str] = set()  # those that may get many acknowledgements at once
        self._topology = topology
        self._foreign_channel: Channel | None = None
        self._subscription_count = 0
        self._markers: set[str] = set()  # those known to exist

    def get_messages(self, queue: str, count: int) -> list[UnackedMessage]:
        """Returns none from a queue that refuses gets, and adds it to `push_only_queues`."""
        if not (self._topology.is_foreign and queue == self._topology.main_queue):
            return get_messages(self.channel, queue, count, math.inf)
        if queue in self.push_only_queues:
            return []
        # A refusal closes the channel, which on `self.channel` would end every lease.
        channel = self._foreign_channel
        if channel is None or channel.fault:
            channel = self._foreign_channel = self.connection.open_channel()
        try:
            return get_messages(channel, queue, count, math.inf)
        except StorageError:
            if not (channel.fault and channel.fault.code == spec.RESOURCE_LOCKED):
                raise
        self.push_only_queues.add(queue)
        return []

    def record_arrivals(self, messages: Sequence[UnackedMessage]) -> None:
        if messages and len(messages[-1].channel.unacked_tags) > _MAX_PENDING_ACK_COUNT:
            self.burst_queues.update(message.queue for message in messages)

    def subscribe(self, queues: tuple[str, ...], prefetch_count: int) -> None:
        """Subscribes to those of `queues` that have no subscription."""
        methods: list[Any] = [spec.Basic.Qos(prefetch_count=prefetch_count)]
        for queue in queues:
            if queue not in self.subscriptions:
                self._subscription_count += 1
                tag = self.subscriptions[queue] = f"{self._subscription_count} {queue}"
                arguments = {"x-consumer-timeout": MAX_CONSUMER_TIMEOUT_MS}
                methods.append(spec.Basic.Consume(0, queue, tag, arguments=arguments))
        self.channel.call_many(methods, math.inf)

    def unsubscribe(self, queue: str) -> None:
        self.channel.send(spec.Basic.Cancel(self.subscriptions.pop(queue), nowait=True))

    def has_marker(self, marker: str) -> bool:
        if marker not in self._markers and has_exchange(self.connection, marker):
            self._markers.add(marker)
        return marker in self._markers

    def declare_marker(self, marker: str) -> None:
        if marker not in self._markers:
            declare_exchange(self.connection, marker)
            self._markers.add(marker)


def get_subscribed_queue(consumer_tag: str) -> str:
    return consumer_tag.partition(" ")[2]
