from collections import deque
from concurrent.futures import Future
from typing import Any

from ..port.port import Port

class CompletionQueue:
    completed: deque[Future[Any]]
    required_count: int
    wakeup_port: Port[None]
    def wait_for_wakeup(self, timeout: float) -> bool: ...
