"""`Worker` and `Boss`, which refer to each other: validating, splitting and submitting jobs."""

import inspect
from collections.abc import Callable, Iterable
from datetime import timedelta
from numbers import Real
from typing import Any, Literal, Self

from .. import Closed, Task, TaskStatus, cancelled
from .._core.base.clock import get_current_clock
from .._core.common.signals import is_from_signal_handler
from .._core.task.hosting import create_pending_task, resolve_task
from .._support import arguments as _arguments
from .._support.recovery import recover_from_signal
from ..dispatcher._threadless import start_blocking_call
from ._backlog import Permit
from ._deadlocks import FollowUpTask
from ._errors import NoWorker
from ._outcomes import cancel_tasks, combine_tasks, create_failed_task, raise_failures
from ._scheduler import STOPPED_MESSAGE, Scheduler
from ._worker import WorkerState


class Worker:
    """Override `handle`. Every method except `can_handle` runs on the worker's own thread."""

    boss: Boss
    """Set before `setup`. Submit follow-up jobs to it."""

    _is_stop_requested = False  # in a worker's process, an object with that truth value

    @property
    def stopping(self) -> bool:
        """Whether the boss or the dispatcher has requested a stop. An endless job must poll it."""
        scheduler = vars(self).get("_boss_scheduler")
        is_worker_thread = scheduler is not None and scheduler.is_worker_thread()
        return bool(self._is_stop_requested) or (is_worker_thread and cancelled())

    def setup(self) -> None:
        """Runs before the first job."""

    def can_handle(self, job: Any) -> bool:
        """Called once for each job, on any thread, possibly while the worker is busy."""
        return True

    def handle(self, job: Any) -> Any:
        """Runs `job`, and returns its task's result."""
        raise NotImplementedError(f"{type(self).__name__} does not define handle()")

    def teardown(self) -> None:
        """Runs after the last job, if `setup` succeeded."""


class Boss:
    """Assigns each job to the first free worker that can handle it. `with` stops it on exit.

    Queued jobs run in order of `priority(job)`, a number, lowest first. With `capacity` jobs
    queued, `submit` blocks. `split(job)` returns the parts of a job, or None for no split. With
    `isolation="process"`, each worker runs in a process of `mp_context`, and survives a crash.
    """

    def __init__(
        self,
        workers: Iterable[Worker],
        *,
        priority: Callable[[Any], float] | None = None,
        capacity: int | None = None,
        split: Callable[[Any], Iterable[Any] | None] | None = None,
        isolation: Literal["thread", "process"] = "thread",
        mp_context: Any = None,
    ) -> None:
        if isolation not in ("thread", "process"):
            raise ValueError(f"isolation must be 'thread' or 'process', not {isolation!r}")
        if mp_context is not None and isolation != "process":
            raise ValueError("mp_context needs isolation='process'")
        if mp_context is not None and not hasattr(mp_context, "Process"):
            raise TypeError(f"mp_context must be a multiprocessing context, not {mp_context!r}")
        self._isolation, self._mp_context = isolation, mp_context
        _arguments.validate_optional_callables(priority=priority, split=split)
        self._priority = priority
        self._split = split
        allows_direct = priority is None and split is None and capacity is None
        self._scheduler = Scheduler(capacity, allows_direct)
        try:
            self._scheduler.start_workers(self, list(map(self._create_state, workers)))
        except BaseException as error:
            if is_from_signal_handler(error):
                self._abort()
            else:
                self.stop(drain=False)
            raise

    def submit(self, job: Any, timeout: float | timedelta | None = None) -> Task[Any]:
        """Returns the job's task. `timeout` limits the wait for a free slot under `capacity`."""
        scheduler = self._scheduler
        if not scheduler.is_direct:
            if self._split is None:
                return self._submit_unsplit(job, timeout)
            return self._submit_parts(job, timeout, self._split)
        task: Task[Any]
        if scheduler.thread_state.worker_state is None:
            task = create_pending_task(Task)
        else:
            task = self._create_task()
        try:
            scheduler.direct_queue.append((job, task))
            if scheduler.free or not scheduler.is_direct:
                scheduler.dispatch_jobs()
                if scheduler.is_terminated and task.status is TaskStatus.CANCELLED:
                    scheduler.check_open()  # `stop` completed after `is_direct` was read
        except BaseException:
            task.cancel()
            scheduler.dispatch_jobs()
            raise
        return task

    def add(self, worker: Worker) -> None:
        """Starts another worker, and waits for its `setup`, whose failure is raised here."""
        self._scheduler.check_not_reentrant()
        self._scheduler.start_workers(self, [self._create_state(worker)])

    def stats(self) -> dict[str, int]:
        """A snapshot: how many workers are `free` and `busy`, and how many jobs are `queued`."""
        return self._scheduler.get_stats()

    def stop(self, drain: bool = True) -> None:
        """Stops every worker, waits for each `teardown`, and raises their failures.

        With `drain`, queued jobs and their follow-ups run first; otherwise they are cancelled.
        Called by a worker, or reentrantly by a signal handler, it returns at once.
        """
        scheduler = self._scheduler
        scheduler.request_stop(drain)
        raise_failures("several workers failed to tear down", scheduler.join_stopped_workers())

    async def astop(self, drain: bool = True) -> None:
        """Like `stop`, without blocking. Cancelling it cancels the queued jobs."""
        scheduler = self._scheduler
        scheduler.request_stop(drain)
        if scheduler.is_worker_thread():
            return
        try:
            await start_blocking_call(self.stop, drain)
        except BaseException:
            scheduler.request_stop(False)
            raise

    def _abort(self, *_: object) -> None:
        """Stops after a signal's exception. The dispatcher reports the workers' failures."""
        self._scheduler.request_stop(False)
        self._scheduler.join_stopped_workers()

    @recover_from_signal(_abort)
    def __enter__(self) -> Self:
        return self

    @recover_from_signal(_abort)
    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.stop(drain=error_type is None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        await self.astop(drain=error_type is None)

    def _create_state(self, worker: Worker) -> WorkerState:
        state = _create_worker_state(worker)
        if self._isolation == "process":
            if get_current_clock() is not None:
                raise RuntimeError("a Simulation cannot wait for processes; use isolation='thread'")
            from ._process import WorkerProcess  # on first use, because it loads multiprocessing

            state.runner = WorkerProcess(worker, self._mp_context)
        return state

    def _create_task(self, parts: tuple[Task[Any], ...] = ()) -> Task[Any]:
        if self._scheduler.thread_state.worker_state is None:
            return create_pending_task(Task)
        task = create_pending_task(FollowUpTask)
        task.scheduler, task.excluded_mask, task.parts = self._scheduler, 0, parts
        return task

    def _submit_parts(
        self,
        job: Any,
        timeout: float | timedelta | None,
        split: Callable[[Any], Iterable[Any] | None],
    ) -> Task[Any]:
        self._scheduler.check_open()
        try:
            parts = split(job)
            parts = None if parts is None else list(parts)
        except Exception as error:
            if is_from_signal_handler(error):
                raise
            return create_failed_task(error)
        if parts is None:
            return self._submit_unsplit(job, timeout)
        tasks: list[Task[Any]] = []
        try:
            for part in parts:
                tasks.append(self._submit_unsplit(part, timeout))
            combined = self._create_task(tuple(tasks))
            combine_tasks(combined, tuple(tasks))
            return combined
        except BaseException:
            cancel_tasks(tasks)
            raise
        finally:
            tasks, combined = [], None  # type: ignore[assignment]  # as in `_submit_unsplit`

    def _submit_unsplit(self, job: Any, timeout: float | timedelta | None) -> Task[Any]:
        scheduler = self._scheduler
        scheduler.check_not_reentrant()
        scheduler.check_open()
        task = self._create_task()
        permit: Permit = []
        try:
            self._enqueue_job(job, task, timeout, permit)
            return task
        except BaseException:
            task.cancel()
            with scheduler.lock:
                scheduler.release_permit(permit)
            raise
        finally:
            del task  # the traceback of a failure in `can_handle` refers to this frame

    def _enqueue_job(
        self, job: Any, task: Task[Any], timeout: float | timedelta | None, permit: Permit
    ) -> None:
        scheduler = self._scheduler
        priority = None
        while True:  # retries if `scheduler.active` changes after `can_handle` was called
            states = scheduler.active
            try:
                worker_mask = _get_worker_mask(job, states)
                if worker_mask and priority is None:
                    priority = self._get_priority(job)
            except Exception as error:
                if is_from_signal_handler(error):
                    raise
                self._reject_job(task, error, permit)
                del task  # as in `_submit_unsplit`
                return
            if priority is None or not worker_mask:
                scheduler.check_open()  # the workers may have ended since the last check
                # It is not raised: a traceback would refer to the caller's frame, and so to `task`.
                message = f"none of the {len(states)} workers can handle this {type(job).__name__}"
                self._reject_job(task, NoWorker(message), permit)
                return
            if isinstance(
                task, FollowUpTask
            ):  # exempt: only its submitter may be able to free a slot
                task.excluded_mask = sum(state.bit for state in states) & ~worker_mask
            elif scheduler.permits is not None and not permit:
                try:  # in one built-in call, so that a signal cannot lose the permit
                    permit += map(scheduler.permits.post, (None,), (timeout,), strict=True)
                except Closed:
                    raise Closed(STOPPED_MESSAGE) from None
            with scheduler.lock:
                scheduler.check_open()
                if states is scheduler.active:
                    scheduler.assign_job((job, task), worker_mask, priority, permit)
                    return

    def _reject_job(self, task: Task[Any], error: Exception, permit: Permit) -> None:
        with self._scheduler.lock:
            self._scheduler.release_permit(permit)
        resolve_task(task, None, error)

    def _get_priority(self, job: Any) -> float:
        if self._priority is None:
            return 0
        priority = self._priority(job)
        if not isinstance(priority, (int, float, Real)) or priority != priority:
            raise TypeError(f"priority(job) must be a number, not {priority!r}")
        return priority


def _create_worker_state(worker: Worker) -> WorkerState:
    if not isinstance(worker, Worker):
        raise TypeError(f"a worker must be an instance of Worker, not {worker!r}")
    for name in ("setup", "can_handle", "handle", "teardown"):
        if inspect.iscoroutinefunction(getattr(worker, name)):
            raise TypeError(f"{type(worker).__name__}.{name} must be synchronous, not async")
    has_filter = getattr(worker.can_handle, "__func__", None) is not Worker.can_handle
    return WorkerState(worker, has_filter)


def _get_worker_mask(job: Any, states: tuple[WorkerState, ...]) -> int:
    worker_mask = 0
    for state in states:
        if not state.has_filter or state.worker.can_handle(job):
            worker_mask |= state.bit
    return worker_mask
