from typing import Any, Final, Protocol, type_check_only

SIGNAL_CHECK_INTERVAL: Final[float]

class VirtualClock: ...

@type_check_only
class SimulationClock(Protocol):
    @property
    def now(self) -> int: ...
    @property
    def dispatcher(self) -> Any: ...

def get_current_clock() -> SimulationClock | None: ...
