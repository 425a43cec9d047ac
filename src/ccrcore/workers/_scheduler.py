"""A boss's shared state: its workers' threads, and the assignment of jobs to them.

Invariant: no worker in `free` can handle a job in the backlog. Code that adds to either searches
the other first, under the lock.

With no filter, priority or capacity, `is_direct` is set and jobs pass through `direct_queue`
without the lock. A submitter appends and then reads `free` and `is_direct`. A worker adds itself
to `free`, or clears `is_direct`, and then reads `direct_queue`. So one of them sees the other.

Code that runs on the main thread changes the state in steps that a signal cannot split (see
`_support/recovery.py`), and `dispatch_jobs` completes an interrupted change.
"""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any

from .. import Closed, Deadlock, Port, Task, cancelled, current_task, spawn
from .._core.task.hosting import resolve_task
from .._support.locks import RLock
from .._support.recovery import repeat_after_signal
from ..dispatcher._threadless import get_threaded_queue
from ._backlog import Backlog, Message, Permit, QueuedJob
from ._deadlocks import FollowUpTask, is_deadlocked
from ._outcomes import fail_task, log, raise_failures
from ._worker import JobHandler, WorkerState

STOPPED_MESSAGE = "the boss has been stopped"


class _ThreadState(threading.local):
    worker_state: WorkerState | None = None


class Scheduler:
    """Runs until it is stopped or cancelled: any thread can reach the boss through a worker."""

    def __init__(self, capacity: int | None, allows_direct: bool) -> None:
        self.permits: Port[None] | None = None if capacity is None else Port(capacity)
        self.direct_queue: deque[Message] = deque()
        self.thread_state = _ThreadState()
        self._allows_direct = allows_direct
        # Guards the fields below. No user code runs under it, so no task is completed under it.
        self.lock = RLock()
        self.is_direct = False
        self._states: list[WorkerState] = []
        self.active: tuple[WorkerState, ...] = ()  # workers that accept jobs; copy-on-write
        self.free: list[WorkerState] = []  # in the order they became free
        self._backlog = Backlog()
        self._unassignable: deque[QueuedJob] = deque()  # to be cancelled outside the lock
        self._bit_count = 0
        self._is_stopping = self.is_terminated = False

    def get_stats(self) -> dict[str, int]:
        with self.lock:
            free_count = len(self.free)
            queued_count = len(self.direct_queue) + len(self._backlog)
            return {
                "free": free_count,
                "busy": len(self.active) - free_count,
                "queued": queued_count,
            }

    def is_worker_thread(self) -> bool:
        return self.thread_state.worker_state is not None

    def check_open(self) -> None:
        if self._is_stopping and (self.is_terminated or not self.is_worker_thread()):
            raise Closed(STOPPED_MESSAGE)

    def check_not_reentrant(self) -> None:
        if self.lock.is_owned():
            raise Deadlock(
                "reentrant call to Boss from a signal handler or finalizer "
                "while this thread holds its lock"
            )

    def wait_if_worker(self, task: FollowUpTask) -> None:
        """On a worker's thread, blocks until `task` ends, or raises Deadlock if it cannot."""
        if (state := self.thread_state.worker_state) is None:
            return
        try:
            with self.lock:
                state.awaited = task
                live_states = list(filter(_is_alive, self._states))
                if not self.is_terminated and is_deadlocked(state, live_states):
                    state.awaited = None
                    raise Deadlock(
                        f"{type(state.worker).__name__} waits for a job that only blocked workers "
                        "can handle; add a worker, or return without waiting for the job's task"
                    )
            Task.wait(task)
        finally:
            with self.lock:
                state.awaited = None

    # Assigning jobs.

    def assign_job(
        self, message: Message, worker_mask: int, priority: float, permit: Permit | None
    ) -> None:
        """The caller holds the lock."""
        for index, state in enumerate(self.free):
            if state.bit & worker_mask:
                self.release_permit(permit)
                del self.free[index]
                state.mailbox.post(message)
                return
        self._backlog.add_jobs((message,), worker_mask, priority, permit)

    def release_permit(self, permit: Permit | None) -> None:
        """The caller holds the lock. Does nothing if `permit` is not held."""
        if permit and self.permits is not None:
            del permit[0]
            self.permits.try_take()

    def dispatch_jobs(self) -> None:
        """Assigns direct jobs, terminates workers after a stop, and cancels unassignable jobs."""
        if self.lock.is_owned():
            spawn(self.dispatch_jobs, long_running=True)
            return
        with self.lock:
            self._assign_direct_jobs()
            if self.is_direct and not self._backlog.heaps:
                return
            self._terminate_if_idle()
        with suppress(IndexError):
            self._cancel_jobs(iter(self._unassignable.popleft, None))

    def _cancel_jobs(self, entries: Iterator[QueuedJob]) -> None:
        for _, _, (_, task), permit in entries:
            task.cancel()
            if permit:
                with self.lock:
                    self.release_permit(permit)

    def _assign_direct_jobs(self) -> None:
        """Moves jobs from `direct_queue` to free workers, or to the backlog unless `is_direct`."""
        if not self.direct_queue:
            return
        messages = iter(self.direct_queue.popleft, None)
        try:
            self._post_to_free_workers(messages)
            if not self.is_direct:
                self._backlog.add_jobs(messages, _get_unfiltered_mask(self.active))
        except IndexError:  # `direct_queue` is empty
            pass

    def _post_to_free_workers(self, messages: Iterator[Message]) -> None:
        index = 0
        while index < len(self.free) and not self.is_terminated:
            state = self.free[index]
            if state.has_filter:
                index += 1
                continue
            for message in messages:  # unlike `next`, this is atomic with the post
                del self.free[index]
                state.mailbox.post(message)
                break

    def _terminate_if_idle(self) -> None:
        if self._is_stopping and len(self.free) == len(self.active):
            self.is_terminated, self.is_direct = True, False
        active_mask = 0
        if self.is_terminated:
            self._assign_direct_jobs()
            self.free.clear()
            for state in self._states:
                state.mailbox.close()
        else:
            active_mask = sum(state.bit for state in self.active)
        self._backlog.move_unassignable(active_mask, self._unassignable)

    # Starting and stopping workers.

    def start_workers(self, boss: object, states: list[WorkerState]) -> None:
        """Waits for each `setup`, and raises their failures."""
        try:
            self._start_threads(boss, states)
            failed_states = self._wait_for_setup(states)
            tasks = self._join_workers(failed_states)
        except BaseException:
            self._abandon_start(states)
            raise
        raise_failures("several workers failed to set up", tasks)
        if failed_states:
            raise Closed("a worker's dispatcher was closed")

    def _start_threads(self, boss: object, states: list[WorkerState]) -> None:
        queue = get_threaded_queue()
        for state in states:
            with self.lock:
                if self._is_stopping:
                    raise Closed(STOPPED_MESSAGE)
                attributes = vars(state.worker)
                if "_boss_scheduler" in attributes:
                    raise ValueError(f"{state.worker!r} already has a boss")
                attributes |= {"boss": boss, "_boss_scheduler": self, "_is_stop_requested": False}
                self._states.append(state)
                task = state.task = queue.spawn(self._run_worker, state, long_running=True)
            task.add_done_callback(partial(self._on_worker_ended, state))

    def _wait_for_setup(self, states: list[WorkerState]) -> list[WorkerState]:
        return [state for state in states if not state.setup_outcome.take()]

    def _abandon_start(self, states: list[WorkerState]) -> None:
        """Removes the workers whose thread has not started. The others stay with the boss."""
        with self.lock:
            for state in states:
                state.is_starting = False
            self._remove_workers(list(filter(_has_no_task, states)))

    def _on_worker_ended(self, state: WorkerState, _: object) -> None:
        state.setup_outcome.post(False)

    @repeat_after_signal
    def request_stop(self, drain: bool) -> None:
        if self.lock.is_owned():
            self._is_stopping, self.is_direct = True, False
            spawn(self.request_stop, drain, long_running=True)
            return
        with self.lock:
            self._is_stopping, self.is_direct = True, False
            self.is_terminated |= not drain
            for state in self._states:
                vars(state.worker)["_is_stop_requested"] = True
        if self.permits is not None:
            self.permits.close()
        self.dispatch_jobs()

    def join_stopped_workers(self) -> list[Task[Any]]:
        """Returns each worker's task once. Does not wait on a worker's thread or under the lock."""
        if self.lock.is_owned() or self.is_worker_thread():
            return []
        with self.lock:
            states = self._states.copy()
        _wait_for_threads(states)
        return self._remove_workers([each for each in states if each.bit or not each.is_starting])

    def _join_workers(self, states: list[WorkerState]) -> list[Task[Any]]:
        _wait_for_threads(states)
        return self._remove_workers(states)

    def _remove_workers(self, states: list[WorkerState]) -> list[Task[Any]]:
        """Detaches `states` from the boss, and returns the tasks of those that were attached."""
        tasks = []
        for state in states:
            with self.lock:
                if state in self._states:
                    index, attributes = self._states.index(state), vars(state.worker)
                    del self._states[index], attributes["boss"], attributes["_boss_scheduler"]
                    tasks += [state.task] if state.task is not None else []
                    state.task = None  # its failure's traceback refers to `state`
        return tasks

    # A worker's thread.

    def _run_worker(self, state: WorkerState) -> None:
        with self.lock:
            if state not in self._states:
                return
            state.task = current_task()  # in case a signal interrupted `spawn`
        self.thread_state.worker_state = state
        try:
            state.runner.setup()
            try:
                self._activate_worker(state)
                self._run_jobs(state)
            finally:
                self._deactivate_worker(state)
                state.runner.teardown()
        finally:
            self.thread_state.worker_state = None  # a Simulation reuses the thread

    def _activate_worker(self, state: WorkerState) -> None:
        """Adds a worker to the masks of new jobs, and of the queued jobs that it can handle."""
        with self.lock:
            self.is_direct = False
            self._assign_direct_jobs()
            state.bit = 1 << self._bit_count
            self._bit_count += 1
            self.active += (state,)
            entries = list(self._backlog)
        accepted = set()
        for _, sequence_number, (job, task), _ in entries:
            if _accepts_queued_job(state.worker, job):
                accepted.add(sequence_number)
            elif isinstance(task, FollowUpTask):
                with self.lock:
                    task.excluded_mask |= state.bit
        with self.lock:
            self._backlog.add_worker(state.bit, accepted)

    def _run_jobs(self, state: WorkerState) -> None:
        handle, direct_queue = state.runner.handle, self.direct_queue
        takes_direct_jobs = not state.has_filter
        message = self._take_next_job(state)
        state.setup_outcome.post(True)
        while True:
            try:
                job, task = message or state.mailbox.take()
            except Closed:
                return
            if not task.done():
                state.current_task = task
                try:
                    resolve_task(task, handle(job), None)
                except BaseException as error:
                    fail_task(task, error)
            # A free worker retains no job, and a failure's traceback refers to this frame.
            job = message = state.current_task = None
            del task
            if cancelled():
                return
            if takes_direct_jobs and direct_queue:
                try:
                    message = direct_queue.popleft()
                    continue
                except IndexError:  # another worker took the job
                    pass
            message = self._take_next_job(state)

    def _take_next_job(self, state: WorkerState) -> Message | None:
        """Takes a queued job, or else registers the worker as free."""
        with self.lock:
            if not self.is_terminated:
                if (entry := self._backlog.take_job(state.bit)) is not None:
                    self.release_permit(entry[3])
                    return entry[2]
                self.free.append(state)
                if self._allows_direct and not self.is_direct:
                    has_filter = any(map(attrgetter("has_filter"), self.active))
                    self.is_direct = not (self._is_stopping or self._backlog.heaps or has_filter)
        if self.direct_queue or self._is_stopping:
            self.dispatch_jobs()
        return None

    def _deactivate_worker(self, state: WorkerState) -> None:
        with self.lock:
            self.is_direct = False
            self.active = tuple(other for other in self.active if other is not state)
            if state in self.free:
                self.free.remove(state)
            state.mailbox.close()
        if len(state.mailbox) and (message := state.mailbox.try_take()):
            message[1].cancel()  # the job arrived as the dispatcher cancelled the worker
        self.dispatch_jobs()


def _wait_for_threads(states: list[WorkerState]) -> None:
    for state in states:
        if (task := state.task) is not None:
            task.wait()


def _has_no_task(state: WorkerState) -> bool:
    return state.task is None


def _is_alive(state: WorkerState) -> bool:
    return state.task is not None and not state.task.done()


def _get_unfiltered_mask(states: tuple[WorkerState, ...]) -> int:
    return sum(state.bit for state in states if not state.has_filter)


def _accepts_queued_job(worker: JobHandler, job: Any) -> bool:
    """Logs a failure of `can_handle`, because other workers have already accepted `job`."""
    try:
        return worker.can_handle(job)
    except Exception:
        log.exception("can_handle of %r failed", worker)
        return False
