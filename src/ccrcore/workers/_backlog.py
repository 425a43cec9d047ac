"""The jobs that wait for a worker.

Each worker has a bit, and a job's worker mask is the set of workers that can handle it. There is a
heap for each mask, so taking a job never scans the jobs of another mask.
"""

from collections import deque
from collections.abc import Container, Iterable, Iterator
from heapq import heapify, heappop, heappush
from itertools import chain
from typing import Any

from .. import Task

type Message = tuple[Any, Task[Any]]  # a job and its task
type Permit = list[None]  # has one item while its job counts against `capacity`
# The priority, then a unique sequence number, so that the messages are never compared.
type QueuedJob = tuple[float, int, Message, Permit | None]


class Backlog:
    """Guarded by its scheduler's lock."""

    def __init__(self) -> None:
        self.heaps: dict[int, list[QueuedJob]] = {}  # by worker mask; none is empty
        self._sequence_number = 0

    def __len__(self) -> int:
        return sum(map(len, self.heaps.values()))

    def __iter__(self) -> Iterator[QueuedJob]:
        return chain.from_iterable(self.heaps.values())

    def add_jobs(
        self,
        messages: Iterable[Message],
        worker_mask: int,
        priority: float = 0,
        permit: Permit | None = None,
    ) -> None:
        """A signal cannot separate taking a message from `messages` and adding it."""
        for message in messages:
            self._sequence_number += 1
            entry = priority, self._sequence_number, message, permit
            if worker_mask in self.heaps:
                heappush(self.heaps[worker_mask], entry)
            else:
                self.heaps[worker_mask] = [entry]

    def take_job(self, worker_bit: int) -> QueuedJob | None:
        best, best_mask = None, 0
        for mask, heap in self.heaps.items():
            if mask & worker_bit and (best is None or heap[0] < best[0]):
                best, best_mask = heap, mask
        if best is None:
            return None
        if len(best) == 1:
            del self.heaps[best_mask]
        return heappop(best)

    def move_unassignable(self, active_mask: int, destination: deque[QueuedJob]) -> None:
        """Moves the jobs that no worker in `active_mask` can handle."""
        for mask in [mask for mask in self.heaps if not mask & active_mask]:
            destination += self.heaps[mask]
            del self.heaps[mask]

    def add_worker(self, worker_bit: int, sequence_numbers: Container[int]) -> None:
        """Adds `worker_bit` to the masks of the jobs with these sequence numbers."""
        heaps: dict[int, list[QueuedJob]] = {}
        for mask, heap in self.heaps.items():
            for entry in heap:
                new_mask = mask | worker_bit if entry[1] in sequence_numbers else mask
                heaps.setdefault(new_mask, []).append(entry)
        for heap in heaps.values():
            heapify(heap)
        self.heaps = heaps
