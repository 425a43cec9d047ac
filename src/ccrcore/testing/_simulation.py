"""A dispatcher whose work is run by the code that waits for it."""

import sys
from collections.abc import Callable
from functools import partial
from itertools import chain
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, overload

from .._core.base import arguments as _arguments
from .._core.base.clock import get_current_clock
from .._core.base.pool import Pool
from .._core.common.aliases import Body
from .._core.common.failure_log import log_message
from .._core.common.signals import is_from_signal_handler
from .._core.common.task_status import TaskStatus
from .._core.dispatch.inspection import is_listening, list_registered_tasks
from .._core.dispatch.spawn import spawn
from .._core.task.hosting import peek_error
from .._core.task.scope import swap_scope
from .._core.task.task import Task
from .._support.recovery import recover_from_signal, repeat_after_signal
from ..arbiters import after
from ..dispatcher import Dispatcher, OnError, _shutdown
from ..dispatcher._dispatcher import validate_close_timeout
from ..errors import Deadlock
from ._schedule import Schedule

DEFAULT_MAX_STEPS = 1_000_000


class Simulation(Dispatcher):
    """A dispatcher with no workers and a virtual clock. One seed always gives one schedule.

    Its tasks run while the code in its `with` block waits, and when it closes.
    """

    def __init__(
        self,
        seed: int = 0,
        *,
        max_steps: int | None = DEFAULT_MAX_STEPS,
        on_error: OnError | None = None,
    ) -> None:
        if not isinstance(seed, int):
            raise TypeError(f"seed must be an int, not {type(seed).__name__}")
        if max_steps is not None:
            max_steps = _arguments.validate_count(max_steps, "max_steps")
        if on_error is not None:
            _arguments.validate_callable(on_error, "on_error")
        self._init_queue("simulation", partial(self._handle_failure, on_error))
        self.seed = seed
        self._deadlocks: list[Deadlock] = []  # from cleanup, while another exception propagates
        self._pending_tasks: list[Task[Any]] = []  # tasks known to delay closing
        self._is_open = False
        self._outer_scopes: list[Any] = []  # has one item while it is the current dispatcher
        self._checked_failure: object = None
        pool = Pool(1, self.name, lambda: None)
        self._schedule = Schedule(self, pool, seed, max_steps, self._check_newest_failure)
        self._attach_pool(pool, 0)

    @property
    def now(self) -> float:
        """The virtual time in seconds since the simulation began."""
        return self._pool.monotonic()

    if not TYPE_CHECKING:  # their signatures are the inherited ones

        def spawn(self, fn, /, *args, **options):
            self._check_open()
            return super().spawn(fn, *args, **options)

        def activate(self, arbiter, /):
            self._check_open()
            return super().activate(arbiter)

    @overload
    def run[*Ts, T](self, fn: Callable[[*Ts], Body[T]], /, *args: *Ts) -> T: ...
    @overload
    def run[*Ts, T](self, fn: Callable[[*Ts], T], /, *args: *Ts) -> T: ...
    def run[*Ts](self, fn: Callable[[*Ts], Any], /, *args: *Ts) -> Any:
        """Opens the simulation, runs `fn(*args)` as a task, closes, and returns the result."""
        with self:
            task = spawn(fn, *args)
            try:
                task.add_done_callback(self._begin_closing_after)
                self._schedule.wait_until(task.done, "its task to end")
                return task.result()
            finally:
                del task  # the traceback of its failure refers to this frame

    def close(self, cancel: bool = False, *, timeout: float | None = None) -> None:
        """Runs the work that `Dispatcher.close` would wait for. Raises unhandled failures."""
        self._close(cancel, validate_close_timeout(timeout))
        if (group := self._take_failures()) is not None:
            try:
                raise group.exceptions[0] if len(group.exceptions) == 1 else group
            finally:
                del group  # the traceback refers to this frame

    async def _finish_work_async(self, cancel: bool, timeout: float | None) -> None:
        raise RuntimeError(f"{self!r} has no real waits; close it with `with` or close()")

    def stats(self) -> dict[str, int]:
        return {**super().stats(), **self._schedule.get_counts()}

    def __repr__(self) -> str:
        return f"<Simulation seed={self.seed}>" if self._has_pool() else object.__repr__(self)

    def __enter__(self) -> Self:
        self._pool.check_open()
        if self._is_open:
            raise RuntimeError(f"{self!r} is already open; inside its block, use ccrcore.run()")
        self._outer_hooks = sys.get_asyncgen_hooks()
        try:
            self._schedule.open()
            self._is_open = True
            self._generators.install_hooks()
            self._outer_scopes += map(swap_scope, (self,))  # atomic, unlike an assignment
        except BaseException:
            self._schedule.detach_thread()
            self._restore_scope()
            self._is_open = False
            raise
        return self

    def _abort_block(self, *_: object) -> None:
        try:
            self._close(cancel=True)
        except Deadlock as error:
            self._deadlocks.append(error)
        while self._deadlocks:
            log_message(f"cleanup in {self!r} did not end", self._deadlocks.pop(0))

    @recover_from_signal(_abort_block)
    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            self.close()
            return
        try:
            self._close(cancel=True)
        except Deadlock as deadlock:
            self._deadlocks.append(deadlock)
        self._add_failure_notes(error)

    def _check_open(self) -> None:
        self._pool.check_open()
        if not self._is_open:
            raise RuntimeError(f"{self!r} is not open: use it in a with block, or call its run()")

    def _handle_failure(self, on_error: OnError | None, error: BaseException) -> None:
        if self._is_open and (interruption := _find_interruption(error)) is not None:
            self._schedule.set_interruption(interruption)  # the signal arrived in a task
        elif on_error is not None:
            on_error(error)
        else:
            try:
                raise error  # re-raising selects the default handling, as without `on_error`
            finally:
                del error  # its traceback refers to this frame

    def _check_newest_failure(self) -> None:
        """Finds a signal handler's exception in a failed task that is still referenced."""
        if not self._unretrieved_failures:
            return
        # Lazily, so that no finalizer can change the dict between making the iterator and using it.
        reference = next(chain.from_iterable(map(reversed, (self._unretrieved_failures,))), None)
        if reference is None or reference is self._checked_failure:
            return
        self._checked_failure = reference
        if (failure := reference()) is not None and _find_interruption(
            peek_error(failure)
        ) is not None:
            failure.report_if_unretrieved()

    def _add_failure_notes(self, error: BaseException) -> None:
        """Adds the other failures to `error` as notes, since one may be its cause."""
        group = self._take_failures()
        for failure in (*self._deadlocks, *(() if group is None else group.exceptions)):
            if failure is not error:
                error.add_note(f"the simulation also had this failure: {failure!r}")
        self._deadlocks.clear()

    def _begin_closing_after(self, task: Task[Any]) -> None:
        """Begins closing at once: a blocked task nested above `run` may need that to end."""
        if task.status is not TaskStatus.COMPLETED:
            _shutdown.cancel_tasks(self._pool)
        self._begin_closing()

    def _close(self, cancel: bool, timeout: float | None = None) -> None:
        if not self._is_open:
            if self.closed:
                return
            self.__enter__()
        self._pool.abandon()  # if this is the child of a fork
        if get_current_clock() is not self._schedule and not self.closed:
            raise RuntimeError(f"{self!r} can only be closed by the thread that opened it")
        if self._schedule.is_in_job():
            raise Deadlock(f"{self!r} cannot be closed by one of its own tasks")
        if timeout is not None and not self.closed:
            # Closing stops this activation, like any idle one, if the work ends sooner.
            self.activate(after(timeout, lambda: _shutdown.cancel_tasks(self._pool)))
        try:
            self._drain_and_shut_down(cancel)
        except BaseException as error:
            self._add_failure_notes(error)  # after shutdown, which ends the blocked tasks
            raise

    def _drain_and_shut_down(self, cancel: bool) -> None:
        try:
            self._drain(cancel)
        except BaseException:
            self._run_cleanup()
            raise
        finally:
            self._shut_down()
        self._schedule.raise_interruption()

    @repeat_after_signal
    def _shut_down(self) -> None:
        self._pool.try_shutdown(force=True)
        self._pending_tasks.clear()
        self._schedule.shut_down()
        self._restore_scope()
        self._finish_closing()
        self._is_open = False

    def _restore_scope(self) -> None:
        sys.set_asyncgen_hooks(*self._outer_hooks)
        if self._outer_scopes:
            scope = self._outer_scopes[0]
            del self._outer_scopes[0]
            swap_scope(scope)

    def _drain(self, cancel: bool) -> None:
        pool, schedule = self._pool, self._schedule
        if cancel and not pool.closed:
            _shutdown.cancel_tasks(pool)
        self._begin_closing()
        self._pending_tasks.clear()
        regulator = _shutdown.BackgroundRegulator(pool.monotonic)
        try:
            while not (pool.closed or schedule.is_shut_down):
                schedule.wait_until(lambda: self._is_drained(regulator), "its tasks to end")
                pool.try_shutdown()
        finally:
            regulator.closer.release()

    def _is_drained(self, regulator: _shutdown.BackgroundRegulator) -> bool:
        regulator.update([self._pool])
        # Scanning every task at each clock advance would take quadratic time.
        while self._pending_tasks and (
            self._pending_tasks[-1].done() or is_listening(self._pending_tasks[-1])
        ):
            self._pending_tasks.pop()
        if self._pending_tasks or not self._schedule.is_idle():
            return False
        self._pending_tasks = [
            task for task in list_registered_tasks(self._pool) if not is_listening(task)
        ]
        return not self._pending_tasks and _shutdown.stop_idle_activations(
            self._pool, self._close_generators
        )

    def _run_cleanup(self) -> None:
        """Lets `finally` blocks run after a failed close."""
        try:
            self._drain(cancel=True)
        except Deadlock as deadlock:
            self._deadlocks.append(deadlock)


def _find_interruption(error: BaseException) -> BaseException | None:
    """Returns the signal handler's exception that a task failed with, perhaps inside a group."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_find_interruption, error.exceptions)), None)
    if isinstance(error, KeyboardInterrupt):
        return error
    # Only the traceback counts: a task's own `sys.exit()` fails that task, as on a worker.
    return (
        error if is_from_signal_handler(Exception().with_traceback(error.__traceback__)) else None
    )
