"""A queue as an endpoint of a service host: each message is a call, and a transaction."""

import logging
import time
from functools import partial
from typing import Any

from .. import (
    Cancelled,
    Closed,
    DispatcherQueue,
    Port,
    Task,
    TaskStatus,
    after,
    cancelled,
    choice,
    current_task,
    when_closed,
)
from .._core.base.threads import create_thread, start_thread
from .._core.task.hosting import has_failed_child, list_attached_children
from ..service import Channel, OperationContext, Proceed, ServiceError
from ..service._calls import Origin
from ..service._endpoints import freeze_headers
from ._calls import Calls
from ._consumer import Consumer
from ._group_commit import GroupCommitter
from ._message import Message, release_messages
from ._reasons import is_interruption, matches_all
from ._receiver import Receiver
from ._settlement import Settlement

BUSY_RETRY_DELAY = 0.05
START_TIMEOUT = 0.05  # the calls of a batch that have not started by then are released

_log = logging.getLogger("ccrcore.service")


class QueueEndpoint:
    """The host calls `start`, `stop` and `close` one at a time."""

    def __init__(self, receiver: Receiver, calls: Calls) -> None:
        self.address = f"queue://{receiver.state.name}"
        self._receiver = receiver
        self._calls = calls
        self._consumer: Consumer | None = None

    def start(self, channel: Channel) -> None:
        previous = self._consumer
        consumer = self._consumer = _HostConsumer(self._receiver, self._calls, channel)

        def run_consumer() -> None:
            if previous:  # calls from before a fault are ahead of the rest
                previous.wait_until_settled()
            error = consumer.run()
            if error and not consumer.stopping.closed:
                channel.host.fault(error)

        start_thread(create_thread(run_consumer, f"ccr-{self.address}"))

    def stop(self) -> None:
        if self._consumer:
            self._consumer.stopping.close()

    def close(self) -> None:
        if self._consumer:
            self._consumer.wait_until_settled()
            self._consumer = None


class _HostConsumer(Consumer):
    """Claims only when its earlier calls have started, and a worker is free.

    Claiming singly would leave one commit in each sync. So batches double while their calls start
    promptly, and a batch that finds the workers blocked is withdrawn.
    """

    def __init__(self, receiver: Receiver, calls: Calls, channel: Channel) -> None:
        host, description = channel.host, channel.host.description
        if description.instancing != "single":
            max_call_count = min(host.max_calls, host.max_instances)
        else:
            max_call_count = host.max_calls if description.concurrency != "single" else 1
        super().__init__(receiver, max_call_count)
        self._calls = calls
        self._host = host
        self._operations = description.operations
        self._batch: list[tuple[_DurableCall, Task[Any]]] = []
        self._batch_size = 1
        self._committer = GroupCommitter(receiver.state.settlement_pool)
        queue = host._admission.queue
        # A probe must not count towards the rate or the depth of a DispatcherQueue.
        self._dispatcher = queue.dispatcher if isinstance(queue, DispatcherQueue) else queue

    def _claim_messages(self) -> list[Message[Any]]:
        self._wait_for_starts()
        return super()._claim_messages()

    def _wait_for_starts(self) -> None:
        """Waits until the last batch has started, and sizes the next."""
        calls, self._batch = self._batch, []
        deadline = time.monotonic() + START_TIMEOUT
        for call, _ in reversed(calls):
            if not call.started.closed:
                # A single call keeps its position behind the host's other callers.
                timers = [after(max(0.0, deadline - time.monotonic()))] if len(calls) > 1 else []
                choice(when_closed(call.started), when_closed(self.stopping), *timers).wait()
        if self.stopping.closed:
            return
        if withdrawn := _withdraw_calls(calls):
            self._batch_size = 1
            # Before the next claim, which would otherwise overtake them.
            release_messages(call.message for call, _ in withdrawn)
            for _, task in withdrawn:
                task.cancel()
        elif calls:
            self._batch_size = 2 * len(calls)

    def _wait_for_demand(self, free_slot_count: int) -> int:
        start_time = time.monotonic()
        probe = self._dispatcher.spawn(bool)
        choice(probe.ended(), when_closed(self.stopping)).wait()
        if probe.status is TaskStatus.CANCELLED:
            raise Closed(f"dispatcher {self._dispatcher.name!r} is closing")
        if time.monotonic() - start_time > START_TIMEOUT:
            self._batch_size = 1
        return min(self._batch_size, free_slot_count)

    def _try_deliver(self, message: Message[Any]) -> bool:
        name, bound, headers = self._calls.unpack(message.body)
        operation = self._operations[name]
        call = _DurableCall(message, name, operation.faults, self._committer)
        route = self._host._invoker.create_route(
            operation, [call.run_transaction], on_start=call.start
        )
        origin = Origin(freeze_headers(headers), None, message)
        try:
            task = self._host._admission.submit(route, origin, bound.args, bound.kwargs)
        except ServiceError:  # busy, or about to stop this endpoint
            choice(when_closed(self.stopping), after(BUSY_RETRY_DELAY)).wait()
            return False
        task.add_done_callback(call.settle_if_failed)
        self._batch.append((call, task))
        return True


def _withdraw_calls(
    calls: list[tuple[_DurableCall, Task[Any]]],
) -> list[tuple[_DurableCall, Task[Any]]]:
    """Begins with the last, so that no call starts after an earlier one has been withdrawn."""
    return [(call, task) for call, task in reversed(calls) if call.try_withdraw()][::-1]


class _DurableCall:
    def __init__(
        self,
        message: Message[Any],
        name: str,
        faults: tuple[type[Exception], ...],
        committer: GroupCommitter,
    ) -> None:
        self.started: Port[None] = Port()  # closed when it starts, or ends without starting
        self.message = message
        self._name = name
        self._faults = faults
        self._committer = committer
        self._is_foreign_cancellation = False  # `Cancelled` came from a task that it waited for
        self._start_permits = [None]  # popping is atomic, so it either starts or is withdrawn
        self._has_entered_transaction = False

    def try_withdraw(self) -> bool:
        """Keeps the operation from running. The caller must release it, and cancel its task."""
        return not self.started.closed and self._try_take_permit()

    def _try_take_permit(self) -> bool:
        try:
            self._start_permits.pop()
        except IndexError:
            return False
        return True

    def start(self) -> None:
        if not self._try_take_permit():
            raise Cancelled("the call was withdrawn")
        self.started.close()

    async def run_transaction(self, _: OperationContext, proceed: Proceed) -> None:
        self._has_entered_transaction = True
        try:
            await proceed()
        except Cancelled:
            self._is_foreign_cancellation = not cancelled()
            raise
        if await _wait_for_attached_children() and not self.message.settled:
            await self._commit()

    async def _commit(self) -> None:
        settlement = Settlement(self.message._leases)
        leases = settlement.acquire_leases()  # so that no effect can be added
        try:
            if leases and leases[0].effects:
                tasks = [settlement.start_action(settlement.commit)]
            else:
                tasks = [self._committer.start_commit(settlement)]
        except BaseException:
            settlement.release()
            raise
        await tasks.pop()  # type: ignore[misc]  # its failure's traceback refers to this frame

    def settle_if_failed(self, task: Task[Any]) -> None:
        self.started.close()
        try:
            error = task.exception()
        except Cancelled:
            error = Cancelled("the call was cancelled")
        if error is None:
            return
        settlement = Settlement(self.message._leases)
        is_cancelled = isinstance(error, Cancelled) and not self._is_foreign_cancellation
        if is_cancelled and not self._has_entered_transaction:
            settlement.submit_action(settlement.release)
        elif is_cancelled or is_interruption(error):
            settlement.submit_action(partial(settlement.interrupt, error))
        else:
            is_permanent = self._has_entered_transaction and matches_all(error, self._faults)
            settlement.submit_action(partial(settlement.fail, error, is_permanent=is_permanent))
            _log.warning("%s failed on %r", self._name, self.message, exc_info=error)


async def _wait_for_attached_children() -> bool:
    """Returns False if one has failed, in which case the current task will fail too."""
    task = current_task()
    assert task is not None
    while children := [child for child in list_attached_children(task) if not child.done()]:
        for child in children:
            await child.ended()
    return not has_failed_child(task)
