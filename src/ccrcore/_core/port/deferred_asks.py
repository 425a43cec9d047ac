"""Asks that found their port full on an event loop's thread, which must not block.

A task sends each request. One thread's asks of one port form a chain, and are sent in order.
"""

from __future__ import annotations  # so that `import ccrcore` does not load `typing`

import os
import sys
import threading

from ..common.exceptions import Cancelled, Dropped
from ..task.hosting import resolve_task

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable
    from typing import Any

    from ..task.task import Task

type ChainKey = tuple[int, int]

# The newest ask of each chain, and the number of its asks that have not ended.
ask_chains: dict[ChainKey, tuple[DeferredAsk, int]] = {}
_lock = threading.RLock()  # guards changes to `ask_chains`


def get_chain_key(port: object) -> ChainKey:
    return id(port), threading.get_ident()


class DeferredAsk:
    task: Task[None] | None = None
    has_timed_out = False
    previous: DeferredAsk | None = None  # an earlier ask that may not have ended

    def __init__(self, send: Awaitable[None]) -> None:
        self.send: Awaitable[None] | None = send  # freeing it would fail the request

    async def send_in_order(self) -> None:
        while self.previous is not None:
            if self.previous.task is not None:
                await self.previous.task.ended()
            self.previous = self.previous.previous  # not None if that ask was cancelled
        if self.send is not None:
            await self.send

    def expire(self) -> None:
        self.has_timed_out = True
        if self.task is not None:
            self.task.cancel()


def defer_ask(
    queue: Any,
    port: object,
    send: Awaitable[None],
    reply: Task[Any],
    timeout: float | None,
    required_runners: dict[int, object],
) -> None:
    dispatcher = getattr(queue, "dispatcher", queue)  # a queue's limits must not apply to the send
    key, ask = get_chain_key(port), DeferredAsk(send)
    ask.previous = ask_chains.get(key, (None, 0))[0]
    task = ask.task = dispatcher.spawn(ask.send_in_order)
    loop = sys.modules["asyncio"].get_running_loop()  # imported, since a loop is running
    timer = None if timeout is None else loop.call_later(timeout, ask.expire)

    def finish(_: Task[None]) -> None:
        ask.task = None
        required_runners.pop(id(reply), None)
        with _lock:
            newest, count = ask_chains.get(key, (ask, 1))
            if count > 1:
                ask_chains[key] = newest, count - 1
            else:
                ask_chains.pop(key, None)
        if timer is not None:
            try:  # noqa: SIM105  # `contextlib` is slow to import
                loop.call_soon_threadsafe(timer.cancel)
            except RuntimeError:  # the loop is closed
                pass
        try:
            error = task.exception()
        except Cancelled:
            error = (
                TimeoutError(f"timed out waiting for a free slot in {port!r}")
                if ask.has_timed_out
                else Dropped(f"the request was cancelled before {port!r} had a free slot")
            )
        if error is not None:
            resolve_task(reply, None, error)
        ask.send = None

    with _lock:
        ask_chains[key] = ask, ask_chains.get(key, (None, 0))[1] + 1
    if (runner := getattr(dispatcher, "_runner", None)) is not None:
        required_runners[id(reply)] = runner  # blocking its thread on `reply` is a Deadlock
    task.add_done_callback(finish)


def _reset_after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    ask_chains.clear()


os.register_at_fork(after_in_child=_reset_after_fork)
