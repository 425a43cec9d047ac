"""Finalizes async generators, whose `finally` blocks may wait and so need a task to run in."""

import sys
from _collections_abc import AsyncGenerator, Callable
from _functools import partial  # type: ignore[import-not-found]
from weakref import ref

from .._core.base.pool import RunQueue
from .._core.base.signal_safety import discard_key
from .._core.dispatch.spawn import spawn_cleanup
from .._core.task.scope import find_scoped_queue
from .._core.task.task import Task, current_task

type AnyGenerator = AsyncGenerator[object]
type Hook = Callable[[AnyGenerator], None]


class AsyncGenerators:
    """The async generators that were first iterated on one dispatcher's threads."""

    def __init__(self) -> None:
        self._generators: dict[ref[AnyGenerator], None] = {}

    def __bool__(self) -> bool:
        return bool(self._generators)

    def install_hooks(self) -> None:
        """Installs the hooks for the current thread."""
        sys.set_asyncgen_hooks(*self.create_hooks())

    def create_hooks(self) -> tuple[Hook, Hook]:
        return self._register, _Finalizer()

    def close_all(self, queue: RunQueue) -> bool:
        """Spawns a task to close each unfinished generator. Returns whether there were any."""
        has_started = False
        for reference in self._generators.copy():
            generator = reference()
            if generator is not None and getattr(generator, "ag_frame", None) is not None:
                spawn_cleanup(queue, False, _close_generator, generator)
                has_started = True
            self._generators.pop(reference, None)
        return has_started

    def _register(self, generator: AnyGenerator) -> None:
        # `generator` has captured this thread's finalizer, so install a new one for the next.
        finalizer = sys.get_asyncgen_hooks().finalizer
        self.install_hooks()
        if isinstance(finalizer, _Finalizer):
            task = current_task()
            finalizer.owner = None if task is None else ref(task)
            finalizer.queue = find_scoped_queue()
        self._generators[ref(generator, partial(discard_key, self._generators))] = None


class _Finalizer:
    """Belongs to one generator, and is called if that generator is freed while suspended."""

    owner: ref[Task[object]] | None = None
    queue: RunQueue | None = None

    def __call__(self, generator: AnyGenerator) -> None:
        task = current_task()
        is_in_owner = task is not None and self.owner is not None and self.owner() is task
        for queue in self.queue, find_scoped_queue():
            if queue is not None and not queue._pool.closed:
                spawn_cleanup(queue, is_in_owner, _close_generator, generator)
                return


async def _close_generator(generator: AnyGenerator) -> None:
    if not getattr(generator, "ag_running", False):  # else another thread is iterating it
        await generator.aclose()
