"""A received message, and the transaction that settles one or several."""

import inspect
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Protocol, Self

from .._core.common.aliases import Seconds
from .._support.recovery import recover_from_signal
from ._backend import Backend, Delivery, Hook, MessageId, Outgoing
from ._settlement import Lease, QueueState, Settlement


class SendTarget[T](Protocol):
    """The members of a `DurableQueue[T]` that `Message.send` uses."""

    _backend: Backend

    def _create_outgoing(
        self, body: T, id: str | None, delay: Seconds | None, ttl: Seconds | None, priority: int
    ) -> Outgoing: ...


class _Settleable:
    """The methods that settle a message or a transaction."""

    _leases: Sequence[Lease]

    def _begin_settlement(self) -> None:
        """Raises RuntimeError if it has been settled."""
        raise NotImplementedError

    def _release_unsettled(self, *_: object) -> None:
        Settlement(self._leases).release()

    @recover_from_signal(_release_unsettled)
    def commit(self) -> None:
        """Removes the message, sends and runs the hooks: all or none."""
        self._begin_settlement()
        Settlement(self._leases).commit()

    def abort(self, reason: str | BaseException = "aborted") -> None:
        """Counts as a failed attempt. Nothing that `send` or `on_commit` asked for happens."""
        self._abort(reason)

    @recover_from_signal(_release_unsettled)
    def _abort(self, reason: str | BaseException) -> None:
        self._begin_settlement()
        Settlement(self._leases).abort(reason)

    async def acommit(self) -> None:
        """Like `commit`. If the caller is cancelled, the commit continues in the background."""
        self._begin_settlement()
        settlement = Settlement(self._leases)
        await _run_action(settlement, settlement.commit)

    async def aabort(self, reason: str | BaseException = "aborted") -> None:
        """Like `abort`. If the caller is cancelled, the abort continues in the background."""
        self._begin_settlement()
        settlement = Settlement(self._leases)
        await _run_action(settlement, partial(settlement.abort, reason))

    def _settle(self, _: object, error: BaseException | None, __: object) -> None:
        if error is None:
            Settlement(self._leases).commit()
        else:
            Settlement(self._leases).select_action(error)()

    async def _asettle(self, error: BaseException | None) -> None:
        settlement = Settlement(self._leases)
        action = settlement.select_action(error)
        if isinstance(error, GeneratorExit):  # a coroutine that is being closed cannot wait
            settlement.submit_action(action)
        else:
            await _run_action(settlement, action)


async def _run_action(settlement: Settlement, action: Callable[[], None]) -> None:
    try:
        tasks = [settlement.start_action(action)]
    except BaseException:
        settlement.release()
        raise
    if tasks[0] is not None:
        await tasks.pop()  # type: ignore[misc]  # its failure's traceback refers to this frame


class Message[T](_Settleable):
    """Leased until it is committed or aborted. Leaving its `with` block does one or the other."""

    def __init__(self, delivery: Delivery, body: T, state: QueueState) -> None:
        self.id = delivery.id
        self.attempt = delivery.attempt
        self._body = body
        self._lease = Lease(delivery, state)
        self._leases = (self._lease,)

    def __repr__(self) -> str:
        return f"<Message {self.id!r} of {self._lease.state.name!r}, attempt {self.attempt}>"

    @property
    def body(self) -> T:
        self._lease.state.drop_guards.pop(self._lease, None)
        return self._body

    @body.setter
    def body(self, value: T) -> None:
        self._body = value

    @property
    def properties(self) -> Mapping[str, Any]:
        """The AMQP properties that the producer set, by name. Empty in a SQLite queue."""
        return self._lease.delivery.properties

    @property
    def settled(self) -> bool:
        return bool(self._lease.owners)

    def send[U](
        self,
        queue: SendTarget[U],
        body: U,
        *,
        id: str | None = None,
        delay: Seconds | None = None,
        ttl: Seconds | None = None,
        priority: int = 0,
    ) -> MessageId:
        """Sends when this message commits, or not at all. `is_duplicate` is set by the commit."""
        if not hasattr(queue, "_backend"):
            raise TypeError(f"queue must be a DurableQueue, not {type(queue).__name__}")
        return self._send(queue._backend, queue._create_outgoing(body, id, delay, ttl, priority))

    def _send(self, target: Backend, outgoing: Outgoing) -> MessageId:
        _check_same_store(self._lease.delivery.source, target)
        self._add_effect((target, outgoing))
        return outgoing.id

    def on_commit(self, fn: Hook) -> None:
        """Has `fn(connection)` run inside the commit. If it raises, the message is aborted."""
        check_hook(fn)
        self._add_effect(fn)

    def _add_effect(self, effect: tuple[Backend, Outgoing] | Hook) -> None:
        self._check_unsettled()
        self._lease.effects.append(effect)
        self._check_unsettled()  # otherwise a commit on another thread could miss it silently

    def _guard_against_drop(self) -> None:
        """Releases it if it is garbage-collected before its body is read.

        That happens to the result of a receive whose caller has stopped waiting, and to the
        subject of a `with` statement that a signal interrupts just after `__enter__`.
        """
        lease = self._lease
        lease.state.drop_guards[lease] = weakref.ref(self, partial(_release_dropped, lease))
        if lease.owners:
            lease.state.drop_guards.pop(lease, None)

    @recover_from_signal(_Settleable._release_unsettled)
    def __enter__(self) -> Self:
        self._check_unsettled()
        self._guard_against_drop()
        return self

    __exit__ = recover_from_signal(_Settleable._release_unsettled)(_Settleable._settle)

    async def __aenter__(self) -> Self:
        self._check_unsettled()
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        await self._asettle(error)

    def _check_unsettled(self) -> None:
        if self._lease.owners:
            raise RuntimeError(f"message {self.id!r} was already committed, aborted or released")

    _begin_settlement = _check_unsettled


class Transaction[T](_Settleable, Sequence[Message[T]]):
    """Messages that commit together or abort together, except those already settled singly."""

    def __init__(self, *messages: Message[T]) -> None:
        for message in messages:
            if not isinstance(message, Message):
                raise TypeError(f"a Transaction takes messages, not {type(message).__name__}")
            message._check_unsettled()
            _check_same_store(messages[0]._lease.delivery.source, message._lease.delivery.source)
        self._messages = messages
        self._leases = list(dict.fromkeys(message._lease for message in messages))
        self._has_ended = False

    def __len__(self) -> int:
        return len(self._messages)

    def __getitem__(self, index: Any) -> Any:
        return self._messages[index]

    def __iter__(self) -> Iterator[Message[T]]:
        return iter(self._messages)

    def _begin_settlement(self) -> None:
        if self._has_ended:
            raise RuntimeError("the transaction was already committed or aborted")
        self._has_ended = True

    @recover_from_signal(_Settleable._release_unsettled)
    def __enter__(self) -> Self:
        for message in self._messages:
            message._guard_against_drop()
        return self

    @recover_from_signal(_Settleable._release_unsettled)
    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._has_ended = True
        self._settle(None, error, None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._has_ended = True
        await self._asettle(error)


def check_hook(fn: object) -> None:
    if not callable(fn) or inspect.iscoroutinefunction(fn) or inspect.isgeneratorfunction(fn):
        raise TypeError(f"fn must be a plain function of a connection, not {fn!r}")


def release_messages(messages: Iterable[Message[Any]]) -> None:
    """Returns messages that no handler has seen to their queue, and refunds their attempt."""
    Settlement([message._lease for message in messages]).release()


def _release_dropped(lease: Lease, _: object) -> None:
    if not sys.is_finalizing():
        settlement = Settlement((lease,))
        settlement.submit_action(settlement.release)


def _check_same_store(first: Backend, second: Backend) -> None:
    if first is not second and not first.can_commit_with(second):
        raise ValueError(
            f"queues {first.name!r} and {second.name!r} are in different stores, "
            "so they cannot share a transaction"
        )
