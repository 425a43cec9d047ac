"""Keeps pools usable after the main thread ends, for as long as a non-daemon thread runs.

The standard exit hook closes every pool in `_threads_queues` before the interpreter joins
non-daemon threads. `_defer_exit_if_needed` runs before that hook. If such threads exist, it removes
the drop-in workers from `_threads_queues`, and starts a thread that closes and joins them last. It
cannot block, because a non-daemon thread may be joining the main thread.
"""

import _thread
import contextlib
import os
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from .._core.stdlib.executor import NativePool

_threading: Any = threading  # for its private names


@contextlib.contextmanager
def _allow_exit_hooks() -> Iterator[None]:
    """`threading` rejects new hooks once the main thread has ended, which fails the import."""
    if not _threading._SHUTTING_DOWN:
        yield
        return
    _threading._SHUTTING_DOWN = False
    try:
        yield
    finally:
        _threading._SHUTTING_DOWN = True


with _allow_exit_hooks():
    from concurrent.futures import thread as standard_thread

_standard_workers: Any = standard_thread._threads_queues

# The standard `_global_shutdown_lock` guards `_is_deferred` and `_deferred_workers`.
_is_deferred = False
_deferred_workers: weakref.WeakKeyDictionary[threading.Thread, NativePool]
_deferred_workers = weakref.WeakKeyDictionary()


class WorkerThread(threading.Thread):
    """A join after the main thread has ended closes the pool, which otherwise awaits the joiner.

    `join` sets `has_joiner` and then reads `_deferred_workers`. `_defer_worker` writes that
    dictionary and then reads `has_joiner`, so at least one of them closes the pool.
    """

    has_joiner = False

    def join(self, timeout: float | None = None) -> None:
        if timeout is None:
            self.has_joiner = True
        if (pool := _deferred_workers.get(self)) is not None:
            pool.close()
        super().join(timeout)


def is_exiting() -> bool:
    return standard_thread._shutdown and not _is_deferred


def register_worker(thread: WorkerThread, pool: NativePool) -> None:
    """Exit will close `pool` and join `thread`. The caller holds `_global_shutdown_lock`."""
    if _is_deferred:
        _defer_worker(thread, pool)
    else:
        _standard_workers[thread] = pool


def _defer_worker(thread: WorkerThread, pool: NativePool) -> None:
    _deferred_workers[thread] = pool
    if thread.has_joiner:
        pool.close()


def _get_user_threads() -> set[threading.Thread]:
    with standard_thread._global_shutdown_lock:
        return set(filter(_is_user_thread, threading.enumerate()))


def _is_user_thread(thread: threading.Thread) -> bool:
    return not (
        thread.daemon or thread is threading.main_thread() or isinstance(thread, WorkerThread)
    )


def _defer_registered_workers() -> None:
    for thread, pool in list(_standard_workers.items()):
        if isinstance(pool, NativePool):
            _defer_worker(thread, _standard_workers.pop(thread))


def _defer_exit_if_needed() -> None:
    global _is_deferred
    if not _get_user_threads():
        if _is_deferred:  # this process was forked after its parent's main thread had ended
            _close_deferred_pools()
        return
    with standard_thread._global_shutdown_lock:
        _is_deferred = True
        _defer_registered_workers()
    try:
        # Not a `Thread`: a user thread that joins all of `threading.enumerate()` would deadlock.
        _thread.start_joinable_thread(_close_after_user_threads, daemon=False)
    except RuntimeError:  # the thread limit is reached
        _close_deferred_pools()


def _close_after_user_threads() -> None:
    # A thread may start another just before it ends, so stop only when the list is unchanged.
    previous: set[threading.Thread] = set()
    while (threads := _get_user_threads()) != previous:
        for thread in threads:
            thread._started.wait(1)  # type: ignore[attr-defined]  # it is listed before it starts
            if thread.is_alive():
                _join_thread(thread)
        previous = threads
    _close_deferred_pools()


def _close_deferred_pools() -> None:
    global _is_deferred
    with standard_thread._global_shutdown_lock:
        standard_thread._shutdown, _is_deferred = True, False
        workers = dict(_deferred_workers)
    for pool in workers.values():
        pool.close()
    for thread in workers:
        _join_thread(thread)


def _join_thread(thread: Any) -> None:
    """`Thread.join` would add the calling thread to `threading.enumerate()`."""
    thread._os_thread_handle.join()


with _allow_exit_hooks():
    _threading._register_atexit(_defer_exit_if_needed)
os.register_at_fork(after_in_child=_deferred_workers.clear)

if _threading._SHUTTING_DOWN:  # imported too late for either hook to run
    standard_thread._shutdown = True
    _defer_exit_if_needed()
