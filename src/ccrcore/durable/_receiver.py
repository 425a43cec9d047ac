"""Claiming deliveries and decoding them into messages."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from .. import Port, cancelled, current_task
from .._core.common.signals import is_from_signal_handler
from .._support.locks import RLock
from ._backend import MIN_CLAIM_TIMEOUT, Backend, Delivery
from ._codec import Codec
from ._message import Message
from ._reasons import MAX_REASON_LENGTH, create_failure
from ._settlement import Lease, QueueState, Settlement

LOG_BURST = 10  # undecodable messages that each get a record in one interval
LOG_INTERVAL = 60.0

_log = logging.getLogger("ccrcore")


class Receiver:
    """Receives from one queue with one codec. Any thread may use it."""

    def __init__(self, backend: Backend, state: QueueState, codec: Codec) -> None:
        self.backend = backend
        self.state = state
        self._decode = codec.decode
        self._lock = RLock()  # guards the next two
        self._undecodable_count = 0  # in the interval that ends at `_log_deadline`
        self._log_deadline = -math.inf

    def claim(
        self, limit: int, timeout: float | None, stop: Port[None] | None = None
    ) -> list[Message[Any]]:
        """Returns no message after `timeout`, or once `stop` is closed. Raising leases nothing."""
        state, is_in_task = self.state, current_task() is not None
        start_time = time.monotonic()
        remaining = timeout
        # Quarantining continues until then, so that `timeout=0` gets past a few bad messages.
        deadline = math.inf if timeout is None else start_time + max(timeout, MIN_CLAIM_TIMEOUT)
        while True:
            if state.is_closed:
                state.check_open()
            if is_in_task:
                _raise_if_cancelled()
            deliveries: Sequence[Delivery] = ()
            try:
                deliveries = self.backend.claim(limit, remaining, stop)
                messages = self._decode_deliveries(deliveries, deadline)
                if is_in_task:
                    _transfer_to_task(messages)
            except BaseException:
                Settlement([Lease(delivery, state) for delivery in deliveries]).release()
                raise
            if messages or not deliveries:
                return messages
            if (stop is not None and stop.closed) or time.monotonic() >= deadline:
                return []
            if timeout is not None:
                remaining = max(0.0, start_time + timeout - time.monotonic())

    def _decode_deliveries(
        self, deliveries: Sequence[Delivery], deadline: float
    ) -> list[Message[Any]]:
        messages, errors = [], []
        for delivery in deliveries:
            try:
                body = self._decode(delivery.body, delivery.content_type)
            except Exception as error:
                if is_from_signal_handler(error):
                    raise
                errors.append((delivery, create_failure(error)))
            else:
                messages.append(Message(delivery, body, self.state))
        for index, (delivery, failure) in enumerate(errors):
            if index and time.monotonic() >= deadline:
                Settlement([Lease(other, self.state) for other, _ in errors[index:]]).release()
                break
            reason = f"cannot be decoded: {failure.reason}"[:MAX_REASON_LENGTH]
            self.backend.quarantine(delivery, failure._replace(reason=reason))
            self._log_quarantine(delivery.id, reason)
        return messages

    def _log_quarantine(self, message_id: str, reason: str) -> None:
        """After `LOG_BURST` messages in an interval, logs each time that their count doubles."""
        with self._lock:
            if time.monotonic() >= self._log_deadline:
                self._undecodable_count, self._log_deadline = 0, time.monotonic() + LOG_INTERVAL
            count = self._undecodable_count = self._undecodable_count + 1
        if count <= LOG_BURST or count.bit_count() == 1:
            _log.warning(
                "queue %r moved message %r to poison (%d undecodable within %g s): %r",
                self.state.name,
                message_id,
                count,
                LOG_INTERVAL,
                reason,
            )


def _transfer_to_task(messages: list[Message[Any]]) -> None:
    """The task may have been cancelled, and may be an `io.blocking` call that nobody awaits."""
    _raise_if_cancelled()
    for message in messages:
        message._guard_against_drop()


def _raise_if_cancelled() -> None:
    """Raises only a pending cancellation, so that a task's cleanup can still receive."""
    if cancelled():
        with suppress(TimeoutError):
            Port[None]().take(0)
