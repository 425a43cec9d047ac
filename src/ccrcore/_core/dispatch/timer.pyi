from typing import final, overload

from ..common.aliases import Seconds
from ..port.port import Port

@final
class Timer:
    def cancel(self) -> bool: ...

@overload
def post_after(port: Port[float], seconds: Seconds) -> Timer: ...
@overload
def post_after[T](port: Port[T], seconds: Seconds, item: T) -> Timer: ...
@overload
def post_every(port: Port[float], seconds: Seconds) -> Timer: ...
@overload
def post_every[T](port: Port[T], seconds: Seconds, item: T) -> Timer: ...
