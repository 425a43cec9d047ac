"""The loop that claims messages for a feed or a host, with a limit on those that are unsettled."""

import weakref
from collections import deque
from functools import partial
from typing import Any

from .. import Port, choice, when_closed
from ._message import Message, release_messages
from ._offload import pending_work, register_exit_hook, stop_callbacks
from ._receiver import Receiver
from ._settlement import Lease


class Consumer:
    """Subclasses deliver the messages. Every wait of theirs must end when `stopping` closes."""

    def __init__(self, receiver: Receiver, prefetch_count: int) -> None:
        self.stopping: Port[None] = Port()
        self._receiver = receiver
        self._prefetch_count = prefetch_count
        self._ended: Port[None] = Port()
        # Only `run` adds to it. Settling or dropping a message removes it, and then posts.
        self._unsettled: dict[weakref.ref[Lease], None] = {}
        self._slot_freed: Port[None] = Port(1)

    def run(self) -> Exception | None:
        """Delivers messages until it is stopped, or returns the error that ended it."""
        claimed: deque[Message[Any]] = deque()
        stop = self.stopping.close
        register_exit_hook()
        stop_callbacks[stop] = pending_work[self] = None
        try:
            while not self.stopping.closed:
                if not claimed:
                    claimed += self._claim_messages()
                elif self._try_deliver(claimed[0]):
                    claimed.popleft()
            # These are released first: a broker requeues in the order of release.
            claimed.extendleft(reversed(self._reclaim_messages()))
        except Exception as error:
            return error
        finally:
            try:
                release_messages(claimed)
            finally:
                self._ended.close()
                del stop_callbacks[stop], pending_work[self]
        return None

    def wait_until_settled(self) -> None:
        when_closed(self._ended).wait()
        while self._unsettled:
            self._slot_freed.take()
        self._slot_freed.try_post(None)  # for another waiter

    def _try_deliver(self, message: Message[Any]) -> bool:
        """Returns False, after a wait, if `message` was not accepted."""
        raise NotImplementedError

    def _wait_for_demand(self, free_slot_count: int) -> int:
        """Returns how many messages to claim now."""
        return free_slot_count

    def _reclaim_messages(self) -> list[Message[Any]]:
        """Takes back those that were delivered, but that no handler has seen."""
        return []

    def _claim_messages(self) -> list[Message[Any]]:
        if len(self._unsettled) >= self._prefetch_count:
            choice(when_closed(self.stopping), self._slot_freed).wait()
            return []
        limit = self._wait_for_demand(self._prefetch_count - len(self._unsettled))
        if self.stopping.closed:
            return []
        messages = self._receiver.claim(limit, None, self.stopping)
        for message in messages:
            reference = weakref.ref(message._lease, self._free_slot)
            self._unsettled[reference] = None
            message._lease.on_settled = partial(self._free_slot, reference)
        return messages

    def _free_slot(self, reference: weakref.ref[Lease]) -> None:
        self._unsettled.pop(reference, None)
        self._slot_freed.try_post(None)
