"""The one writer that a process has for a file. Jobs that wait together commit together.

It has no thread. A caller that finds it idle becomes the leader: it locks the file, runs the
waiting jobs in one transaction, wakes their callers, and elects the next leader.

A job with a deadline, such as a claim, shares a transaction only with others that have one. So it
never waits inside a transaction for a sync or for user code, and until it is in one it can give up.

A signal handler can raise between any two lines, those of a `finally` too. So each cleanup step is
idempotent: it ends its `try`, and runs again in the `except`.
"""

import contextlib
import os
import sqlite3
import threading
import time
from _queue import Empty, SimpleQueue  # the standard one, even after install()
from collections.abc import Callable
from typing import Any, cast

from ... import Closed, Deadlock, Port
from ..._core.base.signal_safety import call_uninterrupted
from ..._core.common.signals import is_from_signal_handler
from ..._support.locks import RLock
from .._errors import DurableError
from .file import COMMIT, LockTimeout, QueueFile, compute_lock_deadline, translate_error
from .reader import Reader
from .user_code import QueueConnection
from .watcher import ChangeWatcher

# Claims need no sync, so they go first, and their callers' commits then share the next one. This
# many consecutive groups of them may bypass the other jobs.
MAX_BYPASS_COUNT = 3
_FORK_LOCK_TIMEOUT = 0.05

type Work[T] = Callable[[sqlite3.Connection], T]


class _UserFailure(Exception):
    """Wraps what user code raised, so that it is not taken for a failure of the file."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class _Job:
    __slots__ = (
        "deadline", "error", "has_user_code", "is_abandoned", "is_done", "is_timed", "result",
        "sync", "wakeups", "work",
    )  # fmt: skip

    def __init__(
        self, work: Work[Any], sync: bool, has_user_code: bool, deadline: float | None
    ) -> None:
        self.work = work
        self.sync = sync
        self.has_user_code = has_user_code
        self.is_timed = deadline is not None
        self.deadline = compute_lock_deadline() if deadline is None else deadline
        self.is_done = self.is_abandoned = False
        self.result: Any = None
        self.error: BaseException | None = None
        self.wakeups: SimpleQueue[None] = SimpleQueue()  # it may be done, or be the leader


class Writer:
    """Get one from `open_writer`, and `close` it once for each time."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.user_count = 0  # guarded by _registry_lock
        self.is_inherited = False
        self._reader = Reader(path)
        self._callers: set[int] = set()  # the threads that are in `run`
        self._lock = RLock()  # guards the next five
        self._bypass_count = 0
        self._waiting: list[_Job] = []
        self._leader: _Job | None = None
        self._wakeup_ports: dict[str, tuple[Port[None], ...]] = {}  # by queue; read with no lock
        self._watcher: ChangeWatcher | None = None
        self._file_lock = RLock()  # guards the rest, against closing and forking
        self._file: QueueFile | None = None
        self._was_opened = self._is_closed = False

    def run[T](
        self,
        work: Work[T],
        *,
        sync: bool,
        has_user_code: bool = False,
        deadline: float | None = None,
    ) -> T:
        """Returns `work(connection)`, once that is committed, and with `sync` on disk.

        `work` runs again if its group fails. It may use `call_user` only if it `has_user_code`.
        Raises `LockTimeout` if it has not started by `deadline`, a value of `time.monotonic()`.
        """
        self.check_usable()
        job = _Job(work, sync, has_user_code, deadline)
        group: list[_Job] = []
        thread = threading.get_ident()
        try:
            self._callers.add(thread)
            with self._lock:
                self._waiting.append(job)
                if self._leader is None:
                    self._leader = job
            self._wait_until_done_or_leader(job)
            if not job.is_done:
                self._run_as_leader(job, group)
                self._remove_job(job, group)
            self._callers.discard(thread)
        except BaseException:
            self._callers.discard(thread)
            self._remove_job(job, group)
            raise
        if job.error is not None:
            try:
                raise job.error
            finally:
                job.error = None  # otherwise it would keep this frame in a cycle
        result: T = job.result
        return result

    def read[T](self, work: Work[T], deadline: float | None = None) -> T:
        """Runs `work` on a snapshot of the file. It neither waits for writers nor blocks them."""
        self.check_usable()
        return self._reader.read(work, compute_lock_deadline() if deadline is None else deadline)

    def open_file(self) -> None:
        """Creates or migrates the file if need be. Otherwise it takes no lock on the file."""
        if not self._was_opened:
            with self._file_lock:
                self._get_file(compute_lock_deadline())

    def is_reentrant_call(self) -> bool:
        return (
            threading.get_ident() in self._callers
            or self._lock.is_owned()
            or self._file_lock.is_owned()
            or self._reader.lock.is_owned()
            or _registry_lock.is_owned()
        )

    def check_usable(self) -> None:
        if self.is_inherited:
            raise RuntimeError("a queue does not survive a fork: open it again in this process")
        if self.is_reentrant_call():
            raise Deadlock(f"reentrant call to {self.path} from a hook or a signal handler")

    def call_user[T](self, fn: Work[T], connection: sqlite3.Connection) -> T:
        try:
            return cast(QueueConnection, connection).call_user(fn)
        except BaseException as error:
            # A signal's exception belongs to the leader, which may not be this job's caller.
            if is_from_signal_handler(error):
                raise
            raise _UserFailure(error) from None

    def add_wakeup_port(self, queue: str, port: Port[None]) -> None:
        with self._lock:
            self._wakeup_ports[queue] = (*self._wakeup_ports.get(queue, ()), port)

    def remove_wakeup_port(self, queue: str, port: Port[None]) -> None:
        with self._lock:
            ports = tuple(other for other in self._wakeup_ports[queue] if other is not port)
            self._wakeup_ports[queue] = ports
            if not ports:
                del self._wakeup_ports[queue]

    def notify_receivers(self, queue: str) -> None:
        """Makes one idle receiver of each of this process's objects for `queue` poll now."""
        for port in self._wakeup_ports.get(queue, ()):
            port.try_post(None)

    def watch_for_changes(self) -> None:
        """From now on, other connections' commits also notify the receivers."""
        if self._watcher is None:
            call_uninterrupted(self._start_watcher)

    def close(self) -> None:
        with _registry_lock:
            self.user_count -= 1
            if self.user_count:
                return
        # A hook that is still running may open a queue, so the registry is not locked meanwhile.
        with self._file_lock, self._reader.lock, _registry_lock, self._lock:
            if self.user_count or self._is_closed:
                return
            del _writers[self.path]
            self._is_closed = self._reader.is_closed = True
            self._close_connections()
        if self._watcher:
            self._watcher.close()

    def _start_watcher(self) -> None:
        with self._lock:
            if self._watcher is None and not self._is_closed:
                self._watcher = ChangeWatcher(self.path, self._notify_all_receivers)

    def _notify_all_receivers(self) -> None:
        for queue in self._wakeup_ports.copy():
            self.notify_receivers(queue)

    def _wait_until_done_or_leader(self, job: _Job) -> None:
        while not job.is_done and self._leader is not job:
            if job.is_timed:
                self._wait_with_deadline(job)
            else:
                job.wakeups.get()

    def _wait_with_deadline(self, job: _Job) -> None:
        try:
            job.wakeups.get(timeout=max(job.deadline - time.monotonic(), 0.001))
        except Empty:
            with self._lock:
                if job in self._waiting and self._leader is not job:
                    self._waiting.remove(job)
                    job.error, job.is_done = LockTimeout(self.path), True

    def _run_as_leader(self, leader: _Job, group: list[_Job]) -> None:
        with self._file_lock:
            error = self._try_commit(leader, group, is_new_group=True)
            if error is not None and len(group) > 1:  # one job may have failed it for all
                self._commit_singly(leader, group)
            elif error is not None:
                leader.error, leader.is_done = error, True

    def _commit_singly(self, leader: _Job, group: list[_Job]) -> None:
        for job in group:
            if not job.is_abandoned and (error := self._try_commit(leader, [job])) is not None:
                if isinstance(error, LockTimeout) and job is not leader:
                    continue  # the deadline was the leader's, so the job waits again
                job.error, job.is_done = error, True

    def _collect_group(self, leader: _Job, group: list[_Job], sync: bool) -> None:
        with self._lock:
            remaining: list[_Job] = []
            self._partition_waiting(leader.is_timed, sync, group, remaining)
            self._waiting = remaining
            self._bypass_count = self._bypass_count + 1 if leader.is_timed and remaining else 0

    def _partition_waiting(
        self, is_timed: bool, sync: bool, group: list[_Job], remaining: list[_Job]
    ) -> None:
        for job in self._waiting:
            (group if job.is_timed == is_timed and sync >= job.sync else remaining).append(job)

    def _remove_job(self, job: _Job, group: list[_Job]) -> None:
        with self._lock:
            job.is_abandoned = True
            if job in self._waiting:
                self._waiting.remove(job)
            if self._leader is job:
                self._elect_leader(group)
            if self._leader:
                self._leader.wakeups.put(None)

    def _elect_leader(self, group: list[_Job]) -> None:
        """After an interrupt, the next leader gets the unfinished jobs."""
        unfinished = []
        for job in group:
            if job.is_done:
                job.wakeups.put(None)
            elif not job.is_abandoned and job not in self._waiting:
                unfinished.append(job)
        self._waiting[:0] = unfinished
        prefers_timed = self._bypass_count < MAX_BYPASS_COUNT
        preferred = (job for job in self._waiting if job.is_timed == prefers_timed)
        self._leader = next(preferred, self._waiting[0] if self._waiting else None)

    def _try_commit(
        self, leader: _Job, group: list[_Job], is_new_group: bool = False
    ) -> BaseException | None:
        """Finishes every job of `group`, or returns the error that rolled them all back."""
        try:
            self._commit_group(leader, group, is_new_group)
        except _UserFailure as failure:
            return failure.error
        except (DurableError, Closed, sqlite3.Error, OSError) as error:
            if is_from_signal_handler(error):
                raise
            # An IntegrityError here is from a deferred constraint that user code violated.
            if isinstance(error, DurableError | Closed | sqlite3.IntegrityError):
                return error
            return translate_error(error, self.path)
        return None

    def _commit_group(self, leader: _Job, group: list[_Job], is_new_group: bool) -> None:
        file = self._get_file(leader.deadline)
        connection = file.connection
        sync = (leader if is_new_group else group[0]).sync
        is_committing = False
        try:
            file.begin(sync, leader.deadline)
            if is_new_group:
                self._collect_group(leader, group, sync)
            for job in group:
                job.error = None
                if job.has_user_code and len(group) > 1:
                    _run_in_savepoint(job, connection)
                else:
                    job.result = job.work(connection)
            is_committing = True
            connection.execute(COMMIT)
            _mark_done(group)
            file.end()
        except BaseException as error:
            try:
                is_interrupt = not isinstance(error, sqlite3.Error) or is_from_signal_handler(error)
                if is_committing and is_interrupt and not connection.in_transaction:
                    _mark_done(group)  # the signal came during the sync, and the commit stands
            finally:
                file.end()
            raise

    def _get_file(self, deadline: float) -> QueueFile:
        if self._is_closed:
            raise Closed("the queue is closed")
        if self._file is None:
            try:
                self._file = QueueFile(self.path, deadline, create=not self._was_opened)
            except (sqlite3.Error, OSError) as error:
                if is_from_signal_handler(error):
                    raise
                raise translate_error(error, self.path) from error
            self._was_opened = True
        return self._file

    def _close_connections(self) -> None:
        self._reader.disconnect()
        file, self._file = self._file, None
        if file:
            file.close()


def _mark_done(group: list[_Job]) -> None:
    for job in group:
        job.is_done = True


def _run_in_savepoint(job: _Job, connection: sqlite3.Connection) -> None:
    connection.execute("SAVEPOINT ccr_job")
    try:
        job.result = job.work(connection)
    except _UserFailure as failure:
        if not connection.in_transaction:
            raise
        job.error = failure.error
        connection.execute("ROLLBACK TO ccr_job")
    connection.execute("RELEASE ccr_job")


_registry_lock = RLock()  # guards _writers; taken after a writer's file and reader locks
_writers: dict[str, Writer] = {}
_fork_locks: dict[int, contextlib.ExitStack] = {}  # by the id of the thread that is forking


def open_writer(path: str) -> Writer:
    path = os.path.realpath(path)
    if known := _writers.get(path):
        known.check_usable()
    with _registry_lock:
        writer = _writers.get(path) or _writers.setdefault(path, Writer(path))
        writer.user_count += 1
    return writer


def _before_fork() -> None:
    """A child that inherits a connection believes it holds the parent's locks, even in new ones."""
    interrupted_writers = [
        writer
        for writer in _writers.copy().values()
        if writer._file_lock.is_owned() or writer._reader.lock.is_owned()
    ]
    busy_writer = None
    while True:
        with contextlib.ExitStack() as locks:
            if busy_writer:  # waits with no other lock held: its hook may need any of them
                locks.enter_context(busy_writer._file_lock)
                locks.enter_context(busy_writer._reader.lock)
            locks.enter_context(_registry_lock)
            busy_writer = _lock_writers(locks)
            if busy_writer is None:
                _fork_locks[threading.get_ident()] = locks.pop_all()
                break
    for writer in _writers.values():
        if writer not in interrupted_writers:
            writer._close_connections()


def _lock_writers(locks: contextlib.ExitStack) -> Writer | None:
    """Returns the first writer whose locks are not free in time."""
    for writer in _writers.values():
        for lock in (writer._file_lock, writer._reader.lock):
            if not lock.acquire(timeout=_FORK_LOCK_TIMEOUT):
                return writer
            locks.push(lock)
    return None


def _after_fork(is_child: bool) -> None:
    if is_child:
        for writer in _writers.values():
            writer.is_inherited = True
        _writers.clear()
    if locks := _fork_locks.pop(threading.get_ident(), None):
        locks.close()


os.register_at_fork(
    before=_before_fork,
    after_in_parent=lambda: _after_fork(False),
    after_in_child=lambda: _after_fork(True),
)
