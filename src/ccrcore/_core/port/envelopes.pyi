from typing import Any

from ..task.task import Task
from .port import Port

def track_causes() -> None: ...
def cancel_background_consumers(epoch: int | None) -> None: ...
def create_watched_envelope(
    port: Port[Any], item: object
) -> tuple[object, Task[BaseException | None]]: ...
