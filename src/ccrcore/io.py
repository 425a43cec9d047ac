"""I/O as tasks: asyncio code on a shared loop, and blocking calls on dedicated threads."""

import asyncio
import contextlib
import contextvars
import inspect
import os
from collections import deque
from collections.abc import Buffer, Callable, Coroutine
from concurrent.futures import Executor, Future
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ._core.base import arguments as _arguments
from ._core.base.clock import get_current_clock
from ._core.base.signal_safety import call_to_completion, call_uninterrupted
from ._core.base.threads import create_thread, start_thread
from ._core.common.aliases import StrPath
from ._core.dispatch.closing import mark_as_cleanup
from ._core.task.hosting import cancel_once
from ._support.future_adapter import wrap_future
from ._support.imports import resolve_lazy_imports
from ._support.locks import RLock
from .arbiters import Arbiter, choice, receive
from .dispatcher import Dispatcher
from .dispatcher._loop import LoopDispatcher
from .errors import Cancelled
from .ports import Port
from .tasks import Promise, Task, activate, cancelled

__all__ = ["Outcome", "blocking", "dispatcher", "outcome", "read_bytes", "submit", "write_bytes"]


BLOCKING_THREADS = 32


class _LoopCalls:
    """Like `call_soon_threadsafe`, which would swallow a signal handler's TimeoutError."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._functions: deque[Callable[[], object]] = deque()
        self._reader, self._writer = os.pipe()
        os.set_blocking(self._writer, False)
        loop.add_reader(self._reader, self._schedule_all)

    def post(self, function: Callable[[], object]) -> None:
        self._functions.append(function)
        with contextlib.suppress(BlockingIOError):  # a full pipe is readable already
            os.write(self._writer, b"!")

    def _schedule_all(self) -> None:
        os.read(self._reader, 4096)
        while self._functions:
            self.loop.call_soon(self._functions.popleft())


class _Services:
    """The I/O loop and threads. Each starts on first use, and again in the child of a fork."""

    def __init__(self) -> None:
        self._lock = RLock()  # guards the next three fields
        self._loop_dispatcher: LoopDispatcher | None = None
        self._loop_calls: _LoopCalls | None = None
        self._threads: Dispatcher | None = None
        self.running_tasks: set[asyncio.Task[Any]] = set()  # the loop's references are weak

    def get_loop_calls(self) -> _LoopCalls:
        _check_not_in_simulation()
        with self._lock:
            if self._loop_calls is None:
                # An empty context, because a loop keeps the context that created it alive.
                call_uninterrupted(contextvars.Context().run, self._start_loop)
            assert self._loop_calls is not None
            return self._loop_calls

    def _start_loop(self) -> None:
        loop = asyncio.new_event_loop()
        # `set_default_executor` takes only a ThreadPoolExecutor.
        loop._default_executor = _IoExecutor()  # type: ignore[attr-defined]
        calls = _LoopCalls(loop)
        start_thread(create_thread(lambda: _run_loop(loop), "ccr-io-loop"))
        self._loop_calls = calls

    def get_loop_dispatcher(self) -> LoopDispatcher:
        loop_calls = self.get_loop_calls()
        with self._lock:
            if self._loop_dispatcher is None or self._loop_dispatcher.closed:
                call_uninterrupted(self._start_loop_dispatcher, loop_calls)
            assert self._loop_dispatcher is not None
            return self._loop_dispatcher

    def _start_loop_dispatcher(self, loop_calls: _LoopCalls) -> None:
        dispatcher = LoopDispatcher.__new__(LoopDispatcher)
        dispatcher._init_loop(loop_calls.loop, "ccr-io-loop", None)
        loop_calls.post(dispatcher._add_reader)
        self._loop_dispatcher = dispatcher

    def get_dispatcher(self) -> Dispatcher:
        _check_not_in_simulation()
        with self._lock:
            if self._threads is None or self._threads.closed:
                self._threads = Dispatcher(BLOCKING_THREADS, "ccr-io")
            return self._threads


class _IoExecutor(Executor):
    """For the loop's name lookups and `to_thread`: the standard pool ends with the main thread."""

    def submit[**P, T](self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        futures: list[Future[T]] = [Future()]  # emptied for the same reason as in `blocking`
        future = futures[0]

        def call() -> None:
            if futures[0].set_running_or_notify_cancel():
                try:
                    result = fn(*args, **kwargs)
                except BaseException as error:
                    futures.pop().set_exception(error)
                else:
                    futures.pop().set_result(result)

        runner = Task(call)
        mark_as_cleanup(runner)
        runner.start(_services[-1].get_dispatcher())
        return future


def _check_not_in_simulation() -> None:
    if get_current_clock() is not None:
        raise RuntimeError("a Simulation cannot wait for real I/O; use a fake instead")


def _run_loop(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # These exceptions stop `run_forever`, but are also stored in the task that raised them.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


def _reset_state() -> None:
    _services.append(_Services())


# The last entry belongs to this process. Earlier ones are inherited and never freed, because
# closing their loops would affect the parent's descriptors.
_services = [_Services()]
os.register_at_fork(after_in_child=_reset_state)


def dispatcher() -> LoopDispatcher:
    """Returns the dispatcher of the shared I/O loop, whose coroutines are asyncio tasks."""
    return _services[-1].get_loop_dispatcher()


def submit[T](coroutine: Coroutine[Any, Any, T], *, attached: bool = False) -> Task[T]:
    """Runs asyncio code on the shared I/O loop. Cancelling the task cancels the coroutine."""
    if not isinstance(coroutine, Coroutine):
        raise TypeError(f"submit() needs a coroutine object, not {type(coroutine).__name__}")
    services = _services[-1]
    loop_calls = services.get_loop_calls()
    call = _LoopCall(loop_calls, coroutine, services.running_tasks)
    try:
        call.promise = Promise(
            attached=attached, on_cancel=partial(call_to_completion, call.request_cancellation)
        )
        call.is_attached = attached
        task = call.promise.task
        loop_calls.post(partial(call.start, contextvars.copy_context()))
    except BaseException:
        call.abandon()
        raise
    return task


def _create_cancellation_failure(error: BaseException) -> RuntimeError:
    name = type(error).__name__
    failure = RuntimeError(f"{name} was raised in an attached child that was not cancelled")
    failure.__cause__ = error
    return failure


class _LoopCall[T]:
    """One coroutine on the shared loop. It drops its references as soon as the coroutine ends."""

    promise: Promise[T] | None = None
    is_attached = False

    def __init__(
        self,
        loop_calls: _LoopCalls,
        coroutine: Coroutine[Any, Any, T],
        running_tasks: set[asyncio.Task[Any]],
    ) -> None:
        self._loop_calls = loop_calls
        self._unstarted = [coroutine]  # popping is atomic, so one of `start` and `abandon` gets it
        self._running_tasks = running_tasks
        self._task: asyncio.Task[T] | None = None
        self._is_cancelled = False

    def request_cancellation(self) -> None:
        self._loop_calls.post(self._cancel)

    def abandon(self) -> None:
        """Undoes an interrupted `submit`, which may already have scheduled `start`."""
        try:
            self._unstarted.pop().close()
        except IndexError:
            self.request_cancellation()
        else:
            if self.promise is not None:
                self.promise.set_exception(Cancelled)

    def start(self, context: contextvars.Context) -> None:
        try:
            coroutine = self._unstarted.pop()
        except IndexError:
            return
        self._task = asyncio.create_task(coroutine, context=context)
        self._running_tasks.add(self._task)
        self._task.add_done_callback(self._copy_outcome)
        if self._is_cancelled:
            self._task.cancel()

    def _cancel(self) -> None:
        if self._task is not None and not self._is_cancelled:
            self._task.cancel()
        self._is_cancelled = True

    def _copy_outcome(self, task: asyncio.Task[T]) -> None:
        promise, self.promise, self._task = self.promise, None, None
        assert promise is not None
        self._running_tasks.discard(task)
        if task.cancelled() and self.is_attached and not self._is_cancelled:
            promise.set_exception(_create_cancellation_failure(asyncio.CancelledError()))
        elif task.cancelled():
            promise.set_exception(Cancelled)
        elif (error := task.exception()) is not None:
            promise.set_exception(error)
        else:
            promise.set_result(task.result())


def blocking[*Ts, T](fn: Callable[[*Ts], T], /, *args: *Ts, attached: bool = False) -> Task[T]:
    """Runs a blocking call on an I/O thread. Cancelling does not stop a running call."""
    _arguments.validate_callable(fn, "fn")
    if inspect.iscoroutinefunction(fn) or inspect.isasyncgenfunction(fn):
        raise TypeError("fn is async, so its body would never run; use submit() for asyncio code")
    # Emptied when the call ends, since the traceback of its failure has a frame that refers to it.
    promises: list[Promise[T]] = []

    def call() -> None:
        try:
            result = fn(*args)
        except Cancelled as error:
            is_failure = attached and not cancelled()
            promises.pop().set_exception(
                _create_cancellation_failure(error) if is_failure else error
            )
        except BaseException as error:
            promises.pop().set_exception(error)
        else:
            promises.pop().set_result(result)

    def end_if_never_run(_: Task[None]) -> None:
        with contextlib.suppress(IndexError):
            promises.pop().set_exception(Cancelled)

    threads = _services[-1].get_dispatcher()
    runner = Task(call)
    runner.add_done_callback(end_if_never_run)
    try:
        promise: Promise[T] = Promise(attached=attached, on_cancel=partial(cancel_once, runner))
        task = promise.task
        promises.append(promise)
        if runner.done():  # an attached promise can be cancelled on creation
            end_if_never_run(runner)
        runner.start(threads)
    except BaseException:
        runner.cancel()
        raise
    return task


def read_bytes(path: StrPath, *, attached: bool = False) -> Task[bytes]:
    """Reads a whole file."""
    return blocking(Path(path).read_bytes, attached=attached)


def write_bytes(path: StrPath, data: Buffer, *, attached: bool = False) -> Task[int]:
    """Replaces a file's contents. The result is the number of bytes."""
    return blocking(Path(path).write_bytes, data, attached=attached)


class Outcome(NamedTuple):
    """The two ports, one of which gets one item."""

    results: Port[Any]
    failures: Port[BaseException]

    def choice(
        self,
        on_result: Callable[[Any], object] | None = None,
        on_failure: Callable[[BaseException], object] | None = None,
    ) -> Arbiter[tuple[int, Any]]:
        return choice(receive(self.results, on_result), receive(self.failures, on_failure))


def _get_error(task: Task[Any]) -> BaseException | None:
    try:
        return task.exception()
    except Cancelled as error:
        return error


def outcome(
    task_or_future: Task[Any] | Future[Any] | asyncio.Future[Any],
    results: Port[Any] | None = None,
    failures: Port[Any] | None = None,
    *,
    attached: bool = False,
) -> Outcome:
    """Posts the result to `results`, or the exception, `Cancelled` included, to `failures`."""
    if not hasattr(task_or_future, "add_done_callback"):
        raise TypeError(f"outcome() needs a task or a future, not {type(task_or_future).__name__}")
    ports = Outcome(
        Port() if results is None else results, Port() if failures is None else failures
    )
    for name, port in ports._asdict().items():
        if not isinstance(port, Port):
            raise TypeError(f"{name} must be a Port, not {type(port).__name__}")
    task = task_or_future if isinstance(task_or_future, Task) else wrap_future(task_or_future)
    send_tasks: list[Task[None]] = []

    def post(_: Task[Any]) -> None:
        try:
            port, item = ports.results, task.result()
        except BaseException as error:
            port, item = ports.failures, error

        def complete_promise(error: BaseException | None) -> None:
            if port is ports.failures and (error is not None or isinstance(item, Cancelled)):
                posted.set_exception(item)  # so that the failure is reported
            elif error is not None:
                posted.set_exception(error)
            else:
                posted.set_result()

        try:
            if port.try_post(item) or port.overflow != "wait":
                complete_promise(None)
            else:  # this may be the I/O loop's thread, which must not block on a full port
                send_tasks.append(activate(port.send(item)))
                send_tasks[0].add_done_callback(lambda send: complete_promise(_get_error(send)))
        except Exception as error:
            complete_promise(error)

    call_with_task: Callable[..., None] = call_uninterrupted
    on_done = partial(call_with_task, contextvars.copy_context().run, post)
    posted: Promise[None] = Promise(
        attached=attached, on_cancel=lambda: [each.cancel() for each in (task, *send_tasks)]
    )
    task.add_done_callback(on_done)  # no signal handler runs between the assignment and this call
    return ports


resolve_lazy_imports(__name__)
