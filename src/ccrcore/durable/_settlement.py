"""Committing, aborting and releasing messages, once each, whatever interrupts that."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

from .. import Cancelled, Closed, Deadlock, Task
from .._core.common.signals import is_from_signal_handler
from .._support.locks import RLock
from .._support.recovery import repeat_after_signal
from ._backend import Backend, Delivery, Failure, Hook, Outgoing
from ._errors import StorageError
from ._offload import ThreadPool
from ._reasons import create_failure, is_interruption, matches_all

# A message that interrupts its own handler, as by exceeding `asyncio.timeout`, would otherwise
# stay at the front of its queue for ever.
MAX_REFUNDS = 5
MAX_TRACKED_IDS = 10_000

_log = logging.getLogger("ccrcore")


class QueueState:
    """What the messages of one queue object share with it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.is_closed = False  # set before the back end closes, perhaps on another thread
        self.settlement_pool = ThreadPool("ccr-durable-settle")
        # Weak references to messages, whose callbacks release them. See `_guard_against_drop`.
        self.drop_guards: dict[Lease, object] = {}
        self._lock = RLock()  # guards `_refund_counts`
        self._refund_counts: dict[str, int] = {}  # by message id, least recent first

    def check_open(self) -> None:
        if self.is_closed:
            raise Closed(f"queue {self.name!r} is closed")

    def try_refund(self, message_id: str) -> bool:
        """Counts an interruption of that message's handler. False beyond `MAX_REFUNDS`."""
        with self._lock:
            refund_count = self._refund_counts.pop(message_id, 0) + 1
            self._refund_counts[message_id] = refund_count
            if len(self._refund_counts) > MAX_TRACKED_IDS:
                del self._refund_counts[next(iter(self._refund_counts))]
        return refund_count <= MAX_REFUNDS


class Lease:
    """The part of a message that settling uses."""

    __slots__ = ("__weakref__", "delivery", "effects", "on_settled", "owners", "state")

    def __init__(self, delivery: Delivery, state: QueueState) -> None:
        self.delivery = delivery
        self.state = state
        self.owners: list[object] = []  # the first token appended has the right to settle it
        self.effects: list[tuple[Backend, Outgoing] | Hook] = []
        self.on_settled: Callable[[], object] | None = None  # idempotent


class Settlement:
    """One attempt to settle some leases. It skips those that another settlement owns.

    A signal handler can raise between any two steps. `release` then completes the settlement from
    wherever it stopped: the back end skips a delivery that is no longer leased.
    """

    __slots__ = ("_leases", "_token")

    def __init__(self, leases: Sequence[Lease]) -> None:
        self._leases = leases
        self._token = object()

    def acquire_leases(self) -> list[Lease]:
        """Returns the leases that this settlement owns. Idempotent."""
        owned, token = [], self._token
        for lease in self._leases:
            lease.owners.append(token)
            if lease.owners[0] is token:
                lease.state.drop_guards.pop(lease, None)
                owned.append(lease)
        return owned

    def commit(self) -> None:
        try:
            leases = self.acquire_leases()
            if leases:
                _commit_leases(leases)
        except BaseException as error:
            self._recover_from_commit(error)
            raise

    @repeat_after_signal
    def _recover_from_commit(self, error: BaseException) -> None:
        # Here, unlike in a handler, a timeout that a signal raises is not the message's fault.
        is_alarm = isinstance(error, TimeoutError) and is_from_signal_handler(error)
        if is_alarm or is_interruption(error):
            self.release()
        else:
            self.fail(error)

    def abort(self, reason: str | BaseException, *, is_permanent: bool = False) -> None:
        try:
            failure = create_failure(reason, is_permanent=is_permanent)
            self._return_leases(self.acquire_leases(), failure)
        except BaseException as error:
            self._recover(error)
            raise

    def fail(self, error: BaseException, *, is_permanent: bool = False) -> None:
        """Aborts, and leaves `error` as the one to raise. If that fails too, the leases expire."""
        try:
            # An error that follows `close()` is part of the shutdown.
            closed, leases = _partition_leases(self.acquire_leases(), lambda x: x.state.is_closed)
            self._release_leases(closed)
            if leases:
                self._return_leases(leases, create_failure(error, is_permanent=is_permanent))
        except BaseException as second_error:
            self._recover(second_error)
            if not isinstance(second_error, StorageError | Closed):
                raise

    def interrupt(self, error: BaseException) -> None:
        """Refunds the attempt of a handler that was stopped, unless that keeps happening."""
        try:
            leases = self.acquire_leases()
            if not matches_all(error, (KeyboardInterrupt,)):
                leases, exhausted = _partition_leases(
                    leases, lambda lease: lease.state.try_refund(lease.delivery.id)
                )
                if exhausted:
                    self._select_leases(exhausted).fail(error)
            self._release_leases(leases)
        except BaseException as second_error:
            self._recover(second_error)
            raise

    @repeat_after_signal
    def release(self) -> None:
        """Refunds the attempt. If that fails, the leases expire."""
        self._release_leases(self.acquire_leases())

    def select_action(self, error: BaseException | None) -> Callable[[], None]:
        """Returns the method for a handler that ended with `error`. Call it in that task."""
        if error is None:
            return self.commit
        return partial(self.interrupt if is_interruption(error) else self.fail, error)

    def start_action(self, action: Callable[[], None]) -> Task[None] | None:
        """Takes the leases now, and runs `action` on another thread. None if it owns no lease."""
        leases = self.acquire_leases()
        return leases[0].state.settlement_pool.start_call(action) if leases else None

    def submit_action(self, action: Callable[[], None]) -> None:
        """Like `start_action`, for a callback or a finalizer, which cannot wait."""
        if leases := self.acquire_leases():
            leases[0].state.settlement_pool.submit(action)

    def _select_leases(self, leases: list[Lease]) -> Settlement:
        subset = Settlement(leases)
        subset._token = self._token
        return subset

    def _recover(self, error: BaseException) -> None:
        if is_from_signal_handler(error) or isinstance(error, Cancelled | Deadlock):
            self.release()
        else:
            _notify_settled(self.acquire_leases())

    def _release_leases(self, leases: list[Lease]) -> None:
        for source, deliveries in _group_by_source(leases).items():
            self._release_deliveries(source, deliveries, leases[0].state)
        _notify_settled(leases)

    def _release_deliveries(
        self, source: Backend, deliveries: list[Delivery], state: QueueState
    ) -> None:
        try:
            _release_or_log(source, deliveries)
        except (Deadlock, Cancelled) as error:  # this thread or task cannot wait for the store
            state.settlement_pool.submit(partial(_release_or_log, source, deliveries))
            if isinstance(error, Cancelled):
                _notify_settled(self.acquire_leases())
                raise

    def _return_leases(self, leases: list[Lease], failure: Failure) -> None:
        for source, deliveries in _group_by_source(leases).items():
            source.abort(deliveries, failure)
        _notify_settled(leases)


def commit_as_group(settlements: Sequence[Settlement]) -> None:
    """Commits unrelated messages of one queue. Not for the main thread, which takes signals.

    If that fails for several, they are released: the lost lease of one is no failure of the rest.
    """
    if len(settlements) == 1:
        settlements[0].commit()
        return
    try:
        if leases := [lease for each in settlements for lease in each.acquire_leases()]:
            _commit_leases(leases)
    except BaseException:
        for settlement in settlements:
            settlement.release()
        raise


def _partition_leases(
    leases: list[Lease], predicate: Callable[[Lease], bool]
) -> tuple[list[Lease], list[Lease]]:
    """Returns the matches and the rest. `locks.py` says why this is a separate function."""
    matching: list[Lease] = []
    others: list[Lease] = []
    for lease in leases:
        (matching if predicate(lease) else others).append(lease)
    return matching, others


def _commit_leases(leases: list[Lease]) -> None:
    deliveries, sends, hooks = [], [], []
    for lease in leases:
        deliveries.append(lease.delivery)
        for effect in lease.effects:
            if isinstance(effect, tuple):
                sends.append(effect)
            else:
                hooks.append(effect)
    deliveries[0].source.commit(deliveries, sends, hooks)
    _notify_settled(leases)


def _release_or_log(source: Backend, deliveries: list[Delivery]) -> None:
    try:
        source.release(deliveries)
    except Closed:
        pass  # closing has released them
    except StorageError as error:
        _log.warning("leases in queue %r were not released: %s", source.name, error)


def _notify_settled(leases: list[Lease]) -> None:
    for lease in leases:
        if lease.on_settled is not None:
            lease.on_settled()


def _group_by_source(leases: list[Lease]) -> dict[Backend, list[Delivery]]:
    groups: dict[Backend, list[Delivery]] = {}
    for lease in leases:
        groups.setdefault(lease.delivery.source, []).append(lease.delivery)
    return groups
