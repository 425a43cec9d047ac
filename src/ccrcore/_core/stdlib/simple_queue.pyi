import queue

from ..port.port import Port

class SimpleQueue[T](queue.SimpleQueue[T]):
    def get_many(self, limit: int, timeout: float | None = None) -> list[T]: ...
    def _as_port(self) -> Port[T]: ...
