"""A queue's limits on depth and rate. Only a queue with a limit has a QueueLimiter."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from .._core.base.failures import report_failure
from .._core.base.pool import RunQueue
from .._core.common.task_status import TaskStatus
from .._core.dispatch.depth_limit import DepthSemaphore, may_block_producer
from .._core.dispatch.spawn import Spawner
from .._core.port.choice import sleep
from .._core.task.task import Task
from .._support.locks import RLock

RATE_WINDOW_SECONDS = 0.1


async def _sleep(seconds: float) -> None:
    await sleep(seconds)


class RateLimit:
    """Allows `rate` starts per second, with a burst of `rate * RATE_WINDOW_SECONDS`."""

    def __init__(self, rate: float, monotonic: Callable[[], float]) -> None:
        self._monotonic = monotonic
        self._interval = 1 / rate
        self._burst = max(0.0, RATE_WINDOW_SECONDS - self._interval)
        self._reserved_until = 0.0
        self._lock = RLock()  # guards `_reserved_until`

    def reserve_start(self, *, only_if_immediate: bool) -> float:
        """Returns the delay before the next start, and reserves that start.

        With `only_if_immediate`, a start that has a delay is not reserved.
        """
        with self._lock:
            now = self._monotonic()
            delay = max(0.0, self._reserved_until - self._burst - now)
            if not (only_if_immediate and delay):
                self._reserved_until = max(self._reserved_until, now) + self._interval
            return delay

    def refund(self) -> None:
        with self._lock:
            self._reserved_until -= self._interval


class QueueLimiter:
    def __init__(
        self,
        queue: RunQueue,
        dispatcher: Spawner,
        name: str,
        monotonic: Callable[[], float],
        max_depth: int | None,
        max_rate: float | None,
        discards: bool,
        on_discard: Callable[[Task[Any]], object] | None,
    ) -> None:
        self.discarded_count = 0
        self._rate_wait_count = 0
        self._queue = queue
        self._dispatcher = dispatcher
        self._postponed: set[Task[Any]] = set()  # their starts are reserved
        self._max_depth = max_depth
        self._rate_limit = None if max_rate is None else RateLimit(max_rate, monotonic)
        self._on_discard = on_discard
        self._depth_semaphore = DepthSemaphore(max_depth, name)
        self._unstarted: OrderedDict[Task[Any], None] = OrderedDict()  # only if `discards`
        # Guards `_unstarted` and the counts. Reentrant, because a finalizer may spawn.
        self._lock = RLock()
        # The producer calls `admit` just before it queues a task, and `start_later` instead if
        # that returns a delay. `release_permit` is called when the task starts or is cancelled.
        self.admit: Callable[[Task[Any]], float | None]
        self.release_permit: Callable[[Task[Any]], None]
        if discards:
            self.admit, self.release_permit = self._admit_and_discard, self._remove_unstarted
        else:
            self.admit = (
                self._depth_semaphore.acquire_permit
                if max_rate is None
                else self._admit_after_rate_wait
            )
            self.release_permit = self._depth_semaphore.release_permit

    @property
    def throttled_count(self) -> int:
        return self._rate_wait_count + self._depth_semaphore.wait_count

    def reserve(self) -> float:
        """Returns an arbiter's delay. After 0, the arbiter takes its items or calls `refund`."""
        limit = self._rate_limit
        return 0.0 if limit is None else limit.reserve_start(only_if_immediate=True)

    def refund(self) -> None:
        if self._rate_limit is not None:
            self._rate_limit.refund()

    def wait_for_rate(self) -> None:
        """Blocks the producer until `max_rate` allows another start."""
        if delay := self._reserve_delayed_start():
            sleep(delay).wait()

    def start_later(self, task: Task[Any], delay: float) -> None:
        def start(_: Task[None]) -> None:
            self._postponed.add(task)
            try:
                if not task.done():
                    task.start(self._queue)
            except RuntimeError:
                if not task.done():  # else it was cancelled in between
                    raise
            finally:
                self._postponed.discard(task)

        sleeper = self._dispatcher.spawn(_sleep, delay)
        sleeper.add_done_callback(start)
        task.add_done_callback(lambda _: sleeper.cancel())

    def _reserve_delayed_start(self) -> float:
        limit = self._rate_limit
        delay = 0.0 if limit is None else limit.reserve_start(only_if_immediate=False)
        if delay:
            with self._lock:
                self._rate_wait_count += 1
        return delay

    def _admit_after_rate_wait(self, task: Task[Any]) -> float | None:
        if task in self._postponed:
            return None
        if may_block_producer(self._queue):
            self.wait_for_rate()
        elif delay := self._reserve_delayed_start():
            return delay
        self._depth_semaphore.acquire_permit(task)
        return None

    def _admit_and_discard(self, task: Task[Any]) -> None:
        with self._lock:
            self._unstarted[task] = None
        if task.status is TaskStatus.WAITING_TO_RUN:
            self._discard_excess()
        else:
            self._remove_unstarted(task)

    def _remove_unstarted(self, task: Task[Any]) -> None:
        with self._lock:
            self._unstarted.pop(task, None)

    def _discard_excess(self) -> None:
        exceeds_rate = self.reserve() > 0  # if so, the new task uses the oldest task's start
        while True:
            with self._lock:
                depth = len(self._unstarted)
                if not depth or not (exceeds_rate or depth > (self._max_depth or depth)):
                    return
                oldest, _ = self._unstarted.popitem(last=False)
            if oldest._cancel_unless_started():
                exceeds_rate = False
                self._report_discarded(oldest)

    def _report_discarded(self, task: Task[Any]) -> None:
        with self._lock:
            self.discarded_count += 1
        if self._on_discard is not None:
            try:
                self._on_discard(task)
            except Exception as error:
                report_failure(error, self._queue)
