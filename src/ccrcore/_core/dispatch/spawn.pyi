from collections.abc import Callable
from typing import overload

from ..base.pool import RunQueue
from ..common.aliases import Body
from ..task.task import Task
from ..wait.awaiter import Waitable
from .activation import Activation

@overload
def spawn[*Ts, T](
    fn: Callable[[*Ts], Body[T]],
    /,
    *args: *Ts,
    attached: bool = False,
    long_running: bool = False,
) -> Task[T]: ...
@overload
def spawn[*Ts, T](
    fn: Callable[[*Ts], T], /, *args: *Ts, attached: bool = False, long_running: bool = False
) -> Task[T]: ...
@overload
def run[*Ts, T](fn: Callable[[*Ts], Body[T]], /, *args: *Ts) -> T: ...
@overload
def run[*Ts, T](fn: Callable[[*Ts], T], /, *args: *Ts) -> T: ...
def spawn_cleanup[T](
    run_queue: RunQueue, attached: bool, function: Callable[[T], Body[None]], argument: T
) -> Task[None]: ...
def activate[T](arbiter: Waitable[T], /) -> Activation[T]: ...

class Spawner(RunQueue):
    @overload
    def spawn[*Ts, T](
        self,
        fn: Callable[[*Ts], Body[T]],
        /,
        *args: *Ts,
        attached: bool = False,
        long_running: bool = False,
    ) -> Task[T]: ...
    @overload
    def spawn[*Ts, T](
        self,
        fn: Callable[[*Ts], T],
        /,
        *args: *Ts,
        attached: bool = False,
        long_running: bool = False,
    ) -> Task[T]: ...
    def activate[T](self, arbiter: Waitable[T], /) -> Activation[T]: ...
