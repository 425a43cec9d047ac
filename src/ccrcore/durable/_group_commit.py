"""Committing a host's finished calls together, when they have no sends and no hooks.

A thread for each commit would cost more than a short operation does.
"""

from .. import Promise, Task
from .._support.locks import RLock
from ._offload import ThreadPool
from ._settlement import Settlement, commit_as_group

type _Request = tuple[Settlement, Promise[None]]


class GroupCommitter:
    """The commits that arrive during one call of the store share the next."""

    def __init__(self, pool: ThreadPool) -> None:
        self._pool = pool
        self._lock = RLock()  # guards the next two
        self._requests: list[_Request] = []
        self._is_running = False

    def start_commit(self, settlement: Settlement) -> Task[None]:
        """Returns a task for the commit, which runs to its end even if that task is cancelled."""
        # With `on_cancel`, a dispatcher that is closing waits for the commit.
        promise: Promise[None] = Promise(on_cancel=bool)
        with self._lock:
            if not self._is_running:
                self._pool.submit(self._commit_requests)
                self._is_running = True
            self._requests.append((settlement, promise))
        return promise.task

    def _commit_requests(self) -> None:
        while True:
            with self._lock:
                requests, self._requests = self._requests, []
                if not requests:
                    self._is_running = False
                    return
            _commit_group(requests)


def _commit_group(requests: list[_Request]) -> None:
    try:
        commit_as_group([settlement for settlement, _ in requests])
    except BaseException as error:
        while requests:  # the traceback must not refer to the promises
            requests.pop()[1].set_exception(error)
    else:
        for _, promise in requests:
            promise.set_result(None)
