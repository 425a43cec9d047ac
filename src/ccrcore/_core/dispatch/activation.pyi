from collections.abc import Callable, Iterable
from typing import Any

from ..port.receivers import Receiver
from ..task.task import Task
from ..wait.arbiter import Arbiter
from ..wait.awaiter import Waitable

type Branches = Iterable[Receiver[Any]] | Receiver[Any]
type Teardowns = Iterable[Waitable[Any]] | Waitable[Any]

class Activation[T](Task[T]):
    def stop(self) -> None: ...
    def idle(self, handler: Callable[[], object] | None = None) -> Arbiter[Any]: ...
    def extend(
        self, *, exclusive: Branches = (), concurrent: Branches = (), teardown: Teardowns = ()
    ) -> None: ...
    def _flush_batch(self) -> bool: ...
    def _notify_state_change(self) -> None: ...
