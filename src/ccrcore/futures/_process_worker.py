"""Starting a pool's worker process, and the code that it runs around its call loop."""

from collections.abc import Callable
from concurrent.futures._base import LOGGER
from typing import Any, NamedTuple

from .._core.shm.call_records import report_initializer_failure, serve_calls
from .._core.shm.channel import Channel
from .._support.processes import ChildProcess


class WorkerOptions(NamedTuple):
    context: Any
    initializer: Callable[..., object] | None
    initargs: tuple[Any, ...]
    max_call_count: int  # 0 for no limit


class WorkerProcess(ChildProcess):
    def __init__(
        self, worker_id: int, options: WorkerOptions, calls: Channel, results: Channel
    ) -> None:
        self.worker_id = worker_id
        super().__init__(options.context, run_worker, worker_id, calls, results, *options[1:])


def run_worker(
    worker_id: int,
    calls: Channel,
    results: Channel,
    initializer: Callable[..., object] | None,
    initargs: tuple[Any, ...],
    max_call_count: int,
) -> None:
    try:
        if initializer is not None:
            initializer(*initargs)
    except BaseException:
        LOGGER.critical("Exception in initializer:", exc_info=True)
        report_initializer_failure(results, worker_id)
    else:
        serve_calls(calls, results, worker_id, max_call_count)
