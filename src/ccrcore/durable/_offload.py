"""Threads that make a queue's blocking calls for coroutines, callbacks and finalizers.

They are separate from the I/O threads, which applications can fill, and which stop accepting work
when a shutdown still has messages to release.
"""

import atexit
import logging
import os
import time
from _queue import Empty, SimpleQueue  # the standard one, even after install()
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import Any

from .. import Promise, Task, current_task
from .._core.base.signal_safety import call_uninterrupted
from .._core.base.threads import create_thread, start_thread
from ..dispatcher import after_exit

MAX_THREADS = 32
IDLE_TIMEOUT = 0.05
EXIT_TIMEOUT = 5.0
EXIT_POLL_INTERVAL = 0.002

_log = logging.getLogger("ccrcore")

# Interpreter exit calls `stop_callbacks`, and then waits until the current keys of `pending_work`
# are gone. It would never get that far with non-daemon threads that a running host keeps busy.
stop_callbacks: dict[Callable[[], object], None] = {}
pending_work: dict[object, None] = {}
_exit_hook_process_id = 0


def _finish_at_exit() -> None:
    deadline = time.monotonic() + EXIT_TIMEOUT
    for stop in stop_callbacks.copy():
        stop()
    for _ in range(2):  # work that is ending may submit a release
        for work in pending_work.copy():
            while work in pending_work and time.monotonic() < deadline:
                time.sleep(EXIT_POLL_INTERVAL)


def register_exit_hook() -> None:
    """Once in each process: a `multiprocessing` child clears the hooks that it inherits."""
    global _exit_hook_process_id
    if _exit_hook_process_id != os.getpid():
        atexit.register(_finish_at_exit)
        _exit_hook_process_id = os.getpid()


register_exit_hook()
after_exit.append(_finish_at_exit)  # closing the dispatchers cancels handlers
os.register_at_fork(after_in_child=stop_callbacks.clear)
os.register_at_fork(after_in_child=pending_work.clear)


class ThreadPool:
    """Starts threads on demand. With `delays_exit`, interpreter exit waits for its jobs.

    It has no lock, because a finalizer may call `submit` on a thread that another `submit` is
    starting. No job is left without a thread: `submit` adds the job and then counts the threads,
    and an idle thread removes itself and then counts the jobs.
    """

    def __init__(self, name: str, *, delays_exit: bool = True) -> None:
        self._name = name
        self._delays_exit = delays_exit
        self._reset_state()

    def _reset_state(self) -> None:
        self._jobs: SimpleQueue[tuple[object, Callable[[], object]]] = SimpleQueue()
        self._job_tokens: dict[object, None] = {}  # queued or running
        self._thread_tokens: dict[object, None] = {}
        self._process_id = os.getpid()

    def submit(self, job: Callable[[], object]) -> None:
        """Runs `job` on one of the threads, and logs its exception."""
        if self._process_id != os.getpid():
            self._reset_state()
        token = object()
        try:
            self._job_tokens[token] = None
            if self._delays_exit:
                pending_work[token] = None
            self._jobs.put((token, job))
            self._add_thread_if_needed()
        except BaseException:
            self._add_thread_if_needed()
            raise

    def start_call[T](self, function: Callable[[], T]) -> Task[T]:
        """Returns a task for `function`, which runs to its end even if that task is cancelled."""
        # With `on_cancel`, a dispatcher that is closing waits for the call.
        promise: Promise[T] = Promise(on_cancel=None if current_task() is None else bool)
        task, promises, context = promise.task, [promise], copy_context()

        def call() -> None:
            try:
                result = context.run(function)
            except BaseException as error:
                promises.pop().set_exception(error)  # whose traceback must not refer to it
            else:
                promises.pop().set_result(result)

        self.submit(call)
        return task

    async def call[T](self, function: Callable[[], T]) -> T:
        """Like `start_call`, but cancelling the caller withdraws a call that has not started."""
        unstarted = [function]

        def call_unless_withdrawn() -> Any:
            try:
                function = unstarted.pop()
            except IndexError:
                return None
            return function()

        try:
            result: T = await self.start_call(call_unless_withdrawn)
        finally:
            unstarted.clear()
        return result

    def _needs_thread(self) -> bool:
        return len(self._thread_tokens) < min(len(self._job_tokens), MAX_THREADS)

    def _add_thread_if_needed(self) -> None:
        if self._needs_thread():
            call_uninterrupted(self._add_thread)

    def _add_thread(self) -> None:
        register_exit_hook()
        token = object()
        self._thread_tokens[token] = None
        try:
            start_thread(create_thread(partial(self._run_jobs, token), self._name))
        except BaseException:
            del self._thread_tokens[token]
            if not self._thread_tokens:  # otherwise another thread runs the job
                raise

    def _run_jobs(self, thread_token: object) -> None:
        while True:
            try:
                token, job = self._jobs.get(timeout=IDLE_TIMEOUT)
            except Empty:
                del self._thread_tokens[thread_token]
                if not self._needs_thread():
                    return
                self._thread_tokens[thread_token] = None
                continue
            try:
                job()
            except BaseException:
                _log.exception("a background call on thread %r failed", self._name)
            del job, self._job_tokens[token]
            pending_work.pop(token, None)
