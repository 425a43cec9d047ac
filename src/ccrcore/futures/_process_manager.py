"""A process pool's workers and threads, which outlive the executor until its calls have ended.

The manager thread completes futures, and reaps and replaces workers. It sleeps on the result
channel, which has no descriptor, so a watcher thread waits for the workers' sentinels.
"""

import contextlib
import os
import select
import threading
import time
import weakref
from collections import deque
from concurrent.futures import process as standard_process
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from multiprocessing.process import BaseProcess
from traceback import format_exception
from typing import Any

from .._core.base.threads import create_thread, start_thread
from .._core.shm.call_pool import CallPool
from .._core.shm.remote_errors import set_remote_cause
from ._process_worker import WorkerOptions, WorkerProcess

_standard: Any = standard_process  # for its private names

# With `restart_workers`, the pool breaks once this many workers in a row die before they are ready.
MAX_STARTUP_FAILURES = 10

# How often the watcher checks for a dead worker whose sentinel another process holds open.
EXIT_CHECK_SECONDS = 0.5

ABRUPT_EXIT_MESSAGE = (
    "A process in the process pool was terminated abruptly while the future was running or pending."
)


class PoolFailure(Exception):
    """Breaks the pool. Its arguments are those of `create_pool_error`."""


def create_pool_error(message: str, cause_text: str = "") -> BaseException:
    error = BrokenProcessPool(message)
    return set_remote_cause(error, cause_text) if cause_text else error


class ProcessManager:
    def __init__(
        self, executor: Any, options: WorkerOptions, max_workers: int, restarts_workers: bool
    ) -> None:
        self.pool = CallPool(executor._native_future_class, max_workers)
        self.max_workers = max_workers
        self._executor = weakref.ref(executor, self.pool.interrupt)
        self._options = options
        self._restarts_workers = restarts_workers
        self._process_id = os.getpid()
        self._exited_sentinels: deque[int] = deque()
        self._lock = executor._shutdown_lock  # guards the fields below
        self._processes: dict[Any, BaseProcess] = executor._processes
        self._workers: dict[int, WorkerProcess] = {}  # by sentinel
        self._sentinel_poller = select.epoll()
        self.thread: threading.Thread | None = None

    def start_workers(self, count: int) -> None:
        """Starts workers until there are `count`, and then the threads. Requires the lock."""
        try:
            while len(self._workers) < min(count, self.max_workers):
                self._start_worker()
        finally:
            self.pool.worker_count = len(self._workers)
            if self.thread is None:
                self._start_manager_thread()

    def _start_worker(self) -> None:
        used_ids = {worker.worker_id for worker in self._workers.values()}
        worker_id = min(set(range(1, len(used_ids) + 2)) - used_ids)
        worker = WorkerProcess(worker_id, self._options, self.pool.calls, self.pool.results)
        sentinel = worker.process.sentinel
        try:
            self._workers[sentinel] = worker
            self._processes[worker.process.pid] = worker.process
            self._sentinel_poller.register(sentinel, select.EPOLLIN | select.EPOLLONESHOT)
        except BaseException:
            worker.close()  # an unwatched worker could lose a call silently
            self._exited_sentinels.append(sentinel)
            self.pool.interrupt()
            raise

    def _start_manager_thread(self) -> None:
        thread = create_thread(self._run_manager, "ccr-process-manager", daemon=False)
        try:
            _standard._threads_wakeups[thread] = self
            start_thread(thread)
        finally:
            if thread.ident is not None:
                self.thread = thread
            else:
                _standard._threads_wakeups.pop(thread, None)
                self._break_pool("The process pool's manager thread could not be started.")
                self._release_resources()

    def wakeup(self) -> None:
        """Called by the standard exit hook, which then joins the manager thread."""
        if self._process_id == os.getpid():
            self.pool.close()

    def _run_manager(self) -> None:
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(_standard._threads_wakeups.pop, threading.current_thread(), None)
            cleanup.callback(self._release_resources)
            cleanup.callback(self.pool.flush_results)  # a polling thread may have taken the last
            try:
                self._start_watcher(cleanup)
                self._serve_until_drained()
            except PoolFailure as failure:
                self._break_pool(*failure.args)
            except BaseException as error:
                message = "The process pool's manager thread failed."
                self._break_pool(message, "".join(format_exception(error)))

    def _start_watcher(self, cleanup: contextlib.ExitStack) -> None:
        stop_fd = os.eventfd(0)
        cleanup.callback(os.close, stop_fd)
        self._sentinel_poller.register(stop_fd, select.EPOLLIN)
        watcher = create_thread(partial(self._watch_sentinels, stop_fd), "ccr-process-watcher")
        cleanup.callback(start_thread(watcher).join)
        cleanup.callback(os.eventfd_write, stop_fd, 1)

    def _watch_sentinels(self, stop_fd: int) -> None:
        while stop_fd not in (ready_fds := dict(self._sentinel_poller.poll(EXIT_CHECK_SECONDS))):
            for sentinel, worker in self._workers.copy().items():
                if sentinel in ready_fds or worker.has_exited():
                    self._report_exit(sentinel)

    def _report_exit(self, sentinel: int) -> None:
        """Reports each worker once, because its replacement may reuse the sentinel's number."""
        try:
            self._sentinel_poller.unregister(sentinel)
        except FileNotFoundError:  # it has been reported, or is not registered yet
            return
        except OSError:  # the program has closed the Process, which breaks the pool
            pass
        self._exited_sentinels.append(sentinel)
        self.pool.interrupt()

    def _serve_until_drained(self) -> None:
        while not self._is_drained():
            self.pool.serve_results()
            if self._executor() is None:
                self.pool.close()
            while self._exited_sentinels:
                self._handle_worker_exit(self._exited_sentinels.popleft())

    def _is_drained(self) -> bool:
        return self.pool.is_closed and len(self.pool) == 0

    def _handle_worker_exit(self, sentinel: int) -> None:
        with self._lock:
            if (worker := self._workers.get(sentinel)) is None:
                return
        process = worker.process
        process.join()
        worker.close()  # if only the fork server has died, the worker is still taking calls
        deadline = time.monotonic() + EXIT_CHECK_SECONDS
        while not worker.has_exited() and time.monotonic() < deadline:
            time.sleep(0.001)
        self.pool.flush_results()  # a result that the worker sent before its death is delivered
        status = self.pool.pop_worker_status(worker.worker_id)
        cause_text = f"Process {process.pid} terminated abruptly with exit code {process.exitcode}"
        if status == "initializer failed":
            raise PoolFailure("A worker's initializer failed, the process pool is not usable.")
        if status != "retired":
            self.pool.startup_failure_count += status == "starting"
            if (
                not self._restarts_workers
                or self.pool.startup_failure_count >= MAX_STARTUP_FAILURES
            ):
                raise PoolFailure(ABRUPT_EXIT_MESSAGE, cause_text)
            if sequence := self.pool.calls.get_receipt(worker.worker_id):
                message = "The process that was running this call was terminated abruptly."
                self.pool.fail_calls(partial(create_pool_error, message, cause_text), sequence)
        with self._lock:
            with contextlib.suppress(FileNotFoundError):  # the watcher has usually done it
                self._sentinel_poller.unregister(sentinel)
            del self._workers[sentinel]
            self._processes.pop(process.pid, None)
            self._replace_worker()

    def _replace_worker(self) -> None:
        """Requires the lock. Raises PoolFailure if no worker is left for the remaining calls."""
        executor = self._executor()
        try:
            if self._is_drained():
                return
            if executor is None and not self._restarts_workers:
                failure = PoolFailure(
                    "The ProcessPoolExecutor was garbage collected, so no worker replaces those "
                    "that reached max_tasks_per_child."
                )
            elif executor is not None and executor._force_shutting_down:
                failure = PoolFailure("The process pool was forcefully shut down.")
            else:
                return self._start_worker()
        except Exception as error:
            message = "A replacement worker process could not be started."
            failure = PoolFailure(message, "".join(format_exception(error)))
        finally:
            self.pool.worker_count = len(self._workers)
            del executor  # the failure's traceback refers to this frame
        if not self._workers:
            raise failure

    def _break_pool(self, message: str, cause_text: str = "") -> None:
        with self._lock:
            if (executor := self._executor()) is not None:
                executor._mark_broken(message)
            del executor
            self.pool.close()
        self.pool.fail_calls(partial(create_pool_error, message, cause_text))
        for worker in self._workers.values():
            with contextlib.suppress(ValueError):  # the program has closed the Process
                worker.process.terminate()

    def _release_resources(self) -> None:
        """The pool is closed, so once the lock has been free, no thread starts a worker."""
        with self._lock:
            workers = list(self._workers.values())
            self.pool.worker_count = len(workers)
        try:
            self.pool.stop_workers(len(workers))
            for worker in workers:
                with contextlib.suppress(ValueError):
                    worker.process.join()
        finally:
            with self._lock:
                for worker in workers:
                    worker.close()
                self._workers.clear()
                self._processes = {}
                self._sentinel_poller.close()
                if (executor := self._executor()) is not None:
                    executor._detach_manager()
