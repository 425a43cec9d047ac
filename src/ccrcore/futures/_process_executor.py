"""ProcessPoolExecutor: its options, and its compatibility with the standard class."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import process as standard_process
from concurrent.futures.process import BrokenProcessPool
from concurrent.futures.process import ProcessPoolExecutor as StandardExecutor
from functools import partial
from itertools import batched
from multiprocessing.context import BaseContext
from typing import Any

from .._core.base import arguments as _arguments
from .._core.base.signal_safety import call_to_completion
from .._core.shm.channel import MAX_TAKERS
from .._core.stdlib.executor import submit_with_permit
from .._support.imports import resolve_lazy_imports
from ..ports import Port
from ._mapping import map_calls
from ._process_manager import ProcessManager
from ._process_worker import WorkerOptions
from ._waiting import AnyFuture, Future, InstalledFuture

_standard: Any = standard_process  # for its private names


class InstalledProcessPoolExecutor(StandardExecutor):
    """The pool that `install(processes=True)` exports. Its futures are not awaitable."""

    __module__ = "ccrcore.futures"
    _native_future_class: type[InstalledFuture[Any]] = InstalledFuture

    # Attributes of the standard class.
    _broken: Any
    _call_queue: Any
    _executor_manager_thread: Any
    _executor_manager_thread_wakeup: Any
    _initargs: tuple[Any, ...]
    _max_tasks_per_child: int | None
    _max_workers: int
    _processes: Any
    _result_queue: Any
    _safe_to_dynamically_spawn_children: bool
    _shutdown_lock: Any

    # Names that could collide with those of a user's subclass are mangled.
    __manager: ProcessManager | None = None  # from the first `submit` until the workers have exited
    __permits: Port[None] | None = None  # with `max_pending`: one item per unfinished call

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: BaseContext | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
        *,
        max_tasks_per_child: int | None = None,
        max_pending: int | None = None,
        restart_workers: bool = False,
    ) -> None:
        if max_pending is not None:
            max_pending = _arguments.validate_count(max_pending, "max_pending")
        arguments: Any = (max_workers, mp_context, initializer, initargs)
        if not _is_drop_in(self):
            StandardExecutor.__init__(self, *arguments, max_tasks_per_child=max_tasks_per_child)
            return
        super().__init__(*arguments, max_tasks_per_child=max_tasks_per_child)
        # The standard class has validated the arguments. Its pipes and semaphores are not needed.
        self._call_queue = self._result_queue = self._executor_manager_thread_wakeup = None
        self.__max_pending = max_pending
        self.__restarts_workers = bool(restart_workers)
        self.__reset_process_state()

    def __reset_process_state(self) -> None:
        """After a fork, the child gets its own workers. Only the parent runs the queued calls."""
        self._shutdown_lock = threading.RLock()  # reentrant, for a signal handler's `shutdown`
        self.__manager = self._executor_manager_thread = None
        self._processes = {}
        if self.__max_pending is not None:
            self.__permits = Port(self.__max_pending + self.__get_worker_limit())
        self.__process_id = os.getpid()

    def __get_worker_limit(self) -> int:
        return int(-(-min(self._max_workers, MAX_TAKERS) // 1))

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> AnyFuture:
        """Pickles and queues `fn(*args, **kwargs)`, and returns its future."""
        try:
            manager = self.__manager
        except AttributeError:  # see `_is_drop_in`
            return StandardExecutor.submit(self, fn, *args, **kwargs)
        if manager is not None and self.__permits is None:
            future = manager.pool.submit(fn, args, kwargs)
            if future is not None:
                return future
        if self.__process_id != os.getpid():
            self.__reset_process_state()
        # A done callback bypasses `max_pending`, because its thread releases the permits.
        if self.__permits is None or threading.current_thread() is self._executor_manager_thread:
            return self.__submit_call(fn, args, kwargs)
        submit_call = partial(self.__submit_call, fn, args, kwargs)
        return submit_with_permit(self, self.__permits, submit_call)

    def __submit_call(
        self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> AnyFuture:
        manager = self.__manager
        while manager is None or (future := manager.pool.submit(fn, args, kwargs)) is None:
            manager = self.__start_workers(0)
        return future

    def __start_workers(self, min_count: int) -> ProcessManager:
        """Starts a worker for one more call, if the limit allows, and at least `min_count`."""
        with self._shutdown_lock:
            if self._broken or self._shutdown_thread or _standard._global_shutdown:
                raise self._create_submit_error()
            if (manager := self.__manager) is None:
                options = WorkerOptions(
                    self._mp_context,
                    self._initializer,
                    self._initargs,
                    self._max_tasks_per_child or 0,
                )
                manager = ProcessManager(
                    self, options, self.__get_worker_limit(), self.__restarts_workers
                )
                self.__manager = manager
            if manager.pool.is_closed:
                raise self._create_submit_error()
            if not self._safe_to_dynamically_spawn_children:  # fork before any thread is started
                min_count = manager.max_workers
            try:
                manager.start_workers(max(min_count, len(manager.pool) + 1))
            finally:
                self._executor_manager_thread = manager.thread
            return manager

    def _launch_processes(self) -> None:
        """Programs call this private method of the standard class to start every worker early."""
        self.__start_workers(self.__get_worker_limit())

    def _spawn_process(self) -> None:
        self.__start_workers(len(self._processes) + 1)

    def _adjust_process_count(self) -> None:
        self.__start_workers(0)

    _start_executor_manager_thread = _adjust_process_count

    def _create_submit_error(self) -> RuntimeError:
        if self._broken:
            return BrokenProcessPool(self._broken)
        subject = "" if self._shutdown_thread else "interpreter "
        return RuntimeError(f"cannot schedule new futures after {subject}shutdown")

    def _mark_broken(self, reason: str) -> None:
        self._broken = reason
        self.__stop_accepting()

    def _detach_manager(self) -> None:
        """Releases the channels and the workers' sentinels."""
        self.__manager, self._processes = None, {}

    def map[T](
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Like the built-in `map`. Each call to a worker has `chunksize` items. With `buffersize`,
        only that many calls are submitted ahead."""
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        if chunksize == 1:
            return map_calls(self.submit, fn, iterables, timeout, buffersize)
        chunks = batched(zip(*iterables, strict=False), chunksize, strict=False)
        run_chunk = partial(_standard._process_chunk, fn)
        results = map_calls(self.submit, run_chunk, [chunks], timeout, buffersize)
        items: Iterator[T] = _standard._chain_from_iterable_of_lists(results)
        return items

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Rejects further calls. Queued calls still run, unless `cancel_futures` is true."""
        if not _is_drop_in(self):
            StandardExecutor.shutdown(self, wait, cancel_futures=cancel_futures)
            return
        if self.__process_id != os.getpid():
            self.__reset_process_state()
        call_to_completion(self.__begin_shutdown, cancel_futures)
        if wait and self._executor_manager_thread is not None:
            self._executor_manager_thread.join()

    def __begin_shutdown(self, cancel_futures: bool) -> None:
        with self._shutdown_lock:
            manager = self.__manager
            self.__stop_accepting()
        if cancel_futures and manager is not None:
            # As in the standard pool, a call counts as started if a worker was started for it.
            for future in reversed(manager.pool.list_futures()[manager.pool.worker_count :]):
                future.cancel()

    def __stop_accepting(self) -> None:
        self._shutdown_thread = True
        if self.__manager is not None:
            self.__manager.pool.close()
        if self.__permits is not None:
            self.__permits.close()

    def _force_shutdown(self, operation: str) -> None:
        if _is_drop_in(self) and self.__process_id != os.getpid():
            self.__reset_process_state()
        _standard_force_shutdown(self, operation)


class ProcessPoolExecutor(InstalledProcessPoolExecutor):
    """Runs calls in up to `max_workers` processes.

    With `max_pending`, `submit` blocks while that many calls are waiting for a worker.
    With `restart_workers`, a dead worker fails only the call that it was running, and is replaced.
    """

    __module__ = "ccrcore.futures"
    _native_future_class = Future


def _is_drop_in(executor: object) -> bool:
    """After `install()`, an earlier subclass of the standard class may call methods by name."""
    return isinstance(executor, InstalledProcessPoolExecutor)


_standard_force_shutdown = vars(StandardExecutor)["_force_shutdown"]
InstalledProcessPoolExecutor.__name__ = "ProcessPoolExecutor"
resolve_lazy_imports(__name__)
