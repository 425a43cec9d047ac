"""The messages that this process holds, buffered or leased, and the claims that wait for them.

Application threads share them with the fetcher's thread. A signal handler can raise only after a
call (see `_support/recovery.py`), so each ownership change has its only call as its last statement.
"""

import math
import time
import weakref
from _queue import SimpleQueue  # the standard one, even after install()
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from ... import Closed, Port, choice, when_closed
from ..._core.base.signal_safety import call_to_completion
from ..._core.common.signals import is_from_signal_handler
from ..._support.locks import RLock
from .._backend import MIN_CLAIM_TIMEOUT, Backend
from .delivery import AmqpDelivery, UnackedMessage
from .envelope import get_time_ms
from .latch import compute_timeout
from .mover import Move, MoveJob, Mover

# Without a GIL, an object that another thread drops may be freed only when its creator next runs.
# It may hold the message that the creator is waiting for.
_MAX_WAIT = 1.0
_SMOOTHING = 1 / 8  # the weight of the latest commit in `handling_time`


class LeaseReference(weakref.ref[AmqpDelivery]):
    __slots__ = ("message",)

    message: UnackedMessage


class Claim:
    __slots__ = ("deadline", "deliveries", "error", "is_searched", "limit", "start_time", "wakeup")

    wakeup: Port[None]  # only a claim that waits has one

    def __init__(self, limit: int, timeout: float | None) -> None:
        self.limit = limit
        self.start_time = time.monotonic()
        self.deadline = math.inf if timeout is None else self.start_time + timeout
        self.deliveries: list[AmqpDelivery] = []
        self.error: Exception | None = None
        self.is_searched = False  # the broker has been asked, and had no ready message


class Leases:
    def __init__(self, source: Backend, mover: Mover, max_attempts: int) -> None:
        self._source = source
        self._mover = mover
        self._max_attempts = max_attempts
        # The fetcher's inbox. The garbage collector may run under any lock, so it only puts here.
        self.events: SimpleQueue[Any] = SimpleQueue()
        self.lock = RLock()  # guards the rest; nothing blocks under it
        self.buffers: tuple[deque[UnackedMessage], ...] = (deque(), deque())  # older ones, new ones
        self.leased: dict[UnackedMessage, LeaseReference] = {}
        self.claims: list[Claim] = []
        self.is_closed = False
        self.can_bypass_fetcher = False  # whether a claim may take from the buffers by itself
        self.last_claim_time = 0.0
        self.last_limit = 1
        self.commit_count = 0
        self.handling_time = 0.0  # mean seconds from claim to commit, for each message

    def claim(self, claim: Claim, stop: Port[None] | None) -> None:
        """Fills `claim.deliveries`. If it raises, the caller must call `restore`."""
        with self.lock:
            if self.is_closed:
                raise self._build_closed_error()
            self.last_claim_time, self.last_limit = claim.start_time, claim.limit
            if self.can_bypass_fetcher and not self.claims:
                self._fill_claim(claim)
                if claim.deliveries:
                    return
            claim.wakeup = Port()
            self.claims.append(claim)
            self.events.put(None)
        self._wait_for_claim(claim, stop)
        with self.lock:
            if claim in self.claims:
                self.claims.remove(claim)
        if claim.error:
            raise claim.error

    def restore(self, claim: Claim) -> None:
        """Undoes a claim that was interrupted."""
        with self.lock:
            if claim in self.claims:
                self.claims.remove(claim)
            call_to_completion(self._return_to_buffer, claim.deliveries)
            self.events.put(None)

    def dispatch(self) -> None:
        """Gives buffered messages to the waiting claims, oldest claim first."""
        with self.lock:
            while self.claims:
                claim = self.claims[0]
                self._fill_claim(claim)
                if not claim.deliveries:
                    return
                del self.claims[0]
                claim.wakeup.post(None)

    def mark_searched(self, claims: Sequence[Claim]) -> None:
        for claim in claims:
            if not claim.is_searched:
                claim.is_searched = True
                if claim.deadline < claim.start_time + MIN_CLAIM_TIMEOUT:
                    claim.wakeup.post(None)

    def fail_claims(self, build_error: Callable[[], Exception], count: int | None = None) -> None:
        with self.lock:
            for claim in self.claims[:count]:
                claim.error = build_error()
                claim.wakeup.post(None)
            del self.claims[:count]

    def finish(self, delivery: AmqpDelivery, batch_size: int) -> None:
        """Ends the lease of a delivery, if it was acknowledged."""
        elapsed = (time.monotonic() - delivery.claim_time) / batch_size
        if delivery.message.is_unacked:
            return
        with self.lock:
            self.leased.pop(delivery.message, None)
            self.commit_count += 1
            weight = max(_SMOOTHING, 1 / self.commit_count)
            self.handling_time += (elapsed - self.handling_time) * weight
            if delivery.message.is_retry and (self.claims or self.can_bypass_fetcher):
                self.events.put(self._mover)  # the next isolated message may be due

    def move(
        self, messages: Sequence[UnackedMessage], route: Callable[[UnackedMessage], Move]
    ) -> MoveJob:
        """Ends the leases of those messages that have one, and moves them."""
        with self.lock:
            job = MoveJob(list(map(route, filter(self.leased.__contains__, messages))))
            call_to_completion(self._submit_job, job)
        return job

    def list_buffered(self) -> list[UnackedMessage]:
        with self.lock:
            return [*self.buffers[0], *self.buffers[1]]

    def list_leased(self) -> list[UnackedMessage]:
        with self.lock:
            messages = list(self.leased)
        return [message for message in messages if message.is_unacked]

    def drain_buffers(self) -> list[UnackedMessage]:
        with self.lock:
            messages = self.list_buffered()
            for buffer in self.buffers:
                buffer.clear()
        return messages

    def close(self) -> None:
        with self.lock:
            self.is_closed = True
            self.fail_claims(self._build_closed_error)
            self.events.put(None)

    def _return_to_buffer(self, deliveries: Sequence[AmqpDelivery]) -> None:
        for delivery in reversed(deliveries):
            if delivery.message in self.leased:
                del self.leased[delivery.message]
                self.buffers[0].appendleft(delivery.message)

    def _submit_job(self, job: MoveJob) -> None:
        """Idempotent: the mover publishes one copy of a message, however often it is submitted."""
        self._mover.jobs.put(job)
        for message, _ in job.moves:
            self.leased.pop(message, None)

    def _build_closed_error(self) -> Closed:
        return Closed(f"queue {self._source.name!r} is closed")

    def _wait_for_claim(self, claim: Claim, stop: Port[None] | None) -> None:
        while not (claim.deliveries or claim.error or (stop is not None and stop.closed)):
            deadline = claim.deadline
            if not claim.is_searched:
                deadline = max(deadline, claim.start_time + MIN_CLAIM_TIMEOUT)
            if not (timeout := min(compute_timeout(deadline), _MAX_WAIT)):
                return
            try:
                if stop is None:
                    claim.wakeup.take(timeout)
                else:
                    choice(claim.wakeup, when_closed(stop)).wait(timeout)
            except TimeoutError as error:
                if is_from_signal_handler(error):
                    raise

    def _fill_claim(self, claim: Claim) -> None:
        deliveries, now = claim.deliveries, time.monotonic()
        for buffer in self.buffers:
            while buffer and len(deliveries) < claim.limit:
                message = buffer[0]
                envelope = message.envelope
                if message.channel.fault or (
                    envelope.expires and envelope.expires <= get_time_ms()
                ):
                    del buffer[0]
                    self.events.put(message)  # to be routed again
                    continue
                if message.is_retry and (deliveries or envelope.attempts >= self._max_attempts):
                    return
                delivery = AmqpDelivery(self._source, message, now)
                reference = LeaseReference(delivery, self.events.put)
                reference.message = message
                self.leased[message] = reference
                del buffer[0]
                deliveries.append(delivery)
                if message.is_retry:
                    return
