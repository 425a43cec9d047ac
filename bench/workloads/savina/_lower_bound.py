"""The lower bound of an actor workload: its handlers, called with minimal dispatch overhead.

A message costs one `append` and one `popleft`. Tagging it with its recipient would cost more than a
native runtime does, so an untimed run records the recipients first. A request is a direct call.
"""

from collections import deque
from collections.abc import Awaitable, Callable
from inspect import iscoroutinefunction
from typing import Any

Handler = Callable[[Any], Any]


class BareLoop:
    def __init__(self, recipients: list[int]) -> None:
        self.recipients = recipients  # the actor index of each message, in send order
        self.handlers: list[Handler] = []
        self.messages: deque[Any] = deque()
        self.recipient_iterator = iter(recipients)

    def create_actor(self, handle: Handler) -> Handler:
        self.handlers.append(handle)
        return self.messages.append

    def create_server(self, handle: Handler) -> Handler:
        async def ask(request: Any) -> Any:
            return handle(request)

        return handle if iscoroutinefunction(handle) else ask

    def spawn(self, function: Callable[..., Any], /, *arguments: Any) -> Any:
        return function(*arguments)

    def create_oneshot(self) -> tuple[Handler, Awaitable[Any]]:
        values: list[Any] = []

        async def run_handlers() -> Any:
            handlers, messages = self.handlers, self.messages
            for index in self.recipient_iterator:
                handlers[index](messages.popleft())
            return values[0]

        return values.append, run_handlers()


class RecordingLoop(BareLoop):
    """Appends to `recipients` as messages are sent."""

    def create_actor(self, handle: Handler) -> Handler:
        index, append = len(self.handlers), super().create_actor(handle)

        def tell(message: Any) -> None:
            self.recipients.append(index)
            append(message)

        return tell


def run_to_completion(awaitable: Awaitable[Any]) -> Any:
    try:
        next(awaitable.__await__())
    except StopIteration as stop:
        return stop.value
    raise RuntimeError(f"{awaitable!r} suspended, which BareLoop does not support")
