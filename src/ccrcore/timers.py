"""The clock, sleeping, timeouts, and timers that post."""

from ._core.base.clock import now
from ._core.dispatch.timer import Timer, post_after, post_every
from ._core.port.choice import sleep
from ._core.wait.timeouts import timeout

__all__ = ["Timer", "now", "post_after", "post_every", "sleep", "timeout"]
