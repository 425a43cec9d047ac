"""The dispatcher for a GUI thread, or for any other foreign event loop."""

import threading

from .._core.base import arguments as _arguments
from ..timers import sleep
from ._dispatcher import OnError
from ._threadless import CLOSE_POLL_SECONDS, ThreadlessDispatcher

DEFAULT_RUN_SECONDS = 0.05


class ManualDispatcher(ThreadlessDispatcher):
    """A dispatcher with no threads. Its work runs in `run_pending`, always on the same thread."""

    def __init__(self, name: str = "manual", *, on_error: OnError | None = None) -> None:
        self._init_threadless(name, on_error)
        self._owners: dict[None, threading.Thread] = {}  # a dict, for its atomic `setdefault`

    def fileno(self) -> int:
        """Returns a descriptor that is readable exactly while work is ready or a timer is due."""
        self._pool.check_open()
        return self._runner.fileno()

    def run_pending(self, max_seconds: float | None = DEFAULT_RUN_SECONDS) -> int:
        """Runs the jobs that are ready, and returns the number of jobs that ran.

        Work that becomes ready meanwhile, such as a handler's next item, runs for `max_seconds`.
        """
        if max_seconds is not None:
            max_seconds = _arguments.to_seconds(max_seconds, "max_seconds")
        if self._pool.closed:
            return 0
        if not self._try_become_owner():
            raise RuntimeError(
                f"dispatcher {self.name!r} runs on thread {self._owners[None].name!r}, "
                f"so thread {threading.current_thread().name!r} cannot call run_pending()"
            )
        if self._runner.is_running:
            raise RuntimeError(f"run_pending() was called from a task of dispatcher {self.name!r}")
        return self._runner.run_jobs(max_seconds, True)

    def _try_become_owner(self) -> bool:
        thread = threading.current_thread()
        return self._owners.setdefault(None, thread) is thread

    def _try_take_over(self) -> bool:
        """Closing runs the remaining work itself, unless another live thread does."""
        owner = self._owners.get(None)
        if owner is not None and owner is not threading.current_thread() and not owner.is_alive():
            self._owners.pop(None, None)
        return self._try_become_owner()

    def _is_own_thread(self) -> bool:
        return super()._is_own_thread() or (
            self._runner.is_running and self._runner.is_current_thread()
        )

    def _wait_for_change(self, epoch: int) -> None:
        if not self._try_take_over():
            super()._wait_for_change(epoch)
        elif not self.run_pending(CLOSE_POLL_SECONDS):
            self._runner.wait_until_ready(CLOSE_POLL_SECONDS)

    async def _finish_work_async(self, cancel: bool, timeout: float | None) -> None:
        self._check_not_own_thread()
        if not self._try_take_over():
            return await super()._finish_work_async(cancel, timeout)

        async def run_or_sleep(seconds: float) -> None:
            await sleep(0 if self.run_pending(CLOSE_POLL_SECONDS) else seconds)

        await self._drain_on_this_thread(cancel, timeout, run_or_sleep)

    def _run_at_exit(self) -> None:
        if self._try_take_over():
            self.run_pending()
        else:
            self._log_unfinished_work("the interpreter is exiting, and another thread runs it")
            self._pool.try_shutdown(force=True)

    def _finish_closing(self) -> None:
        self._runner.close()
        super()._finish_closing()
