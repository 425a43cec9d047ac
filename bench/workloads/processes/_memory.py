"""The memory of a process queue, which the resident set would undercount."""

import os
from typing import Any


def get_shared_bytes(queue: Any) -> int:
    """Return the pages of the queue's file, including those that this process has not touched."""
    return os.fstat(queue._channel.fileno()).st_blocks * 512
