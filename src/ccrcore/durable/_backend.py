"""The interface of a message store. It sees encoded bodies and validated arguments only.

Every method may be called from any thread, and blocks until its work is done. A failure of the
store is a `StorageError`; a call on a closed back end raises `ccrcore.Closed`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from sqlite3 import Connection
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from .. import Port
from ._policy import RetryPolicy

type Shelf = Literal["poison", "dead", "unsent"]
type Hook = Callable[[Connection], object]

# Failure reasons that a back end records. They are stored, and compared when read back.
EXPIRED = "expired"
LEASE_EXPIRED = "its lease ran out: the consumer died or was paused"

MSGPACK = "application/msgpack"
NO_PROPERTIES: Mapping[str, Any] = MappingProxyType({})

# A claim may wait this long for a lock or a reply, even if its timeout is shorter. Otherwise
# `receive(0)` would miss a ready message whenever another thread was writing.
MIN_CLAIM_TIMEOUT = 0.25


class Settings(NamedTuple):
    """Times are in seconds. Without `create`, `connect` raises `QueueNotFound` for a new name."""

    retry: RetryPolicy
    lease: float
    dedup_window: float
    fsync: bool
    create: bool = True


class MessageId(str):
    """The id of a sent message. `is_duplicate` is True if deduplication dropped the message."""

    is_duplicate = False


class Outgoing(NamedTuple):
    """A message to store. `delay` and `ttl` both count from the time that it is stored."""

    id: MessageId  # the back end sets `id.is_duplicate`
    body: bytes
    delay: float = 0.0
    ttl: float | None = None
    deduplicate: bool = False  # the sender chose the id
    priority: int = 0  # a signed 32-bit integer; the lowest is delivered first
    id_scope: str = ""  # a service call's operation: equal ids in different scopes are distinct


class Failure(NamedTuple):
    """Why an attempt failed. A permanent failure skips the remaining attempts."""

    reason: str
    traceback: str = ""
    is_permanent: bool = False


class Delivery:
    """A claimed message. A back end subclasses it to add its receipt.

    The back end refers to it weakly, and keeps the lease until the delivery is settled. One that
    is garbage-collected before that counts as a failed attempt. Settling is one call of `commit`,
    `abort`, `release` or `quarantine`, except that a `commit` that raises is followed by `abort`
    or `release`.
    """

    __slots__ = ("__weakref__", "attempt", "body", "id", "source")

    def __init__(self, source: Backend, id: str, body: bytes, attempt: int) -> None:
        self.source = source
        self.id = id
        self.body = body
        self.attempt = attempt

    @property
    def content_type(self) -> str:
        return MSGPACK

    @property
    def properties(self) -> Mapping[str, Any]:
        """The AMQP properties that the producer set, by name."""
        return NO_PROPERTIES


class Counts(NamedTuple):
    """How many messages a queue has in each state."""

    ready: int = 0
    delayed: int = 0
    leased: int = 0
    poison: int = 0
    dead: int = 0


class StoredLetter(NamedTuple):
    id: str
    body: bytes
    attempts: int
    reason: str
    traceback: str = ""
    time: float | None = None  # Unix time of the last failure or the expiry, if it was recorded
    content_type: str = MSGPACK
    properties: Mapping[str, Any] = NO_PROPERTIES


class Backend(ABC):
    """One named queue. A back end's module has `connect(location, name, settings, **options)`."""

    name: str

    @abstractmethod
    def send(self, messages: Sequence[Outgoing], connection: Connection | None = None) -> None:
        """Stores all or none, and returns once they would survive a crash.

        With `connection`, it inserts them in the application's transaction instead.
        """

    @abstractmethod
    def claim(
        self, limit: int, timeout: float | None, stop: Port[None] | None = None
    ) -> Sequence[Delivery]:
        """Leases up to `limit` messages and counts an attempt for each.

        Returns none after `timeout`, or soon after `stop` is closed, whatever blocks the store.
        Raises `PoisonMessage` under "fault", and `Closed` if closed while it waits. If a signal
        handler's exception interrupts it, nothing stays leased and no attempt is counted.

        So that one bad message cannot use the attempts of others, a message that has failed is
        never part of a batch, and those whose consumer died are leased one at a time.
        """

    @abstractmethod
    def can_commit_with(self, other: Backend) -> bool:
        """Whether one `commit` can include sends to `other`, and deliveries from it."""

    @abstractmethod
    def commit(
        self,
        deliveries: Sequence[Delivery],
        sends: Sequence[tuple[Backend, Outgoing]],
        hooks: Sequence[Hook],
    ) -> None:
        """Removes, sends and runs the hooks: all or none. Raises `LeaseLost`, or a hook's error."""

    @abstractmethod
    def abort(self, deliveries: Sequence[Delivery], failure: Failure) -> None:
        """Applies the retry policy. Like the next two, it skips a delivery that is not leased."""

    @abstractmethod
    def release(self, deliveries: Sequence[Delivery]) -> None:
        """Makes messages ready again, and refunds their attempt."""

    @abstractmethod
    def quarantine(self, delivery: Delivery, failure: Failure) -> None:
        """Moves a message to poison, unchanged, whatever the policy."""

    @abstractmethod
    def set_aside(self, id: str) -> bool:
        """Moves the message that a `PoisonMessage` named to poison. False if it is not there."""

    @abstractmethod
    def transact[T](self, work: Callable[[Connection], T]) -> T:
        """Runs SQL, in a transaction of its own, on the file that hooks see."""

    @abstractmethod
    def get_counts(self) -> Counts: ...

    @abstractmethod
    def list_letters(self, shelf: Shelf, limit: int | None) -> list[StoredLetter]:
        """Lists a shelf, oldest first, and leaves it unchanged."""

    @abstractmethod
    def requeue(self, shelf: Shelf, ids: Sequence[str] | None) -> list[str]:
        """Makes letters (None: all) ready, with no attempts and no expiry. Returns their ids."""

    @abstractmethod
    def purge(self, shelf: Shelf, ids: Sequence[str] | None) -> list[str]:
        """Deletes letters (None: all) and their deduplication ids. Returns their ids."""

    @abstractmethod
    def is_reentrant_call(self) -> bool:
        """Whether this thread is already inside the store, as in a hook or a signal handler.

        Then `close` must run on another thread, and other methods raise `Deadlock`.
        """

    @abstractmethod
    def close(self) -> None:
        """Releases what is still leased and wakes waiting receivers. Idempotent.

        A second caller waits until the first has finished.
        """
