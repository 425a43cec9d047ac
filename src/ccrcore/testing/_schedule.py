"""Chooses and runs the next step of a simulation.

A blocked call runs the schedule on its own thread until the schedule chooses that call to return.
A task that blocks keeps its thread, so later jobs run on a spare thread: nested above the task on
its stack, they could prevent it from resuming. The owner thread is the one that runs the `with`
block. There is one run token, and only the thread that holds it runs or accesses any state here.
"""

import threading
from _queue import Empty, SimpleQueue  # the standard one, even after install()
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from .._core.base.pool import MAX_SPARE_THREADS, Pool
from .._core.base.threads import create_thread, start_thread
from .._core.common.signals import is_from_signal_handler
from .._core.dispatch.inspection import list_registered_tasks
from .._core.dispatch.stepper import Stepper
from .._support.blocking import block_until
from .._support.wait_report import format_repr, summarize_waits
from ..dispatcher import Dispatcher
from ..errors import Cancelled, Deadlock

if TYPE_CHECKING:
    from .._core.dispatch.stepper import BlockedCall

SEED_MULTIPLIER = 0xD1342543DE82EF95  # so that consecutive seeds start far apart in the sequence
# After a failure or shutdown, this many blocking calls per thread raise Cancelled, so that
# `finally` blocks can run. Later calls raise Deadlock.
MAX_CANCELLED_CALLS = 1000

REENTRANT_BLOCK_MESSAGE = "a signal handler or a finalizer cannot block in a Simulation"
OTHER_THREADS_NOTE = "other threads are alive, but a Simulation does not wait for what they may do"
NESTED_BLOCK_MESSAGE = (
    "the code in a Simulation's with block cannot resume while a task that it ran is in a blocking "
    "call; move that code into a function for Simulation.run(), or spawn the task with "
    "long_running=True:"
)


class SimulationThread:
    """The state of one thread, which is blocked unless it holds the run token."""

    def __init__(self) -> None:
        # Not a lock: without a GIL those spin and yield, which on a busy machine is very slow.
        self.wakeup_queue: SimpleQueue[None] = SimpleQueue()
        self.has_run_token = False
        self.handle = threading.current_thread()
        self.is_in_job = False

    def wait_for_run_token(self) -> None:
        block_until(lambda: self.has_run_token, self._wait_for_wakeup)

    def _wait_for_wakeup(self, timeout: float | None) -> None:
        with suppress(Empty):
            self.wakeup_queue.get(timeout=timeout)


class BlockedJob(NamedTuple):
    thread: SimulationThread
    call: BlockedCall


class Schedule(Stepper):
    def __init__(
        self,
        dispatcher: Dispatcher,
        pool: Pool,
        seed: int,
        max_steps: int | None,
        after_owner_step: Callable[[], None],
    ) -> None:
        super().__init__(pool, seed * SEED_MULTIPLIER % 2**64)
        self.dispatcher = dispatcher
        self._after_owner_step = after_owner_step
        self._pool = pool
        self._max_steps = max_steps
        self._step_count = 0
        self._step_limit = max_steps
        self._owner_thread = self._token_holder = SimulationThread()
        self._spare_threads: list[SimulationThread] = []
        # Freeing a Thread runs a weakref callback, which would swallow a signal during closing.
        self._ended_threads: list[SimulationThread] = []
        self._idle_threads: list[SimulationThread] = []  # spare threads that are in no job
        self._blocked_jobs: list[BlockedJob] = []
        self._long_tasks: list[Callable[[], object]] = []  # not yet started
        # The code in the `with` block waits for either a call or a condition.
        self._owner_call: BlockedCall | None = None
        self._owner_condition: Callable[[], bool] | None = None
        self._owner_purpose = ""
        self._failure: BaseException | None = None  # to be raised in the `with` block
        self._interruption: BaseException | None = None  # from a signal; precedes `_failure`
        self._abort_counts: Counter[int] = Counter()  # by thread id, since the last failure
        self.is_shut_down = False

    def open(self) -> None:
        self.attach_thread()
        self._owner_thread.handle = threading.current_thread()

    def shut_down(self) -> None:
        """Ends the spare threads. A call that is still blocked raises Cancelled."""
        self.is_shut_down = True
        self.detach_thread()
        while self._spare_threads:
            thread = self._spare_threads[-1]
            # The token holder is a spare thread only if two signals failed to interrupt its job.
            if thread is not self._token_holder:
                thread.has_run_token = True
                thread.wakeup_queue.put(None)
                if thread.handle.is_alive():  # a signal may have interrupted starting it
                    thread.handle.join()
            self._ended_threads += [thread]
            del self._spare_threads[-1]

    def get_counts(self) -> dict[str, int]:
        return {
            "run": self._step_count,
            "threads": len(self._spare_threads),
            "blocked": len(self._blocked_jobs),
        }

    def is_in_job(self) -> bool:
        return (
            self._owner_thread.is_in_job
            or threading.current_thread() is not self._owner_thread.handle
        )

    def is_idle(self) -> bool:
        return not (self.count_ready_jobs() or self._blocked_jobs or self._long_tasks)

    def set_interruption(self, error: BaseException) -> None:
        self._interruption = error

    def raise_interruption(self) -> None:
        if (error := self._interruption) is not None:
            self._interruption = None
            raise error

    def _has_failed(self) -> bool:
        return self._failure is not None or self._interruption is not None

    def start_long_task(self, body: Callable[[], object]) -> None:
        """Called by the core instead of starting a thread."""
        self._long_tasks.append(body)

    def block(self, call: BlockedCall) -> None:
        """Called by the core instead of sleeping."""
        if self.is_shut_down:
            raise self._create_abort_error("the simulation has closed")
        thread = self._token_holder
        if thread.handle is not threading.current_thread() or not (
            thread.is_in_job or self._is_owner_running()
        ):
            raise RuntimeError(REENTRANT_BLOCK_MESSAGE)
        if thread.is_in_job:
            self._block_job(BlockedJob(thread, call))
            return
        self._owner_call = call
        try:
            self._run_on_owner_thread()
        finally:
            self._owner_call = None

    def wait_until(self, condition: Callable[[], bool], purpose: str) -> None:
        """Waits for the simulation itself. Unlike `block`, it tolerates a nested blocked job."""
        self._owner_condition, self._owner_purpose = condition, purpose
        try:
            self._run_on_owner_thread()
        finally:
            self._owner_condition = None
            del condition  # it may refer to a task whose failure's traceback refers to this frame

    def _is_owner_running(self) -> bool:
        """Returns whether the code in the `with` block is running, not waiting."""
        return self._owner_call is None and self._owner_condition is None

    def _run_on_owner_thread(self) -> None:
        self._run_until_chosen(self._owner_thread)
        if self._has_failed():
            self._abort_counts.clear()
            failure, self._failure = self._failure, None
            self.raise_interruption()  # `failure` recurs if the wait is repeated
            if failure is not None:
                raise failure

    def _block_job(self, blocked_job: BlockedJob) -> None:
        if any(other.thread is blocked_job.thread for other in self._blocked_jobs):
            raise RuntimeError(REENTRANT_BLOCK_MESSAGE)
        # Unlike `append`, `+=` lets no signal handler run before the `try` is entered.
        self._blocked_jobs += [blocked_job]
        try:
            self._run_until_chosen(blocked_job.thread)
        except BaseException as error:
            if not is_from_signal_handler(error):
                raise
            self._interruption = error  # for the `with` block; the task could catch it
        finally:
            self._blocked_jobs.remove(blocked_job)
        if self.is_shut_down or (self._has_failed() and blocked_job.thread is self._owner_thread):
            raise self._create_abort_error("the simulation has failed, or closed")

    def _create_abort_error(self, reason: str) -> BaseException:
        """Returns Cancelled, or Deadlock for a task that keeps catching Cancelled and blocking."""
        thread_id = threading.get_ident()
        self._abort_counts[thread_id] += 1
        if self._abort_counts[thread_id] > MAX_CANCELLED_CALLS:
            return Deadlock(f"{reason}, but this task ignores Cancelled and blocks again")
        return Cancelled(reason)

    def _run_until_chosen(self, thread: SimulationThread) -> None:
        """Runs steps, or passes the run token on, until the schedule chooses `thread`."""
        while not self.is_shut_down:
            chosen = self._owner_thread if self._has_failed() else self._run_step(thread)
            if chosen is thread:
                return
            if chosen is not None:
                self._pass_run_token(thread, chosen)
                return

    def _run_step(self, thread: SimulationThread) -> SimulationThread | None:
        """Runs one step and returns None, or returns the thread that must run next."""
        is_owner_free = not self._owner_thread.is_in_job
        if is_owner_free and self._owner_condition is not None and self._owner_condition():
            return self._owner_thread
        ready_threads = [job.thread for job in self._blocked_jobs if self._is_due(job.call)]
        if is_owner_free and self._owner_call is not None and self._is_due(self._owner_call):
            ready_threads.append(self._owner_thread)
        job_count, timer_deadline = self.count_ready_jobs(), self.get_next_deadline()
        is_timer_due = timer_deadline is not None and timer_deadline <= self.now
        candidate_count = len(ready_threads) + len(self._long_tasks) + job_count + is_timer_due
        if candidate_count == 0:
            self._advance_clock(timer_deadline)
            return None
        if self._step_count == self._step_limit and self._max_steps is not None:
            self._step_limit = self._step_count + self._max_steps  # for cleanup
            heading = f"the simulation was still busy after max_steps={self._max_steps}:"
            self._failure = self._create_deadlock_error(heading)
            return None
        index = self.generate_random_below(candidate_count) - len(ready_threads)
        if index >= 0 and (
            thread.is_in_job or (index < len(self._long_tasks) and thread is self._owner_thread)
        ):
            return self._acquire_spare_thread()  # that thread makes a new random choice
        self._step_count += 1
        if index < 0:
            return ready_threads[index]
        thread.is_in_job = True
        try:
            if index < len(self._long_tasks):
                self._long_tasks.pop(index)()
            elif (index := index - len(self._long_tasks)) < job_count:
                self.run_job(index)
            else:
                self.fire_timers()
        finally:
            thread.is_in_job = False
        if thread is self._owner_thread:
            self._after_owner_step()
        return None

    def _is_due(self, call: BlockedCall) -> bool:
        return call.woken or (call.deadline is not None and call.deadline <= self.now)

    def _advance_clock(self, timer_deadline: int | None) -> None:
        calls = [blocked_job.call for blocked_job in self._blocked_jobs]
        if self._owner_call is not None:
            if self._owner_thread.is_in_job and self._is_due(self._owner_call):
                self._failure = RuntimeError(
                    NESTED_BLOCK_MESSAGE + summarize_waits(list_registered_tasks(self._pool))
                )
                return
            calls.append(self._owner_call)
        candidates = (timer_deadline, *(call.deadline for call in calls))
        if deadlines := [deadline for deadline in candidates if deadline is not None]:
            self.advance_to(min(deadlines))
        elif not any(call.woken for call in calls) and not self.count_ready_jobs():
            self._failure = self._create_deadlock_error(
                "no task in the simulation can make progress:"
            )
            if threading.active_count() > 1 + len(self._spare_threads):
                self._failure.add_note(OTHER_THREADS_NOTE)

    def _create_deadlock_error(self, heading: str) -> Deadlock:
        call = self._owner_call
        owner_wait = (
            f"for {self._owner_purpose}" if call is None else f"on {format_repr(call.pattern)}"
        )
        waits = summarize_waits(list_registered_tasks(self._pool))
        return Deadlock(
            f"{heading}\n  {self.dispatcher!r}, at {self.now / 1e9:g} s, waits {owner_wait}{waits}"
        )

    def _acquire_spare_thread(self) -> SimulationThread:
        if self._idle_threads:
            return self._idle_threads.pop()
        if len(self._spare_threads) >= MAX_SPARE_THREADS:
            raise Deadlock(
                f"more than {MAX_SPARE_THREADS} tasks would be blocking in the simulation at once; "
                "wait with await or yield, which holds no thread"
            )
        thread = SimulationThread()
        name = f"simulation-{len(self._spare_threads)}"
        thread.handle = create_thread(partial(self._run_spare_thread, thread), name)
        self._spare_threads.append(thread)
        start_thread(thread.handle)
        return thread

    def _run_spare_thread(self, thread: SimulationThread) -> None:
        """The main function of a spare thread."""
        thread.wait_for_run_token()
        self.attach_thread()
        self.dispatcher._generators.install_hooks()
        try:
            while not self.is_shut_down:
                try:
                    chosen = self._owner_thread if self._has_failed() else self._run_step(thread)
                except BaseException as error:
                    self._failure = error
                    continue
                if chosen is not None:
                    self._idle_threads.append(thread)
                    self._pass_run_token(thread, chosen)
        finally:
            self.detach_thread()

    def _pass_run_token(self, thread: SimulationThread, chosen: SimulationThread) -> None:
        """Gives the run token to `chosen`, and returns when `thread` holds it again."""
        try:
            # No call precedes `put`, so no signal handler can run between these two statements.
            self._token_holder, thread.has_run_token, chosen.has_run_token = chosen, False, True
            chosen.wakeup_queue.put(None)
            thread.wait_for_run_token()
        except BaseException as error:  # from a signal handler
            self._interruption = error
            try:
                thread.wait_for_run_token()
            except BaseException:  # a second signal: the holder ignored the first, so abandon it
                self.is_shut_down = True
                raise
