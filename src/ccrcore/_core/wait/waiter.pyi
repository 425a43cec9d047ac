from ..common.causes import Cause

class Envelope:
    cause: Cause | None
    port_id: int
