from typing import Any, final

from ..wait.arbiter import Arbiter
from .activation import Branches, Teardowns

@final
class Interleave(Arbiter[Any]):
    def extend(
        self, *, exclusive: Branches = (), concurrent: Branches = (), teardown: Teardowns = ()
    ) -> None: ...

def interleave(
    *, exclusive: Branches = (), concurrent: Branches = (), teardown: Teardowns = ()
) -> Interleave: ...
