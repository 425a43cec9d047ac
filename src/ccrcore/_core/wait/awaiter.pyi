from collections.abc import Generator
from typing import Any

class Waitable[T]:
    def __await__(self) -> Generator[Any, None, T]: ...
