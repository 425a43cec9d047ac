from collections.abc import Callable
from typing import final

from .task import Task

@final
class Promise[T]:
    @property
    def task(self) -> Task[T]: ...
    def __init__(
        self, *, attached: bool = False, on_cancel: Callable[[], object] | None = None
    ) -> None: ...
    def set_result(self, value: T = ...) -> None: ...
    def set_exception(self, error: BaseException | type[BaseException]) -> None: ...
