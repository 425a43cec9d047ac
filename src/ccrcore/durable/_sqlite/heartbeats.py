"""Which consumers are alive, recorded outside the database in the file NAME-leases.

A consumer owns one slot of the file, and a thread that needs neither the GIL nor the database's
lock keeps moving the slot's expiry time forward. So only death or a pause ends a lease.
"""

import contextlib
import fcntl
import os
import random
import signal
import struct
import time

from ..._core.base.threads import create_thread, start_thread
from ..._core.durable.heartbeat import write_heartbeats
from .file import open_companion_file

_SUFFIX = "-leases"
_SLOT = struct.Struct("=dq")  # expiry in Unix time, consumer id
_SLOT_BITS = 20  # the low bits of a consumer id are its slot index, and the rest are random
_FLOCK = struct.Struct("hhqqi4x")  # struct flock: type, whence, start, length, pid
_random = random.SystemRandom()


def read_expiry(path: str, consumer_id: int) -> float:
    """The time until which the consumer counts as alive, or 0 if it has no slot."""
    with contextlib.suppress(FileNotFoundError), open(f"{path}{_SUFFIX}", "rb", 0) as file:
        record = os.pread(file.fileno(), _SLOT.size, consumer_id % 2**_SLOT_BITS * _SLOT.size)
        expiry, owner_id = _SLOT.unpack(record.ljust(_SLOT.size, b"\0"))
        if owner_id == consumer_id:
            return float(expiry)
    return 0.0


class Heartbeat:
    def __init__(self, path: str, lease: float) -> None:
        with contextlib.ExitStack() as cleanup:
            fd = open_companion_file(path, _SUFFIX)
            cleanup.callback(os.close, fd)
            self._stop_fd = os.eventfd(0)
            cleanup.callback(os.close, self._stop_fd)
            index = _lock_free_slot(fd)
            offset = index * _SLOT.size
            self.consumer_id = _random.getrandbits(62 - _SLOT_BITS) << _SLOT_BITS | index
            os.pwrite(fd, _SLOT.pack(time.time() + lease, self.consumer_id), offset)

            def run() -> None:
                # A signal would return to Python code, which waits for the GIL.
                signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
                while not write_heartbeats(fd, self._stop_fd, offset, lease):
                    pass

            self._thread = start_thread(create_thread(run, "ccr-heartbeat"))
            self._descriptors = cleanup.pop_all()

    def close(self) -> None:
        os.eventfd_write(self._stop_fd, 1)
        self._thread.join()
        self._descriptors.close()


def _lock_free_slot(fd: int) -> int:
    """The lock belongs to the descriptor, so it lasts through a pause and ends with the process."""
    for index in range(2**_SLOT_BITS):
        with contextlib.suppress(BlockingIOError):
            request = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, index * _SLOT.size, _SLOT.size, 0)
            fcntl.fcntl(fd, fcntl.F_OFD_SETLK, request)
            return index
    raise OSError(f"the file has {2**_SLOT_BITS} consumers already")
