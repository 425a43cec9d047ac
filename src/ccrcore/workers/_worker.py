"""The scheduler's view of a worker."""

from typing import Any, Protocol

from .. import Port, Task
from ._backlog import Message


class WorkerMethods(Protocol):
    """The methods of a `Worker` that run on its thread."""

    def setup(self) -> None: ...
    def handle(self, job: Any) -> Any: ...
    def teardown(self) -> None: ...


class JobHandler(WorkerMethods, Protocol):
    def can_handle(self, job: Any) -> bool: ...


class WorkerState:
    """The scheduler's record of one worker."""

    def __init__(self, worker: JobHandler, has_filter: bool) -> None:
        self.worker = worker
        self.runner: WorkerMethods = worker  # or the proxy of its process
        self.has_filter = has_filter  # the worker overrides `can_handle`
        self.bit = 0  # its bit in worker masks; 0 until `setup` has succeeded
        self.mailbox: Port[Message] = Port()  # closing it terminates the worker
        self.setup_outcome: Port[bool] = Port()
        self.task: Task[Any] | None = None  # the task that runs the worker's thread
        self.is_starting = True  # while True, `start_workers` raises a failure of `setup`
        self.current_task: Task[Any] | None = None  # the task of the job in `handle`
        self.awaited: Task[Any] | None = None  # the follow-up job that it is blocked on
