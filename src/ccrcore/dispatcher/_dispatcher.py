"""Dispatchers and their queues, and the process's default dispatcher."""

from __future__ import annotations  # so that `import ccrcore` does not load `typing`

import atexit
import os
import sys
import threading
from _collections_abc import Callable
from _functools import partial  # type: ignore[import-not-found]
from weakref import ref

from .._core.base import arguments as _arguments
from .._core.base.clock import get_current_clock
from .._core.base.failures import Failure, FailureLog
from .._core.base.pool import Pool
from .._core.base.signal_safety import call_to_completion, call_uninterrupted, discard_key
from .._core.base.threads import Launcher, create_thread, get_cpu_count, start_thread
from .._core.dispatch.closing import ClosingScope
from .._core.dispatch.inspection import list_registered_tasks
from .._core.dispatch.spawn import Spawner
from .._core.port.port import Port
from .._core.task.scope import find_scoped_queue, get_scope, swap_scope
from .._core.task.task import Task
from .._support.blocking import join_thread
from .._support.locks import RLock
from ..errors import Deadlock
from . import _exit, _shutdown
from ._async_generators import AsyncGenerators
from ._starvation import is_process_stalled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType
    from typing import Any, Literal, Self

type OnError = Callable[[BaseException], object]

MAX_THREADS = 4096
CO_ASYNC_GENERATOR = 0x200  # `inspect` is slow to import

# Called at exit, once the dispatchers have ended.
after_exit: list[Callable[[], object]] = []

# Weak, so that an unreferenced dispatcher is freed and stops its threads.
_open_dispatchers: dict[ref[Dispatcher], None] = {}
_default: Dispatcher | None = None
_default_lock = RLock()  # guards the creation of `_default`; reentrant for signal handlers


def _create_priority_setter(priority: int | None) -> Callable[[], None]:
    """Returns the function that each worker calls first. Raises OSError if the OS denies it."""
    if priority is None:
        return lambda: None
    if not isinstance(priority, int):
        raise TypeError(f"priority must be an int, not {type(priority).__name__}")
    if not -20 <= priority <= 19:
        raise ValueError(f"priority must be a nice value, from -20 to 19, not {priority}")
    errors: list[OSError] = []

    def set_priority() -> None:
        try:
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), priority)
        except OSError as error:
            errors[:] = [error]

    start_thread(create_thread(set_priority, "ccr-priority-check")).join()
    if errors:
        raise OSError(errors[0].errno, f"this process may not give a thread priority {priority}")
    return set_priority


class WorkQueue(Spawner):
    """The base of Dispatcher and DispatcherQueue, with `spawn` and `activate`."""

    name: str
    _on_error: OnError | None
    _unretrieved_failures: dict[ref[Failure], None]  # shared by all the queues of a dispatcher
    _failure_log: FailureLog  # also shared

    def _init_queue(self, name: str, on_error: OnError | None) -> None:
        if self._has_pool():
            raise RuntimeError(f"this {type(self).__name__}'s __init__ has already run")
        if not isinstance(name, str):
            raise TypeError(f"name must be a str, not {type(name).__name__}")
        self.name = name
        self._on_error = (
            None if on_error is None else _arguments.validate_callable(on_error, "on_error")
        )

    def __repr__(self) -> str:
        if not self._has_pool():
            return object.__repr__(self)
        return f"<{type(self).__name__} {self.name!r}>"


class Dispatcher(ClosingScope, WorkQueue):
    """A pool of worker threads, by default one for each usable CPU, with a queue of its own."""

    def __init__(
        self,
        threads: int | None = None,
        name: str = "ccr",
        *,
        priority: int | None = None,
        on_error: OnError | None = None,
    ) -> None:
        if threads is None:
            threads = min(get_cpu_count(), MAX_THREADS)
        thread_count = _arguments.validate_count(threads, "threads", MAX_THREADS)
        self._init_queue(name, on_error)
        set_priority, generators = _create_priority_setter(priority), AsyncGenerators()

        def prepare_thread() -> None:
            set_priority()
            generators.install_hooks()

        pool = Pool(thread_count, name, prepare_thread)
        pool.is_deadlocked = lambda: is_process_stalled(list_open_pools)
        self._attach_pool(pool, thread_count, generators)
        self._register_open()
        try:
            call_uninterrupted(self._start_threads, priority is not None)
        except BaseException:
            pool.try_shutdown(force=True)
            self._finish_closing()
            raise

    def _register_open(self) -> None:
        _register_exit_hook()
        _open_dispatchers[ref(self, partial(discard_key, _open_dispatchers))] = None

    def _start_threads(self, needs_launcher: bool) -> None:
        launcher = None
        try:
            if needs_launcher:
                launcher = Launcher(f"{self.name}-launcher")
            self._pool.start(bool if launcher is None else launcher.close)
        except BaseException:
            if launcher is not None:
                launcher.close()
            raise

    def _attach_pool(
        self, pool: Pool, threads: int, generators: AsyncGenerators | None = None
    ) -> None:
        self._generators = AsyncGenerators() if generators is None else generators
        self._failure_log = FailureLog()
        self.threads = threads
        self._unretrieved_failures = {}
        self._queues: dict[ref[DispatcherQueue], None] = {}
        self._suspended_queues: dict[DispatcherQueue, None] = {}
        self._is_closing = False
        self._bind_pool(pool)

    @property
    def closed(self) -> bool:
        return self._pool.closed

    def close(self, cancel: bool = False, *, timeout: float | None = None) -> None:
        """Waits for tasks, handlers and ready arbiters, then stops the arbiters and the threads.

        With `cancel`, tasks are cancelled first, and otherwise after `timeout`. Raises the
        unhandled failures as an ExceptionGroup.
        """
        self._finish_work(cancel, validate_close_timeout(timeout))
        self._raise_failures()

    async def aclose(self, cancel: bool = False, *, timeout: float | None = None) -> None:
        """Like `close`, without blocking the caller's event loop or worker."""
        await self._finish_work_or_cancel(cancel, validate_close_timeout(timeout))
        self._raise_failures()

    def _raise_failures(self) -> None:
        if (group := self._take_failures()) is not None:
            try:
                raise group
            finally:
                del group  # its traceback refers to this frame

    def _is_own_thread(self) -> bool:
        return threading.current_thread() in self._pool.get_live_threads()

    def _check_not_own_thread(self) -> None:
        if self._is_own_thread():
            raise Deadlock(f"dispatcher {self.name!r} cannot be closed from one of its own threads")

    def _finish_work(self, cancel: bool, timeout: float | None = None) -> None:
        pool = self._pool
        self._check_not_own_thread()
        if not pool.closed:
            self._begin_draining(cancel)
            _shutdown.drain_pool(pool, self._close_generators, timeout, self._wait_for_change)
        _shutdown.join_threads(pool)
        self._finish_closing()

    def _begin_draining(self, cancel: bool) -> None:
        if cancel:
            _shutdown.cancel_tasks(self._pool)
        self._begin_closing()

    def _wait_for_change(self, epoch: int) -> None:
        self._pool.wait_for_epoch_change(epoch)

    async def _finish_work_or_cancel(
        self, cancel: bool, timeout: float | None, is_block_exit: bool = False
    ) -> None:
        try:
            await self._finish_work_async(cancel, timeout)
        except Deadlock, GeneratorExit:
            raise
        except BaseException as interruption:
            if _shutdown.is_asyncio_cancellation(interruption) and (is_block_exit or not cancel):
                await _shutdown.run_shielded(self._finish_work_async(True, None))
            elif not cancel:
                await self._finish_work_async(True, None)  # a second interruption skips the cleanup
            else:
                raise
            self._add_failure_note(interruption)
            raise

    async def _finish_work_async(self, cancel: bool, timeout: float | None) -> None:
        self._check_not_own_thread()
        errors: Port[BaseException | None] = Port()

        def finish_work() -> None:
            try:
                self._finish_work(cancel, timeout)
            except BaseException as error:
                errors.post(error)
            else:
                errors.post(None)

        thread = start_thread(create_thread(finish_work, f"{self.name}-closer"))
        error = await errors
        join_thread(thread)  # it has only to return
        if error is not None:
            raise error

    def _run_at_exit(self) -> None:
        """Called repeatedly during interpreter exit, for a dispatcher that has no threads."""

    def _close_generators(self) -> bool:
        return self._generators.close_all(self)

    def _take_failures(self) -> BaseExceptionGroup[BaseException] | None:
        return self._failure_log.take_group(f"unhandled failures on dispatcher {self.name!r}")

    def _add_failure_note(self, error: BaseException) -> None:
        """Adds the count of logged failures to `error`, which the `with` block raises unchanged."""
        if count := self._failure_log.count:
            error.add_note(f"dispatcher {self.name!r} also logged {count} unhandled failure(s)")

    def stats(self) -> dict[str, int]:
        """A snapshot: `threads`, `blocked`, `queued` and `waiting`; totals `run` and `stolen`."""
        return self._pool.get_counts()

    def _begin_closing(self) -> None:
        """Also resumes the suspended queues, whose tasks would block closing indefinitely."""
        self._is_closing = True
        self._pool.mark_closing()
        for queue in self._suspended_queues.copy():
            queue.resume()

    def _finish_closing(self) -> None:
        _open_dispatchers.pop(ref(self), None)
        for reference in self._unretrieved_failures.copy():
            if (failure := reference()) is not None:
                failure.report_if_unretrieved()

    def __enter__(self) -> Self:
        self._pool.check_open()
        self._outer_scope = get_scope()
        try:
            swap_scope(self)
        except BaseException:  # from a signal handler, and `__exit__` will not be called
            swap_scope(self._outer_scope)
            raise
        return self

    async def __aenter__(self) -> Self:
        return Dispatcher.__enter__(self)

    async def __aexit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error_type is GeneratorExit and not is_in_async_generator(traceback):
            self._begin_draining(True)  # a coroutine that is being closed cannot wait
            return
        try:
            await self._finish_work_or_cancel(error is not None, None, is_block_exit=True)
        finally:
            swap_scope(vars(self).pop("_outer_scope", None))
        if error is None:
            self._raise_failures()
        else:
            self._add_failure_note(error)


def is_in_async_generator(traceback: TracebackType | None) -> bool:
    return traceback is not None and bool(traceback.tb_frame.f_code.co_flags & CO_ASYNC_GENERATOR)


def validate_close_timeout(timeout: float | None) -> float | None:
    return None if timeout is None else _arguments.to_seconds(timeout, "timeout")


class DispatcherQueue(WorkQueue):
    """A named queue of work, with optional limits. Queues are served round-robin."""

    def __init__(
        self,
        name: str,
        dispatcher: Dispatcher | None = None,
        *,
        max_depth: int | None = None,
        max_rate: float | None = None,
        overflow: Literal["throttle", "discard"] = "throttle",
        on_discard: Callable[[Task[Any]], object] | None = None,
        on_error: OnError | None = None,
    ) -> None:
        if max_depth is not None:
            max_depth = _arguments.validate_count(max_depth, "max_depth")
        if max_rate is not None and not isinstance(max_rate, int | float):
            raise TypeError(f"max_rate must be a number, not {type(max_rate).__name__}")
        if max_rate is not None and not max_rate > 0:
            raise ValueError(f"max_rate must be above 0 tasks per second, not {max_rate}")
        if overflow not in ("throttle", "discard"):
            raise ValueError(f"overflow must be 'throttle' or 'discard', not {overflow!r}")
        if on_discard is not None:
            _arguments.validate_callable(on_discard, "on_discard")
        if dispatcher is None:
            dispatcher = default_dispatcher()
        elif not isinstance(dispatcher, Dispatcher):
            raise TypeError(f"dispatcher must be a Dispatcher, not {type(dispatcher).__name__}")
        dispatcher._pool.check_open()
        self._init_queue(name, dispatcher._on_error if on_error is None else on_error)
        self.dispatcher = dispatcher
        self._unretrieved_failures = dispatcher._unretrieved_failures
        self._failure_log = dispatcher._failure_log
        self._track_activations()
        self._limiter = None
        if max_depth is not None or max_rate is not None:
            from ._limits import QueueLimiter  # on first use, because it loads `collections`

            discards, monotonic = overflow == "discard", dispatcher._pool.monotonic
            self._limiter = QueueLimiter(
                self, dispatcher, name, monotonic, max_depth, max_rate, discards, on_discard
            )
        self._bind_pool(dispatcher._pool, self._limiter)
        dispatcher._queues[ref(self, dispatcher._queues.pop)] = None

    @property
    def suspended(self) -> bool:
        return self._is_suspended

    def suspend(self) -> None:
        """Until `resume`, no task of the queue starts or resumes, and no arbiter takes an item."""
        call_to_completion(self._set_suspended, True)
        if self.dispatcher._is_closing:
            self.resume()

    def resume(self) -> None:
        call_to_completion(self._set_suspended, False)

    def _set_suspended(self, is_suspended: bool) -> None:
        self._set_jobs_suspended(is_suspended)
        for activation in self._list_activations():
            activation._notify_state_change()
        if is_suspended:
            self.dispatcher._suspended_queues[self] = None
        else:
            self.dispatcher._suspended_queues.pop(self, None)

    def stats(self) -> dict[str, int]:
        """A snapshot: `queued`, `waiting`, and the totals `throttled` and `discarded`."""
        waiting = sum(task._is_on(self) for task in list_registered_tasks(self._pool))
        limiter = self._limiter
        throttled, discarded = (
            (0, 0) if limiter is None else (limiter.throttled_count, limiter.discarded_count)
        )
        return {
            "queued": self._length,
            "waiting": waiting,
            "throttled": throttled,
            "discarded": discarded,
        }


def default_dispatcher() -> Dispatcher:
    """Returns the process-wide dispatcher, which starts on first use and closes at exit."""
    global _default
    if (clock := get_current_clock()) is not None:
        simulated_dispatcher: Dispatcher = clock.dispatcher
        return simulated_dispatcher
    with _default_lock:
        if _default is None or _default.closed:
            _default = Dispatcher()
        return _default


def current_dispatcher() -> Dispatcher:
    """Returns the dispatcher that `spawn` would use in the current context."""
    queue = find_scoped_queue()
    if isinstance(queue, DispatcherQueue):
        return queue.dispatcher
    return queue if isinstance(queue, Dispatcher) else default_dispatcher()


def _list_dispatchers() -> list[Dispatcher]:
    return [
        dispatcher
        for reference in _open_dispatchers.copy()
        if (dispatcher := reference()) is not None
    ]


def list_open_dispatchers() -> list[Dispatcher]:
    return [dispatcher for dispatcher in _list_dispatchers() if not dispatcher.closed]


def list_open_pools() -> list[Pool]:
    return [dispatcher._pool for dispatcher in list_open_dispatchers()]


def _close_all_generators() -> bool:
    return any([dispatcher._close_generators() for dispatcher in list_open_dispatchers()])


def _run_and_list_pools() -> list[Pool]:
    for dispatcher in list_open_dispatchers():
        dispatcher._run_at_exit()
    return list_open_pools()


def _close_all_at_exit() -> None:
    is_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    dispatchers = list_open_dispatchers()  # keeps them alive until their threads are joined
    try:
        for dispatcher in dispatchers:
            dispatcher._begin_closing()
        _exit.shut_down_at_exit(_run_and_list_pools, _close_all_generators, is_interrupted)
    finally:
        for dispatcher in _list_dispatchers():
            if dispatcher._pool.try_shutdown():
                _shutdown.join_threads(dispatcher._pool)
            dispatcher._pool.try_shutdown(force=True)
            dispatcher._finish_closing()
        for hook in after_exit:
            hook()


def _register_exit_hook() -> None:
    """Registers once per process: a `multiprocessing` child clears the hooks that it inherits."""
    global _exit_hook_process_id
    if _exit_hook_process_id != os.getpid():
        atexit.unregister(_close_all_at_exit)
        atexit.register(_close_all_at_exit)
        _exit_hook_process_id = os.getpid()


def _abandon_all_after_fork() -> None:
    global _default_lock
    _default_lock = RLock()
    for dispatcher in _list_dispatchers():
        _inherited_dispatchers.append(dispatcher)
        dispatcher._pool.abandon()
        dispatcher._take_failures()  # the parent process raises or reports all these failures
        for reference in dispatcher._unretrieved_failures.copy():
            if (failure := reference()) is not None:
                failure.receive()
    _open_dispatchers.clear()


# Never freed: after a fork, the memory of their workers may be inconsistent.
_inherited_dispatchers: list[Dispatcher] = []
_exit_hook_process_id = 0

_register_exit_hook()
os.register_at_fork(after_in_child=_abandon_all_after_fork)
