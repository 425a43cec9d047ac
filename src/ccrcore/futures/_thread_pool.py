"""An executor's threads and its queue, which outlive the executor until the queue is empty."""

import os
import weakref
from collections.abc import Callable
from concurrent.futures import thread as standard_thread
from concurrent.futures._base import CANCELLED, LOGGER
from contextvars import Context
from functools import partial
from queue import Empty
from types import FunctionType
from typing import Any, NamedTuple, Self

from .._core.base.signal_safety import call_to_completion
from .._core.base.threads import start_thread
from .._core.stdlib.executor import NativePool
from ._exit import WorkerThread, register_worker
from ._waiting import AnyFuture, DeadlockResolver, worker_locals

StandardExecutor = standard_thread.ThreadPoolExecutor  # bound before `install()` replaces it


def _get_original_submit() -> object:
    submit = vars(StandardExecutor)["submit"]
    is_original = type(submit) is FunctionType and submit.__globals__ is vars(standard_thread)
    return submit if is_original else None


_ORIGINAL_SUBMIT = _get_original_submit()

# Not a WeakSet: a signal handler's exception would be lost in its Python callback.
_pools: set[weakref.ref[ExecutorPool]] = set()
# Pools inherited through fork. Their native state may be inconsistent, so they are never freed.
_inherited_pools: list[ExecutorPool] = []


class QueuedCall(NamedTuple):
    future: AnyFuture


class ExecutorPool(NativePool):
    """Also implements the parts of `_work_queue` that the standard library and others use.

    The standard exit hook can therefore close the pool, and the standard `submit` can queue work.
    """

    def __new__(cls, executor: Any, *_: object) -> Self:
        return super().__new__(
            cls, executor._native_future_class, StandardExecutor, _ORIGINAL_SUBMIT
        )

    def __init__(self, executor: Any, initialize: Callable[[], object] | None) -> None:
        self._executor = weakref.ref(executor)
        self._initialize = initialize
        _pools.add(weakref.ref(self, _pools.discard))

    def add_thread_if_needed(self, executor: Any, is_daemon: bool, is_needed: bool) -> None:
        """The caller holds `executor._shutdown_lock` and the standard `_global_shutdown_lock`.

        Must be called through `call_uninterrupted`.
        """

        def start_worker(index: str, worker_main: Callable[[], None]) -> None:
            name = f"{executor._thread_name_prefix}_{index}"
            target = partial(self._run_worker, worker_main, executor._deadlock_resolver)
            thread = WorkerThread(target=target, name=name, daemon=is_daemon, context=Context())
            try:
                start_thread(thread)
            finally:
                if thread.ident is not None:  # a patched `start` can raise after the thread starts
                    executor._threads.add(thread)
                    register_worker(thread, self)

        self.start_worker_if_needed(start_worker, is_needed)

    def _run_worker(self, worker_main: Callable[[], None], resolver: DeadlockResolver) -> None:
        worker_locals.resolver = resolver
        context = worker_locals.context = Context()
        try:
            if self._initialize is not None:
                context.run(self._initialize)
        except BaseException:
            LOGGER.critical("Exception in initializer:", exc_info=True)
            self._mark_broken()
        else:
            context.run(worker_main)

    def _mark_broken(self) -> None:
        reason = "A thread initializer failed, the thread pool is not usable anymore"
        if (executor := self._executor()) is not None:
            with executor._shutdown_lock:
                executor._broken = reason
        self.close()
        for future in self.drain_queue():
            self.fail_future(future, standard_thread.BrokenThreadPool(reason))

    def drain_queue(self) -> list[AnyFuture]:
        return list(iter(self.pop_queued, None))

    def log_worker_error(self, error: BaseException) -> None:
        """Logs an exception that escaped from a done callback. The worker continues."""
        LOGGER.critical("Exception in worker", exc_info=error)

    def qsize(self) -> int:
        return self._length

    def empty(self) -> bool:
        return self._length == 0

    def get_nowait(self) -> QueuedCall:
        if (future := self.pop_queued()) is None:
            raise Empty
        return QueuedCall(future)

    def put(self, item: Any) -> None:
        """Queues a standard work item. None closes the pool."""
        if item is None:
            self.close()
            return
        executor: Any = self._executor()
        runner_future = self.push_call(partial(item.run, executor._create_worker_context()))
        if runner_future is None:
            raise RuntimeError("cannot schedule new futures after shutdown")
        callback = partial(call_to_completion, _propagate_failure, item.future)
        runner_future.add_done_callback(callback)


def _propagate_failure(future: AnyFuture, runner_future: AnyFuture) -> None:
    """Completes a work item's `future` if `runner_future` was cancelled or failed."""
    if runner_future.cancelled():
        future.cancel()
        if future._state == CANCELLED:
            future.set_running_or_notify_cancel()
    elif (error := runner_future.exception()) is not None and not future.done():
        future.set_exception(error)


def _replace_pools_after_fork() -> None:
    worker_locals.resolver = None
    pools = [pool for reference in list(_pools) if (pool := reference()) is not None]
    _pools.clear()
    for pool in pools:
        _inherited_pools.append(pool)
        pool._pool.abandon()
        executor = pool._executor()
        if executor is not None and executor._native_pool is pool:
            executor._restart_after_fork()


os.register_at_fork(after_in_child=_replace_pools_after_fork)
