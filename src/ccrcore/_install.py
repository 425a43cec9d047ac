"""Replaces the standard queue, executor and synchronization classes with the drop-in classes."""

import sys

from ._core.common.extension import IS_MAIN_INTERPRETER

# A child runs this before it has the parent's `sys.path`, which it may need to find ccrcore.
_CHILD_SOURCE = "import sys; sys.path = path; import ccrcore; ccrcore.install(processes=True)"

_has_installed_processes = False


def install(*, processes: bool = False) -> None:
    """Makes `queue`, `threading` and `concurrent.futures` export ccrcore's classes.

    Call it before other imports: a name that has already been imported keeps the standard class.
    With `processes`, it also replaces `multiprocessing`'s queues and `ProcessPoolExecutor`, and
    each child that `multiprocessing` starts makes the same call. In a subinterpreter it does
    nothing.
    """
    if not IS_MAIN_INTERPRETER:
        return
    import concurrent.futures
    import queue as standard_queue
    import threading as standard_threading

    # `futures` imports `concurrent.futures.thread`, even during exit.
    from . import futures, queue
    from ._threading import INSTALLED_CLASSES
    from .futures._asyncio_patches import install_asyncio_patches

    for cls in INSTALLED_CLASSES:
        cls.__module__ = "threading"  # programs find a module's own classes by this name
        setattr(standard_threading, cls.__name__, cls)

    for name in ("Queue", "LifoQueue", "PriorityQueue", "SimpleQueue"):
        setattr(standard_queue, name, getattr(queue, name))

    # `Future` is not replaced: other executors' futures are not instances of ccrcore's subclass,
    # so asyncio would reject them.
    for name in ("wait", "as_completed"):
        setattr(concurrent.futures, name, getattr(futures, name))
    for module in (concurrent.futures, concurrent.futures.thread):
        vars(module)["ThreadPoolExecutor"] = futures.InstalledThreadPoolExecutor

    install_asyncio_patches()
    if processes and sys.platform == "linux":
        _install_process_classes()


class _ChildInstaller:
    """Calls `install` when a child unpickles it, which precedes the import of the main module."""

    def __init__(self, path: list[str]) -> None:
        self._path = path

    def __reduce__(self) -> tuple[object, ...]:
        return exec, (_CHILD_SOURCE, {"path": self._path})


def _install_process_classes() -> None:
    global _has_installed_processes
    import concurrent.futures.process
    from multiprocessing import spawn

    from ._process_queue import install_queue_classes
    from .futures._process_executor import InstalledProcessPoolExecutor

    if _has_installed_processes:
        return
    install_queue_classes()
    for module in (concurrent.futures, concurrent.futures.process):
        vars(module)["ProcessPoolExecutor"] = InstalledProcessPoolExecutor
    get_standard_data = spawn.get_preparation_data

    def get_preparation_data(name: str) -> dict[str, object]:
        data = get_standard_data(name)
        return data | {"ccrcore_installer": _ChildInstaller(data["sys_path"])}

    spawn.get_preparation_data = get_preparation_data
    _has_installed_processes = True
