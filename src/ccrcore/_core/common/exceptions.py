"""The exceptions that ccrcore raises, besides the built-in ones."""


class Closed(Exception):
    """A post to a closed port, or a wait that a closed port can never satisfy."""


class Cancelled(BaseException):
    """Raised in a cancelled task at its wait, and to callers that ask for that task's result."""


class Deadlock(RuntimeError):
    """A wait that could never end."""


class Dropped(Exception):
    """The item of an `ask` was discarded before a handler received it."""


class BrokenPromise(Exception):
    """A promise was dropped without a result."""


class NativeError(Exception):
    """A native function returned a code other than 0."""

    def __init__(self, code: int) -> None:
        super().__init__(code)
        self.code = code

    def __str__(self) -> str:
        return f"a native function returned {self.code}"


for _class in (BrokenPromise, Cancelled, Closed, Deadlock, Dropped, NativeError):
    _class.__module__ = "ccrcore.errors"
