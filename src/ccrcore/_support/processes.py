"""Child processes that end with their parent, and can be given channels under any start method."""

import fcntl
import os
import signal
import sys
from collections.abc import Callable
from multiprocessing import get_context, reduction, util
from multiprocessing.connection import Connection, Pipe
from multiprocessing.process import BaseProcess
from typing import Any

from .._core.shm.channel import Channel

# The write end of each child's liveness pipe. Only this process may keep it open.
_liveness_writers: set[Connection] = set()
_main_attributes = getattr(sys.modules.get("__main__"), "__dict__", {})
_main_path = _main_attributes.get("__file__")


class ChildProcess:
    """A started process. The kernel kills it when this process calls `close`, or dies."""

    def __init__(self, context: Any, target: Callable[..., object], *args: object) -> None:
        context = _prepare_start(context)
        reader, self._liveness_writer = Pipe(duplex=False)
        try:
            _liveness_writers.add(self._liveness_writer)
            self.process: BaseProcess = context.Process(
                target=_run_child, args=(reader, target, *args)
            )
            self.process.start()
            self._pid: int = self.process.pid or 0
        except BaseException:
            self.close()
            raise
        finally:
            reader.close()

    def has_exited(self) -> bool:
        """Unlike the sentinel, which any forked process can hold open, this sees every exit. It
        does not reap the process, so any thread may call it."""
        try:
            return os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
        except ChildProcessError:  # it has been reaped, or its parent is the fork server
            pass
        try:
            os.kill(self._pid, 0)
            with open(f"/proc/{self._pid}/stat", "rb") as file:  # an orphan may stay a zombie
                return file.read().rpartition(b") ")[2].startswith(b"Z")
        except OSError as error:
            return isinstance(error, ProcessLookupError)

    def close(self) -> None:
        _liveness_writers.discard(self._liveness_writer)
        self._liveness_writer.close()


def _prepare_start(context: Any) -> Any:
    """Returns the context to use. A dead worker may be replaced while the interpreter exits."""
    if _main_path is not None:  # it is deleted when the script ends, and a child imports by it
        _main_attributes.setdefault("__file__", _main_path)
    if util.is_exiting() and context.get_start_method() == "forkserver":
        return get_context("spawn")  # the fork server's socket has been removed
    return context


def _run_child(reader: Connection, target: Callable[..., object], *args: object) -> None:
    _request_kill_on_close(reader)
    target(*args)


def _request_kill_on_close(reader: Connection) -> None:
    """Signal-driven I/O needs no thread and no GIL. PR_SET_PDEATHSIG would follow the thread that
    forked this process, which may be short-lived or belong to the fork server."""
    fd = os.dup(reader.fileno())  # never closed, so that it also covers interpreter exit
    fcntl.fcntl(fd, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(fd, fcntl.F_SETFL, os.O_ASYNC)
    if reader.poll():  # the pipe was closed before the request
        os._exit(1)
    reader.close()


def _close_liveness_writers() -> None:
    while _liveness_writers:
        _liveness_writers.pop().close()


def _reduce_channel(channel: Channel) -> tuple[Any, ...]:
    return _attach_channel, (reduction.DupFd(channel.fileno()),)


def _attach_channel(descriptor: Any) -> Channel:
    return Channel(fd=descriptor.detach())


reduction.register(Channel, _reduce_channel)
os.register_at_fork(after_in_child=_close_liveness_writers)
