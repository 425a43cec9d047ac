from types import TracebackType
from typing import Self, final

from ..common.aliases import Seconds

@final
class TimeoutScope:
    def expired(self) -> bool: ...
    def __enter__(self) -> Self: ...
    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None: ...

def timeout(seconds: Seconds | None) -> TimeoutScope: ...
