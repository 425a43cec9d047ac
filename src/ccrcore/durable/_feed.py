"""Feeding a port from a queue, so that durable messages take part in arbiters."""

import contextlib
import logging
import threading
import weakref
from functools import partial
from typing import Any, Self

from .. import Cancelled, Closed, Port, Promise, Task, after, choice, receive, when_closed
from .._core.base.threads import create_thread, start_thread
from .._core.port.envelopes import create_watched_envelope
from ._consumer import Consumer
from ._message import Message
from ._reasons import is_interruption
from ._receiver import Receiver
from ._settlement import Settlement

# `when_closed` fires only for an empty port, so one that holds items is checked at this interval.
CLOSE_CHECK_INTERVAL = 0.5

_log = logging.getLogger("ccrcore")


class _PortConsumer(Consumer):
    def __init__(self, receiver: Receiver, port: Port[Any], prefetch_count: int) -> None:
        super().__init__(receiver, prefetch_count)
        self._port = port
        self._has_posted: Port[None] = Port(1)

    def stop_when_port_closes(self) -> None:
        port = self._port
        while not (port.closed or self.stopping.closed):
            wakeup = after(CLOSE_CHECK_INTERVAL) if len(port) else self._has_posted
            choice(when_closed(self.stopping), when_closed(port), wakeup).wait()
        self.stopping.close()

    def _try_deliver(self, message: Message[Any]) -> bool:
        envelope, outcome = create_watched_envelope(self._port, message)
        outcome.add_done_callback(partial(_settle_after_handler, message))
        branch_index, _ = choice(
            self._port._send_envelope(envelope), when_closed(self.stopping)
        ).wait()
        self._has_posted.try_post(None)
        return branch_index == 0

    def _is_own_message(self, item: object) -> bool:
        return isinstance(item, Message) and weakref.ref(item._lease) in self._unsettled

    def _reclaim_messages(self) -> list[Message[Any]]:
        messages: list[Message[Any]] = []
        if self._port.closed:  # its receivers expect to drain it
            return messages
        with contextlib.suppress(TimeoutError, Closed):
            while True:
                messages.append(receive(self._port, when=self._is_own_message).wait(0))
        return messages


def _settle_after_handler(message: Message[Any], outcome: Task[BaseException | None]) -> None:
    """A handler that returns may have passed the message on, so only a failure settles it."""
    error = outcome.result()
    if error is None or message.settled:
        return
    settlement = Settlement(message._leases)
    # The core turns the `Cancelled` of a handler that nobody cancelled into a RuntimeError.
    is_stopped = isinstance(error, Cancelled) or is_interruption(error)
    action = settlement.interrupt if is_stopped else settlement.fail
    settlement.submit_action(partial(action, error))


class Feed:
    """Runs until it is stopped, or its port or queue is closed. `task` ends when it does."""

    def __init__(self, receiver: Receiver, port: Port[Any], prefetch: int) -> None:
        if not isinstance(port, Port):
            raise TypeError(f"port must be a Port, not {type(port).__name__}")
        if port.overflow != "wait":
            raise ValueError(f"a queue cannot feed a port that drops items: {port.overflow=}")
        self._backend = receiver.backend
        self._consumer = _PortConsumer(receiver, port, prefetch)
        self._promise: Promise[None] = Promise(on_cancel=self._consumer.stopping.close)
        self.task = self._promise.task
        self._thread = create_thread(self._run, f"ccr-feed-{self._backend.name}")
        start_thread(self._thread)

    def stop(self) -> None:
        """Takes back the messages that are still in the port. Raises what ended the feed early.

        In a hook, or a signal handler that has interrupted the store, it returns without waiting.
        """
        if self._backend.is_reentrant_call():
            self._consumer.stopping.close()
        else:
            self._stop_and_join()
            self.task.result()

    async def astop(self) -> None:
        self._consumer.stopping.close()
        await self.task

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, GeneratorExit):  # a coroutine that is being closed cannot wait
            self._consumer.stopping.close()
        else:
            await self.astop()

    def _stop_and_join(self, timeout: float | None = None) -> None:
        self._consumer.stopping.close()
        if self._thread is not threading.current_thread():  # as in a callback of the task
            self._thread.join(timeout)

    def _run(self) -> None:
        consumer = self._consumer
        watcher = create_thread(consumer.stop_when_port_closes, f"{self._thread.name}-watcher")
        start_thread(watcher)
        error = consumer.run()
        consumer.stopping.close()
        watcher.join()
        if error is None or isinstance(error, Closed):
            self._promise.set_result(None)
        else:
            # The port's receivers only see that no more messages arrive.
            _log.error("queue %r has stopped feeding its port: %r", self._backend.name, error)
            self._promise.set_exception(error)
