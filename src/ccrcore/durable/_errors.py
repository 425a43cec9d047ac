"""The exceptions of durable queues."""


class DurableError(Exception):
    """The base of the exceptions below."""


class Unsendable(DurableError, ValueError):
    """A body is too large, cannot be encoded, or would arrive changed. Nothing was stored."""


class LeaseLost(DurableError):
    """A message's lease expired before its commit. Nothing was committed."""


class StorageError(DurableError):
    """The file or the broker failed the call, for example because the disk is full."""


class FormatError(StorageError):
    """The file is not a SQLite database, or a later release wrote it."""


class QueueNotFound(StorageError):
    """With `create=False`, the file or the broker has no queue of that name."""


class PoisonMessage(DurableError):
    """Under `on_poison="fault"`, the next message has no attempts left. See `set_aside`."""

    def __init__(self, queue: str, id: str, reason: str) -> None:
        super().__init__(queue, id, reason)
        self.queue = queue
        self.id = id
        self.reason = reason

    def __str__(self) -> str:
        return f"message {self.id!r} in queue {self.queue!r} has no attempts left: {self.reason}"
