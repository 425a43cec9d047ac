from typing import Any, NoReturn, final

from ..base.pool import RunQueue
from ..common.aliases import Seconds
from ..port.port import Port
from ..task.task import Task

C_API: object

class WordPort(Port[int]):
    def ask(self, item: int, timeout: Seconds | None = None) -> NoReturn: ...

@final
class Binding: ...

def create_binding(function: int, data: Any, address: int | None, owners: object) -> Binding: ...
def start_native_task(
    binding: Binding,
    run_queue: RunQueue | None,
    attached: bool,
    count: int | None = None,
    grain: int = 0,
) -> Task[None]: ...
def open_capsule(capsule: object) -> tuple[int, str]: ...
def finalize() -> None: ...
