"""A worker that lives in a child process, as its thread in the parent sees it.

The thread sends one request at a time. Until the reply, it serves the child's calls of the boss, so
those count as calls by a worker. Each process has new channels, so none has a dead one's messages.
"""

import copy
import multiprocessing
import pickle
import time
from contextlib import suppress
from multiprocessing.context import BaseContext
from multiprocessing.reduction import ForkingPickler
from typing import Any

from .. import Task
from .._core.shm.remote_errors import pack_error, unpack_error
from .._support.processes import ChildProcess
from ._child import BOSS_ID, POLL_SECONDS, Channels, Message, run_worker
from ._errors import WorkerDied

# How long a process may take to exit after `teardown`, before it is killed.
EXIT_TIMEOUT_SECONDS = 5.0
EXIT_POLL_SECONDS = 0.002
UNKNOWN_EXIT_CODE = 255  # as in multiprocessing


class WorkerProcess:
    def __init__(self, worker: Any, context: BaseContext | None) -> None:
        self._worker = worker
        self._template = copy.copy(worker)  # without the attributes that the boss will set
        self._context: Any = multiprocessing.get_context() if context is None else context
        self._child: ChildProcess | None = None

    def setup(self) -> None:
        self._channels = Channels()
        child = ChildProcess(self._context, run_worker, self._template, self._channels)
        # At exit, multiprocessing would join it before the boss has asked it to tear down.
        multiprocessing.process._children.discard(child.process)  # type: ignore[attr-defined]
        self._child = child
        try:
            self._call_worker("setup")
        except BaseException:
            self._end_process(0)
            raise

    def handle(self, job: Any) -> Any:
        if self._child is not None:
            with suppress(_RequestNotTaken):
                return self._call_worker("handle", job, may_have_died=True)
        self.setup()
        return self._call_worker("handle", job)

    def teardown(self) -> None:
        if self._child is not None:
            try:
                with suppress(_RequestNotTaken):
                    self._call_worker("teardown", may_have_died=True)
            finally:
                self._end_process(EXIT_TIMEOUT_SECONDS)

    def _call_worker(self, method_name: str, *args: object, may_have_died: bool = False) -> Any:
        """With `may_have_died`, a death before the request is taken raises `_RequestNotTaken`."""
        self._forward_stop_request()
        self._channels.requests.put_item((method_name, args))
        follow_ups: dict[int, Task[Any]] = {}
        try:
            while True:
                kind, value = self._receive_message(method_name, may_have_died)
                if kind == Message.RESULT:
                    return value
                if kind == Message.ERROR:
                    raise unpack_error(*value)
                call_id, call, dropped_ids = value
                for task_id in dropped_ids:
                    follow_ups.pop(task_id, None)
                outcome = self._serve_call(call_id, call, follow_ups)
                self._forward_stop_request()
                self._channels.call_outcomes.put_item((call_id, outcome))
        finally:
            follow_ups.clear()  # a failure's traceback refers to this frame

    def _serve_call(
        self, call_id: int, call: bytes, follow_ups: dict[int, Task[Any]]
    ) -> tuple[int, object]:
        try:
            target_id, method_name, args = pickle.loads(call)
            target = self._worker.boss if target_id == BOSS_ID else follow_ups[target_id]
            result = getattr(target, method_name)(*args)
            if target_id == BOSS_ID and method_name == "submit":
                follow_ups[call_id], result = result, call_id
            return Message.RESULT, bytes(ForkingPickler.dumps(result))
        except BaseException as error:
            return Message.ERROR, pack_error(error)

    def _receive_message(self, method_name: str, may_have_died: bool) -> Any:
        assert self._child is not None
        replies = self._channels.replies
        while (message := replies.take_item(POLL_SECONDS)) is None:
            self._forward_stop_request()
            if self._child.has_exited() and not replies:
                was_idle = may_have_died and len(self._channels.requests) > 0
                exit_code = self._end_process(0)
                if was_idle:
                    raise _RequestNotTaken
                raise WorkerDied(type(self._worker).__name__, method_name, exit_code)
        return message

    def _forward_stop_request(self) -> None:
        if self._worker.stopping and not self._channels.stop_requests:
            self._channels.stop_requests.put_item(None)

    def _end_process(self, timeout: float) -> int:
        """Kills the process unless it exits within `timeout`. Returns its exit code."""
        child, self._child = self._child, None
        if child is None:
            return UNKNOWN_EXIT_CODE
        del self._channels
        deadline = time.monotonic() + timeout
        while not child.has_exited() and time.monotonic() < deadline:
            time.sleep(EXIT_POLL_SECONDS)
        if not child.has_exited():
            child.process.kill()
        child.close()
        child.process.join()
        if (exit_code := child.process.exitcode) is None:  # SIGCHLD is ignored, or it was reaped
            return UNKNOWN_EXIT_CODE
        child.process.close()
        return exit_code


class _RequestNotTaken(Exception):
    """The process died while it was idle."""
