"""Moves messages between queues: publishes a copy, and acknowledges the original once it is safe.

Nothing is ever rejected, because the broker would count that against a delivery limit and could not
record why. A crash between the two steps leaves two copies.
"""

import logging
import math
import time
from _queue import Empty, SimpleQueue  # the standard one, even after install()
from collections.abc import Callable, Sequence

from ... import Closed
from ..._core.base.threads import create_thread, start_thread
from .._errors import StorageError
from .connection import Reconnector
from .delivery import UnackedMessage, ack_messages, get_channels
from .latch import Latch
from .publisher import Publisher
from .topology import Publication
from .transport import Channel

_RETRY_INTERVAL = 0.25

_log = logging.getLogger("ccrcore")

type Move = tuple[UnackedMessage, Publication | None]  # None deletes the message


class MoveJob(Latch):
    """Set after the first try. If that failed, `error` says why, and the mover keeps trying."""

    __slots__ = ("channel", "error", "moves")

    def __init__(self, moves: Sequence[Move], channel: Channel | None = None) -> None:
        super().__init__()
        self.channel = channel  # to close once the moves are complete
        self.moves = moves
        self.error: str | None = None


class Mover:
    def __init__(self, name: str, publishers: Reconnector[Publisher]) -> None:
        self._name = name
        self._publishers = publishers
        self.on_moved: Callable[[], object] = lambda: None
        self.jobs: SimpleQueue[MoveJob | None] = SimpleQueue()
        self._failed_jobs: list[MoveJob] = []  # only the thread uses it
        self._thread = start_thread(create_thread(self._run, "ccr-mover"))

    def submit(self, moves: Sequence[Move], channel: Channel | None = None) -> MoveJob:
        self.jobs.put(job := MoveJob(moves, channel))
        return job

    def wait_for(self, job: MoveJob, deadline: float) -> bool:
        """Returns False at `deadline`, or soon after the broker reports an alarm."""
        while not job.wait(min(deadline, time.monotonic() + 0.05)):
            publisher = self._publishers.get_open_session()
            if time.monotonic() >= deadline or (publisher and publisher.is_blocked):
                return False
        return True

    def can_publish(self, deadline: float) -> bool:
        try:
            return self._publishers.connect(deadline).probe(deadline)
        except StorageError:
            return False

    def stop(self) -> None:
        """Ends the thread. The caller has closed the publisher."""
        self.jobs.put(None)
        self._thread.join(1)

    def _run(self) -> None:
        is_stopped = False
        while not is_stopped:
            try:
                jobs = [self.jobs.get(timeout=_RETRY_INTERVAL if self._failed_jobs else None)]
            except Empty:
                jobs = []
            jobs += [self.jobs.get() for _ in range(self.jobs.qsize())]
            is_stopped = None in jobs
            self._run_jobs([job for job in jobs if job])
            del jobs

    def _run_jobs(self, jobs: list[MoveJob]) -> None:
        jobs = self._failed_jobs + jobs
        moves = [move for job in jobs for move in job.moves]
        error = None
        try:
            self._move(moves)
        except (StorageError, Closed) as failure:
            error = str(failure)
            if isinstance(failure, StorageError) and not self._failed_jobs:
                _log.warning("queue %r cannot move messages yet: %s", self._name, error)
        self._failed_jobs = []
        for job in jobs:
            if any(message.is_unacked for message, _ in job.moves):
                job.error = error
                self._failed_jobs.append(job)
            elif job.channel:
                job.channel.ping()  # so that the caller's next operation sees the result
                job.channel.close()
            job.set()
        if moves:
            self.on_moved()

    def _move(self, moves: list[Move]) -> None:
        ack_messages([message for message, publication in moves if publication is None])
        # After a pause the broker may have taken the originals back, unknown to this process.
        for channel in get_channels(message for message, _ in moves if message.is_unacked):
            channel.ping(math.inf)
        copies = {
            message: publication._replace(original=message.encoded_properties)
            for message, publication in moves
            if publication and message.is_unacked
        }
        if not copies:
            return
        publisher = self._publishers.connect(math.inf)
        confirmation = publisher.start_publish(list(copies.values()))
        confirmation.wait(math.inf)  # to give up in an alarm and publish again would duplicate
        accepted = [each for i, each in enumerate(copies) if i in confirmation.accepted_indexes]
        ack_messages(accepted)
        if len(accepted) < len(copies):
            raise publisher.build_error()
