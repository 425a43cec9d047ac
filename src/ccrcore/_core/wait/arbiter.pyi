from ..common.aliases import Seconds
from .awaiter import Waitable

class Arbiter[T](Waitable[T]):
    def wait(self, timeout: Seconds | None = None) -> T: ...
