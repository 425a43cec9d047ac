"""Functions and objects for a process pool's workers, which import this module but not pytest."""

import multiprocessing
import os
import signal
from pathlib import Path

from ccrcore.futures import ProcessPoolExecutor
from support import InjectedError, wait_until

START_METHODS = ("fork", "forkserver", "spawn")


def create_pool(max_workers=1, start_method="forkserver", **options):
    context = multiprocessing.get_context(start_method)
    if start_method == "forkserver":
        context.set_forkserver_preload([__name__])  # each worker then starts in milliseconds
    return ProcessPoolExecutor(max_workers, context, **options)


def identity(value):
    return value


def return_arguments(*args, **kwargs):
    return args, kwargs


def raise_error(error_class, *args):
    raise error_class(*args)


def kill_own_process():
    os.kill(os.getpid(), signal.SIGKILL)


def is_process_running(pid):
    """An orphan that has exited may remain a zombie."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except FileNotFoundError, ProcessLookupError:
        return False


class FileBarrier:
    """A callable that blocks its worker until `open` is called. It returns the worker's pid."""

    def __init__(self, directory):
        self._directory = directory

    def __call__(self, *_):
        (self._directory / f"{os.getpid()}.pid").touch()
        wait_until((self._directory / "open").exists)
        return os.getpid()

    def wait_for_callers(self, caller_count=1):
        wait_until(lambda: len(list(self._directory.glob("*.pid"))) >= caller_count)
        return [int(path.stem) for path in self._directory.glob("*.pid")]

    def open(self):
        (self._directory / "open").touch()


class FailsToPickle:
    def __reduce__(self):
        raise InjectedError("pickling")


class FailsToUnpickle:
    def __reduce__(self):
        return raise_error, (InjectedError, "unpickling")


class PickleFailingError(FailsToPickle, Exception):
    pass


class TwoArgumentError(Exception):
    """Unpickling calls `__init__` with one argument."""

    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


class CountsPickling:
    def __init__(self, data):
        self.data, self.pickle_count = data, 0

    def __reduce__(self):
        self.pickle_count += 1
        return len, (self.data,)
