"""ThreadPoolExecutor: its options, and its compatibility with the standard class."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import thread as standard_thread
from concurrent.futures.thread import BrokenThreadPool as BrokenThreadPool
from contextvars import Context, copy_context
from functools import partial
from typing import Any

from .._core.base import arguments as _arguments
from .._core.base.signal_safety import call_locked, call_to_completion, call_uninterrupted
from .._core.stdlib.executor import MAX_THREADS, NativeExecutor, submit_with_permit
from .._core.stdlib.methods import define_method
from ..ports import Port
from ._exit import is_exiting
from ._mapping import map_calls
from ._thread_pool import ExecutorPool, StandardExecutor
from ._waiting import (
    AnyFuture,
    DeadlockResolver,
    Future,
    InstalledFuture,
    worker_locals,
)

# A subclass that overrides one of these manages the standard class's threads itself.
THREAD_HOOKS = ("_adjust_thread_count", "_initializer_failed", "prepare_context")


class InstalledThreadPoolExecutor(NativeExecutor, StandardExecutor):
    """The pool that `install()` exports. Like the standard pool's, its futures are not awaitable.

    It is the base class, because asyncio requires a default executor to be an instance of it.
    """

    __module__ = "ccrcore.futures"
    _native_future_class: type[InstalledFuture[Any]] = InstalledFuture

    # Names that could collide with those of a user's subclass are mangled.
    _native_pool: ExecutorPool | None  # None while the standard implementation is in use
    _deadlock_resolver: DeadlockResolver | None = None
    _threads: set[threading.Thread]
    __permits: Port[None] | None = None  # with `max_pending`: one item per unfinished call
    __propagate_context = False

    def __init__(
        self,
        max_workers: int | None = None,
        thread_name_prefix: str = "",
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
        *,
        max_pending: int | None = None,
        propagate_context: bool = False,
        **ctxkwargs: Any,
    ) -> None:
        if not isinstance(self, NativeExecutor):
            # After `install()`, an earlier subclass of the standard class may call this by name.
            StandardExecutor.__init__(
                self, max_workers, thread_name_prefix, initializer, initargs, **ctxkwargs
            )
            return
        if max_pending is not None:
            max_pending = _arguments.validate_count(max_pending, "max_pending")
        self._detach_native_pool()
        super(NativeExecutor, self).__init__(
            max_workers, thread_name_prefix, initializer, initargs, **ctxkwargs
        )
        self._shutdown_lock = _create_shutdown_lock()
        self.__process_id = os.getpid()
        self.__max_pending = max_pending
        self.__propagate_context = propagate_context
        self.__initialize = (
            None if initializer is None else partial(_call_with_arguments, initializer, initargs)
        )
        self._reset_pool_state(is_native=not _overrides_thread_hook(type(self)))

    def _reset_pool_state(self, is_native: bool) -> None:
        if self.__max_pending is not None:
            self.__permits = Port(self.__max_pending + self._get_thread_limit())
        if is_native:
            pool = self._native_pool = ExecutorPool(self, self.__initialize)
            pool.set_thread_limit(self._get_thread_limit())
            self._deadlock_resolver = DeadlockResolver(pool)
            self._has_options = self.__permits is not None or bool(self.__propagate_context)

    def _detach_native_pool(self) -> None:
        self._has_options = True
        if self._native_pool is not None:
            self._native_pool.close()
            self._native_pool = None

    def _restart_after_fork(self) -> None:
        """Creates a new pool for the child process. Only the parent runs the queued calls."""
        self._shutdown_lock = _create_shutdown_lock()
        self._threads = set()
        self._reset_pool_state(is_native=True)
        if self._shutdown or self._broken:
            self._stop_accepting()

    def _check_threads_after_fork(self) -> None:
        """The standard implementation would rely on threads that exist only in the parent."""
        threads = list(self._threads)
        if threads and not any(thread.is_alive() for thread in threads):
            raise RuntimeError("this executor was inherited through fork, without its threads")
        self.__process_id = os.getpid()

    def _get_thread_limit(self) -> int:
        return int(-(-min(self._max_workers, MAX_THREADS) // 1))

    @property
    def _max_workers(self) -> int:
        return self.__requested_max_workers

    @_max_workers.setter
    def _max_workers(self, count: int) -> None:
        self.__requested_max_workers = count
        if self._native_pool is not None:
            self._native_pool.set_thread_limit(self._get_thread_limit())

    @property
    def _shutdown(self) -> bool:
        return self.__is_shutdown

    @_shutdown.setter
    def _shutdown(self, is_shutdown: bool) -> None:
        self._has_options |= bool(is_shutdown)
        self.__is_shutdown = is_shutdown

    @property
    def _broken(self) -> Any:
        return self.__broken_reason

    @_broken.setter
    def _broken(self, reason: Any) -> None:
        self._has_options |= bool(reason)
        self.__broken_reason = reason

    @property
    def _work_queue(self) -> Any:
        return self.__standard_queue if self._native_pool is None else self._native_pool

    @_work_queue.setter
    def _work_queue(self, queue: Any) -> None:
        if self._native_pool is not None and self._native_pool.thread_count:
            raise RuntimeError("_work_queue can be replaced only before the first submit()")
        self.__standard_queue = queue
        self._detach_native_pool()

    def _adjust_thread_count(self) -> None:
        if self._native_pool is None:
            Context().run(super()._adjust_thread_count)  # a new thread may inherit the context
        else:
            is_daemon = threading.current_thread().daemon
            call_uninterrupted(self._native_pool.add_thread_if_needed, self, is_daemon, False)

    def _push_and_add_thread(self, future: AnyFuture, is_for_main_thread: bool) -> None:
        """The slow path of `submit`, for a call that may need a new thread.

        The main thread runs this on a helper thread, during which workers may drain the queue. If
        the need were checked again, every `submit` could pay for the helper and never add a thread.
        """
        is_daemon = not is_for_main_thread and threading.current_thread().daemon
        with self._shutdown_lock, standard_thread._global_shutdown_lock:
            pool = self._native_pool
            if pool is None or is_exiting() or not pool.push_future(future):
                raise self._create_submit_error()
            try:
                pool.add_thread_if_needed(self, is_daemon, is_needed=is_for_main_thread)
            except BaseException:
                future.cancel()
                raise

    def _create_submit_error(self) -> RuntimeError:
        if self._broken:
            return BrokenThreadPool(self._broken)
        subject = "interpreter " if is_exiting() and not self._shutdown else ""
        return RuntimeError(f"cannot schedule new futures after {subject}shutdown")

    def _submit_with_options(
        self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> AnyFuture:
        if self._native_pool is None and self.__process_id != os.getpid():
            self._check_threads_after_fork()
        if self.__propagate_context:
            fn = partial(_run_in_context, copy_context(), fn)
        # Tracing libraries patch the standard class, and expect to see every call.
        is_standard = (pool := self._native_pool) is None or pool.is_standard_submit_patched()
        submit = super(NativeExecutor, self).submit if is_standard else self._submit_without_options
        if not is_standard and (self._shutdown or self._broken):
            raise self._create_submit_error()
        permits = self.__permits
        # The pool's own threads bypass `max_pending`, because only they can release permits.
        if (
            permits is None
            or threading.current_thread() in self._threads
            or self._is_on_pool_thread()
        ):
            return submit(fn, *args, **kwargs)
        return submit_with_permit(self, permits, partial(submit, fn, *args, **kwargs))

    def _is_on_pool_thread(self) -> bool:
        """Returns True on this executor's workers, even before they are added to `_threads`."""
        return (
            self._deadlock_resolver is not None
            and worker_locals.resolver is self._deadlock_resolver
        )

    def map[T](
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Like the built-in `map`. With `buffersize`, only that many calls are submitted ahead."""
        return map_calls(self.submit, fn, iterables, timeout, buffersize)

    def _stop_accepting(self) -> None:
        if self._native_pool is not None:
            self._native_pool.close()
        if self.__permits is not None:
            self.__permits.close()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Rejects further calls. Queued calls still run, unless `cancel_futures` is true."""
        pool = self._native_pool
        call_to_completion(self._begin_shutdown, cancel_futures)
        if pool is None:
            super().shutdown(wait, cancel_futures=cancel_futures)
            return
        if wait:
            for thread in list(self._threads):
                thread.join()

    def _begin_shutdown(self, cancel_futures: bool) -> None:
        self._shutdown = True
        call_locked(self._shutdown_lock, self._stop_accepting)
        if cancel_futures and self._native_pool is not None:
            self._native_pool.cancel_queued()


class ThreadPoolExecutor(InstalledThreadPoolExecutor):
    """Runs calls on up to `max_workers` threads.

    With `max_pending`, `submit` blocks while that many calls are waiting for a thread.
    With `propagate_context`, each call runs in a copy of its submitter's context variables.
    """

    __module__ = "ccrcore.futures"
    _native_future_class = Future


def _create_shutdown_lock() -> Any:
    """Reentrant, for a signal handler that calls `shutdown` while its thread holds the lock."""
    return threading.RLock()


def _overrides_thread_hook(cls: type) -> bool:
    subclasses = [base for base in cls.__mro__ if base not in ThreadPoolExecutor.__mro__]
    return any(hook in vars(base) for base in subclasses for hook in THREAD_HOOKS)


def _call_with_arguments(function: Callable[..., object], arguments: Iterable[Any]) -> None:
    function(*arguments)


def _run_in_context[T](context: Context, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Variables in the submitter's `context` override those that the initializer set."""
    for variable, value in copy_context().items():
        if variable not in context:
            context.run(variable.set, value)
    return context.run(fn, *args, **kwargs)


# `submit` applies its options before it calls a patch.
define_method(InstalledThreadPoolExecutor, "submit", StandardExecutor, defers_to_patch=False)
define_method(InstalledThreadPoolExecutor, "map", StandardExecutor)
define_method(InstalledThreadPoolExecutor, "shutdown", StandardExecutor)
InstalledThreadPoolExecutor.__name__ = "ThreadPoolExecutor"
