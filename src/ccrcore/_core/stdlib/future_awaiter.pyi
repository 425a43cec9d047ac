from collections.abc import Generator
from typing import Any

from .future import NativeFuture

def create_future_awaiter(future: NativeFuture) -> Generator[Any, None, Any]: ...
