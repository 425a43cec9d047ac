"""Helpers for tests and for their subprocess programs. This module must not import pytest."""

import concurrent.futures
import contextlib
import gc
import os
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import ccrcore as ccr
from ccrcore._core.base.threads import create_thread  # freeing one swallows no injected signal

TESTS = Path(__file__).parent.parent
EXAMPLES = TESTS.parent / "examples"

TEST_TIMEOUT = 20  # Seconds for an event that must occur. It expires only in a failing test.
SHORT_TIMEOUT = 0.01  # A timeout that is expected to expire.
LONG_TIMEOUT = 3600  # A timeout that is expected never to expire.

WAIT_MODES = ("callback", "coroutine", "generator", "thread")
CALLABLE_KINDS = ("function", "generator", "coroutine", "returned coroutine")


class InjectedError(Exception):
    """The exception that tests raise deliberately."""


class WeakrefTarget:
    """An object that can be weakly referenced and given attributes."""


def raise_injected_error(*_):
    raise InjectedError("boom")


def do_nothing(*_):
    pass


def get_thread_name(*_):
    return threading.current_thread().name


def make_port(*items, **options):
    port = ccr.Port(**options)
    for item in items:
        port.post(item)
    return port


def make_closed_port(*items):
    port = make_port(*items)
    port.close()
    return port


def drain(port):
    return [port.take(0) for _ in range(len(port))]


def take(port, count):
    return [port.take(TEST_TIMEOUT) for _ in range(count)]


def wrap_as_kind(kind, function):
    """Wrap `function` as one of CALLABLE_KINDS. All kinds but "function" suspend first."""

    def generator(*args):
        yield ccr.sleep(1e-4)
        return function(*args)

    async def coroutine(*args):
        await ccr.sleep(1e-4)
        return function(*args)

    return {
        "function": function,
        "generator": generator,
        "coroutine": coroutine,
        "returned coroutine": lambda *args: coroutine(*args),
    }[kind]


async def await_value(awaitable):
    return await awaitable


def yield_value(awaitable):
    return (yield awaitable)


def wait_until(condition):
    """Poll `condition` until it is true, for at most TEST_TIMEOUT seconds."""
    deadline = time.monotonic() + TEST_TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, f"{condition!r} is false after {TEST_TIMEOUT} s"
        time.sleep(0.001)


def assert_freed(*references):
    def are_all_freed():
        gc.collect()
        return all(reference() is None for reference in references)

    wait_until(are_all_freed)


def wait_until_blocked(thread):
    """Wait until `thread` has exited, or is blocked in the kernel on something other than the GIL.

    Polling releases the GIL, so a thread that waits only for the GIL shows context switches.
    """

    def read_thread_status():
        lines = Path(f"/proc/self/task/{thread.native_id}/status").read_text().splitlines()
        return [line for line in lines if line.startswith("State") or "ctxt_switches" in line]

    samples = []

    def is_blocked():
        try:
            samples.append(read_thread_status())
        except FileNotFoundError, ProcessLookupError:
            return not thread.is_alive()
        return "sleeping" in samples[-1][0] and samples[-3:] == samples[-1:] * 3

    wait_until(is_blocked)


def run_ready_jobs(dispatcher):
    """Wait until a one-worker `dispatcher` has run its ready jobs and their direct successors."""
    for _ in range(3):
        dispatcher.spawn(do_nothing).result(TEST_TIMEOUT)


class BlockingCallable:
    """A callable that blocks on a `threading.Event` until it is released or its `with` ends."""

    def __init__(self):
        self._arrivals = threading.Semaphore(0)
        self._released = threading.Event()

    def __call__(self, *_):
        self._arrivals.release()
        assert self._released.wait(2 * TEST_TIMEOUT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.open()

    def wait_for_callers(self, caller_count=1):
        for index in range(caller_count):
            assert self._arrivals.acquire(timeout=TEST_TIMEOUT), (
                f"{index} of {caller_count} callers arrived within {TEST_TIMEOUT} s"
            )

    def open(self):
        self._released.set()


@contextlib.contextmanager
def block_workers(dispatcher, workers=1):
    """Block `workers` workers of `dispatcher` for the duration of the `with` block."""
    with BlockingCallable() as blocker:
        for _ in range(workers):
            dispatcher.spawn(blocker)
        blocker.wait_for_callers(workers)
        yield blocker


class ThreadCall:
    """A call that runs on a new non-worker thread."""

    def __init__(self, function, *args):
        self._future = concurrent.futures.Future()
        self.thread = create_thread(lambda: self._run(function, args), "thread-call")
        self.thread.start()

    def _run(self, function, args):
        try:
            self._future.set_result(function(*args))
        except (Exception, ccr.Cancelled) as error:
            self._future.set_exception(error)

    def is_pending(self):
        wait_until_blocked(self.thread)
        return not self._future.done()

    def result(self):
        self.thread.join(TEST_TIMEOUT)
        assert not self.thread.is_alive(), f"the call did not return within {TEST_TIMEOUT} s"
        return self._future.result()


def start_blocked_call(function, *args):
    call = ThreadCall(function, *args)
    assert call.is_pending(), f"the call did not block: it returned {call.result()!r}"
    return call


class TaskWait:
    """A task's wait on a one-worker dispatcher, with the interface of ThreadCall."""

    def __init__(self, dispatcher, task):
        self._dispatcher = dispatcher
        self.task = task

    def is_pending(self):
        run_ready_jobs(self._dispatcher)
        return not self.task.done()

    def result(self):
        assert self.task.wait(TEST_TIMEOUT), f"the wait did not end within {TEST_TIMEOUT} s"
        return self.task.result()


class WaitMode:
    """Waits for arbiters in one of the WAIT_MODES, on a one-worker dispatcher."""

    def __init__(self, name, dispatcher):
        self.name = name
        self._dispatcher = dispatcher

    def start(self, arbiter):
        if self.name == "thread":
            return ThreadCall(arbiter.wait)
        if self.name == "callback":
            task = self._dispatcher.activate(arbiter)
        else:
            waiter = await_value if self.name == "coroutine" else yield_value
            task = self._dispatcher.spawn(waiter, arbiter)
        return TaskWait(self._dispatcher, task)

    def run(self, arbiter):
        """Wait for `arbiter` and return its value."""
        return self.start(arbiter).result()

    def start_pending(self, arbiter):
        """Start a wait for `arbiter`, which must not be ready, and return once it is registered."""
        wait = self.start(arbiter)
        assert wait.is_pending(), f"the arbiter fired early with {wait.result()!r}"
        return wait


def get_resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def build_python_command(*args):
    return [sys.executable, "-X", "faulthandler", "-W", "error", *map(str, args)]


def build_child_environment():
    paths = [str(TESTS), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}


def run_python(*args, status=0):
    process = subprocess.run(
        build_python_command(*args),
        env=build_child_environment(),
        capture_output=True,
        text=True,
        timeout=50,
        check=False,
    )
    assert process.returncode == status, (
        f"exit status {process.returncode}\n{process.stdout[-1000:]}\n{process.stderr[-4000:]}"
    )
    return process


def build_script(source):
    return "import ccrcore as ccr\n" + textwrap.dedent(source)


def run_script(source, *args):
    """Run `source` in a subprocess, assert success and an empty stderr, and return stdout lines."""
    process = run_python("-c", build_script(source), *args)
    assert process.stderr == "", process.stderr[-4000:]
    return process.stdout.splitlines()


def run_program(name, *args):
    """Run the self-checking program tests/programs/`name`.py in a subprocess."""
    return run_python(TESTS / "programs" / f"{name}.py", *args)
