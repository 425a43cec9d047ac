"""The child's side of a worker that lives in a process, and the messages that it exchanges."""

import itertools
import os
import pickle
import signal
import threading
from collections import deque
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any, NoReturn

from .._core.common.signals import is_from_signal_handler
from .._core.shm.channel import Channel
from .._core.shm.remote_errors import pack_error, unpack_error

# How often a wait on a channel checks for other events, such as a process's death.
POLL_SECONDS = 0.02
BOSS_ID = -1  # the target of a call; a follow-up's id is that of the call that submitted it


class Message:
    """The kinds of message. They are plain integers, which need no pickle."""

    RESULT, ERROR, CALL = range(3)


class Channels:
    def __init__(self) -> None:
        self.requests = Channel()
        self.replies = Channel()  # also the child's calls
        self.call_outcomes = Channel()  # each has its call's id: a signal can abandon a call
        self.stop_requests = Channel()  # never read: it is a flag, set once it has an item


class RemoteBoss:
    """A worker's `boss` in its process. It serves only the thread that runs the worker."""

    def __init__(self, channels: Channels) -> None:
        self._channels = channels
        self._owner_ids = os.getpid(), threading.get_ident()
        self._call_ids = itertools.count()
        self._outcomes: dict[int, tuple[int, Any]] = {}  # by call id
        self.dropped_task_ids: deque[int] = deque()  # the parent releases them at the next call
        self.request_count = 0

    def __reduce__(self) -> NoReturn:
        raise TypeError("a worker's boss and its follow-ups' tasks cannot be pickled")

    def begin_request(self) -> None:
        self.request_count += 1
        self._outcomes.clear()

    def submit(self, job: object, timeout: object = None) -> RemoteTask:
        return RemoteTask(self, self.call_parent(BOSS_ID, "submit", job, timeout))

    def stop(self, drain: bool = True) -> None:
        self.call_parent(BOSS_ID, "stop", drain)

    def stats(self) -> Any:
        return self.call_parent(BOSS_ID, "stats")

    def call_parent(self, target_id: int, method_name: str, *args: object) -> Any:
        if (os.getpid(), threading.get_ident()) != self._owner_ids:
            raise RuntimeError("in a worker's process, only the worker's thread can use its boss")
        # Pickled apart, so that the parent recognizes the call even if it cannot unpickle it.
        call = bytes(ForkingPickler.dumps((target_id, method_name, args)))
        call_id = next(self._call_ids)
        dropped_ids = [self.dropped_task_ids.popleft() for _ in range(len(self.dropped_task_ids))]
        self._channels.replies.put_item((Message.CALL, (call_id, call, dropped_ids)))
        while call_id not in self._outcomes:  # a signal handler's call may take this outcome
            if (message := self._channels.call_outcomes.take_item(POLL_SECONDS)) is not None:
                self._outcomes[message[0]] = message[1]
        kind, value = self._outcomes.pop(call_id)
        if kind == Message.ERROR:
            raise unpack_error(*value)
        return pickle.loads(value)


class RemoteTask:
    """The task of a follow-up job, until the method that submitted it returns."""

    def __init__(self, boss: RemoteBoss, task_id: int) -> None:
        self._boss, self._task_id, self._request_count = boss, task_id, boss.request_count

    def __del__(self) -> None:
        self._boss.dropped_task_ids.append(self._task_id)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in ("result", "exception", "wait", "done", "cancel", "cancelled"):
            raise AttributeError(f"a follow-up's task has no {name!r} in a worker's process")

        def call_method(*args: object, **options: object) -> Any:
            if self._request_count != self._boss.request_count:
                raise RuntimeError("a follow-up's task is valid only until its submitting job ends")
            return self._boss.call_parent(self._task_id, name, *args, *options.values())

        return call_method


def run_worker(worker: Any, channels: Channels) -> None:
    # The parent decides what Ctrl-C stops. The worker's subprocesses would inherit SIG_IGN.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.siginterrupt(signal.SIGINT, False)
    boss = RemoteBoss(channels)
    vars(worker).update(boss=boss, _is_stop_requested=channels.stop_requests)
    while _serve_request(worker, boss, channels) != "teardown":
        pass


def _serve_request(worker: Any, boss: RemoteBoss, channels: Channels) -> str:
    """Sends exactly one reply, and returns the method's name.

    A signal handler's exception outside the method ends the process: it does not show whether a
    reply is due, and an extra one would become the next job's outcome.
    """
    method_name, is_in_method = "", False
    try:
        method_name, args = channels.requests.take_item()
        boss.begin_request()
        is_in_method = True
        result = getattr(worker, method_name)(*args)
        is_in_method = False
        channels.replies.put_item((Message.RESULT, result))
    except BaseException as error:
        if not is_in_method and is_from_signal_handler(error):
            raise
        channels.replies.put_item((Message.ERROR, pack_error(error)))
    return method_name
