"""Receiving from coroutines: one thread claims for all of a queue's waiters, in arrival order."""

import logging
import os
from collections import OrderedDict
from typing import Any

from .. import Port, after, choice, when_closed
from .._support.locks import RLock
from ._backend import MIN_CLAIM_TIMEOUT
from ._message import Message, release_messages
from ._offload import ThreadPool, pending_work
from ._receiver import Receiver

_log = logging.getLogger("ccrcore")


def _release_abandoned(messages: list[Message[Any]]) -> None:
    try:
        release_messages(messages)
    except Exception:  # the thread must keep serving the other waiters
        _log.exception("%d messages of a cancelled receive were not released", len(messages))


class _Waiter:
    __slots__ = ("done", "error", "limit", "messages")

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.messages: list[Message[Any]] = []
        self.error: BaseException | None = None
        self.done: Port[None] = Port()  # closed once the claiming thread has set the outcome


class AsyncReceiver:
    """A message belongs to a waiter only once its coroutine has resumed and taken it."""

    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._pool = ThreadPool("ccr-durable-receive", delays_exit=False)
        self._lock = RLock()  # guards the rest, and the waiters' fields
        self._waiters: OrderedDict[_Waiter, None] = OrderedDict()
        self._expired_waiters: dict[_Waiter, None] = {}  # these end when a claim finds nothing
        self._abandoned_messages: list[Message[Any]] = []  # released first, to keep the order
        self._stop: Port[None] = Port()  # interrupts the claim in progress
        self._serving_process_id = 0  # set while `_serve_waiters` is queued or running

    async def claim(self, limit: int, timeout: float | None) -> list[Message[Any]]:
        """Returns no message after `timeout`."""
        self._receiver.state.check_open()
        waiter = _Waiter(limit)
        try:
            with self._lock:
                self._waiters[waiter] = None
                pending_work.pop(self, None)
                self._start_serving()
            await self._wait_for_outcome(waiter, timeout)
            with self._lock:
                self._remove_waiter(waiter)
            if waiter.error is not None:
                raise waiter.error
            for message in waiter.messages:
                message._guard_against_drop()  # the caller may be a task that nobody awaits
            return waiter.messages
        except BaseException:
            self._abandon_waiter(waiter)
            raise

    async def _wait_for_outcome(self, waiter: _Waiter, timeout: float | None) -> None:
        if timeout is None:
            await when_closed(waiter.done)
            return
        if timeout > 0:
            await choice(when_closed(waiter.done), after(timeout))
        if timeout < MIN_CLAIM_TIMEOUT:  # the store may not have been asked yet
            with self._lock:
                if waiter not in self._waiters:
                    return
                self._expired_waiters[waiter] = None
                self._stop.close()
            await choice(when_closed(waiter.done), after(2 * MIN_CLAIM_TIMEOUT - timeout))

    def _remove_waiter(self, waiter: _Waiter) -> None:
        self._waiters.pop(waiter, None)
        self._expired_waiters.pop(waiter, None)
        if not self._waiters:
            self._stop.close()
            if self._serving_process_id == os.getpid():
                pending_work[self] = None  # the claim in progress may have a message to release

    def _abandon_waiter(self, waiter: _Waiter) -> None:
        with self._lock:
            self._remove_waiter(waiter)
            waiter.error = None  # its traceback refers to the waiter
            if waiter.messages:
                self._abandoned_messages += waiter.messages
                self._stop.close()
                self._start_serving()
                if not self._waiters:
                    pending_work[self] = None

    def _start_serving(self) -> None:
        if self._serving_process_id != os.getpid():
            self._pool.submit(self._serve_waiters)
            self._serving_process_id = os.getpid()

    def _serve_waiters(self) -> None:
        while True:
            with self._lock:
                abandoned, self._abandoned_messages = self._abandoned_messages, []
                stop = self._stop = Port()
                first_waiter = next(iter(self._waiters), None)
                expired_waiters = list(self._expired_waiters)
                if first_waiter is None and not abandoned:
                    self._serving_process_id = 0
                    pending_work.pop(self, None)
                    return
            if abandoned:
                _release_abandoned(abandoned)
            elif first_waiter is not None:
                self._claim_for_waiter(first_waiter, expired_waiters, stop)

    def _claim_for_waiter(
        self, waiter: _Waiter, expired_waiters: list[_Waiter], stop: Port[None]
    ) -> None:
        try:
            if expired_waiters:
                messages = self._receiver.claim(waiter.limit, 0.0)
            else:
                messages = self._receiver.claim(waiter.limit, None, stop)
        except BaseException as error:
            with self._lock:
                if waiter in self._waiters:  # otherwise the next claim raises it again
                    waiter.error = error
                    self._wake_waiter(waiter)
            return
        with self._lock:
            if not messages:
                for expired_waiter in expired_waiters:
                    self._wake_waiter(expired_waiter)
            while messages and self._waiters:
                waiter = next(iter(self._waiters))
                waiter.messages, messages = messages[: waiter.limit], messages[waiter.limit :]
                self._wake_waiter(waiter)
            self._abandoned_messages += messages

    def _wake_waiter(self, waiter: _Waiter) -> None:
        self._remove_waiter(waiter)
        waiter.done.close()
