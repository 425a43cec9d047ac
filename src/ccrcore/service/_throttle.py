"""When each call may start: instance locks, and the limits on instances and calls.

A call needs, in this order: its instance lock, a permit for that instance, and one of
`max_calls` slots. It waits in one queue at a time, as a task that has not been started, so a call
behind a busy instance holds neither a thread nor a slot. All of this runs under the admission lock.
"""

from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable
from functools import partial
from itertools import islice, takewhile
from typing import NamedTuple

from ._actions import DeferredActions
from ._calls import Call, Instance, WaitQueue


class Limits(NamedTuple):
    calls: int
    instances: int
    sessions: int
    waiting: int


def enqueue_call(wait_queue: WaitQueue | None, call: Call) -> WaitQueue:
    if wait_queue is None:
        wait_queue = OrderedDict()
    wait_queue[call] = None
    call.wait_queue = wait_queue
    return wait_queue


def _dequeue_call(wait_queue: WaitQueue) -> Call:
    call = wait_queue.popitem(False)[0]
    call.wait_queue = None
    return call


def _select_if_all_blocked(holders: Iterable[Call], count: int) -> list[Call]:
    """Returns `count` holders if all are blocked. It stops at the first running one."""
    waiting = list(takewhile(lambda call: call.awaited or call.wait_queue, islice(holders, count)))
    return waiting if len(waiting) == count else []


class Throttle:
    """Each `try_acquire` method advances a call, and returns whether the caller must start it."""

    def __init__(
        self,
        concurrency: str,
        max_calls: int,
        max_instances: int,
        start_call: Callable[[Call], None],
    ) -> None:
        self._is_exclusive = concurrency != "multiple"
        self._is_reentrant = concurrency == "reentrant"
        self._max_calls = max_calls
        self._max_instances = max_instances
        self._start_call = start_call
        self.running_count = 0  # calls that hold a slot
        self.instance_count = 0  # instances that have a permit
        self._ready: WaitQueue = OrderedDict()  # calls that lack only a slot
        self._instances_without_permit: OrderedDict[Instance, None] = OrderedDict()

    def reset(self, calls: Iterable[Call], instances: Collection[Instance]) -> None:
        """Empties every wait queue and recounts. Each waiting call must then be admitted again."""
        self._ready.clear()
        self._instances_without_permit.clear()
        self.running_count = 0
        self.instance_count = sum(instance.has_permit for instance in instances)
        for instance in instances:
            instance.call_count = 0
            instance.lock_waiters = instance.reacquirers = instance.permit_waiters = None
            if (holder := instance.holder) and not (holder.is_started and holder.task is not None):
                instance.holder = None
        for call in calls:
            call.wait_queue = None
            call.instance.call_count += 1
            self.running_count += call.is_started and not call.is_exempt

    def try_acquire_instance(self, call: Call) -> bool:
        instance = call.instance
        if self._is_exclusive:
            if call.is_exempt or call.is_started:
                return self._try_acquire_with_priority(call)
            if instance.holder is not None:
                instance.lock_waiters = enqueue_call(instance.lock_waiters, call)
                return False
            instance.holder = call
        return self._try_acquire_slot(call)

    def _try_acquire_with_priority(self, call: Call) -> bool:
        instance = call.instance
        holder = instance.holder
        if holder is not None and holder.is_started:
            instance.reacquirers = enqueue_call(instance.reacquirers, call)
            return False
        if holder is not None:  # it may be waiting for the slot that `call` holds
            if holder.wait_queue is not None:
                del holder.wait_queue[holder]
            instance.lock_waiters = enqueue_call(instance.lock_waiters, holder)
            instance.lock_waiters.move_to_end(holder, last=False)
        instance.holder = call
        return call.is_started or self._try_acquire_slot(call)

    def _try_acquire_slot(self, call: Call) -> bool:
        instance = call.instance
        if call.cancel_scheduled:
            return False
        if not instance.has_permit:
            if self.instance_count >= self._max_instances:
                self._instances_without_permit[instance] = None
                instance.permit_waiters = enqueue_call(instance.permit_waiters, call)
                return False
            instance.has_permit = True
            self.instance_count += 1
        if not call.is_exempt:
            if self.running_count >= self._max_calls:
                enqueue_call(self._ready, call)
                return False
            self.running_count += 1
        call.is_started = True
        return True

    def admit_calls(self, wait_queue: WaitQueue | None, actions: DeferredActions) -> None:
        while wait_queue:
            if self.try_acquire_instance(call := _dequeue_call(wait_queue)):
                actions.append(partial(self._start_call, call))

    def transfer_instance(self, instance: Instance) -> Call | None:
        """Returns the next holder if it can run immediately."""
        wait_queue = instance.reacquirers or instance.lock_waiters
        if not wait_queue:
            instance.holder = None
            return None
        call = instance.holder = wait_queue.popitem(False)[0]
        call.wait_queue = None
        return call if call.is_started or self._try_acquire_slot(call) else None

    def release_call(self, call: Call, actions: DeferredActions) -> Call | None:
        """Releases the resources of an ended `call`. Returns the result of `transfer_instance`."""
        instance = call.instance
        instance.call_count -= 1
        if call.wait_queue is not None:
            del call.wait_queue[call]
        if call.is_started and not call.is_exempt:
            self.running_count -= 1
            while self._ready and self.running_count < self._max_calls:
                if self._try_acquire_slot(oldest := _dequeue_call(self._ready)):
                    actions.append(partial(self._start_call, oldest))
        if not (instance.has_permit or instance.call_count):
            self._instances_without_permit.pop(instance, None)
        return self.transfer_instance(instance) if instance.holder is call else None

    def release_permit(self, instance: Instance, actions: DeferredActions) -> None:
        instance.has_permit = False
        self.instance_count -= 1
        while self._instances_without_permit and self.instance_count < self._max_instances:
            permit_waiters = self._instances_without_permit.popitem(False)[0].permit_waiters
            while permit_waiters:
                if self._try_acquire_slot(call := _dequeue_call(permit_waiters)):
                    actions.append(partial(self._start_call, call))

    def get_blocking_calls(
        self, call: Call, calls: Collection[Call], sessions_hold_instances: bool
    ) -> list[list[Call]]:
        """Returns groups of calls. One of each group must progress before `call` can start."""
        instance = call.instance
        if call.is_started or call.is_exempt or call.wait_queue is None:
            return []
        groups = []
        if self.running_count == self._max_calls:
            slot_holders = (other for other in calls if other.is_started and not other.is_exempt)
            groups.append(_select_if_all_blocked(slot_holders, self.running_count))
        if call.wait_queue is instance.lock_waiters and not self._is_reentrant and instance.holder:
            groups.append([instance.holder])
        elif call.wait_queue is instance.permit_waiters and not sessions_hold_instances:
            permit_holders = (other for other in calls if other.instance.has_permit)
            groups.append(_select_if_all_blocked(permit_holders, self.instance_count))
        return [group for group in groups if group]
