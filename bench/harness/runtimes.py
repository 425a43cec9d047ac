"""How each library is started, and with which settings.

Libraries are imported inside functions, here and in the workloads, so that a sample's process loads
only the library that it measures, and a missing peer affects no other.
"""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from inspect import iscoroutinefunction
from typing import Any, NamedTuple

LOOPS = ("asyncio", "uvloop", "rloop")
# One thread is faster for coroutines that alternate, and one per core for those that overlap.
TONIO = ("tonio", "tonio-1")
STANDARD_LIBRARY = ("asyncio", "threading")

Main = Callable[[], Any]


class Runtime(NamedTuple):
    module: str
    run: Callable[..., Any]


def run_on_dispatcher(main: Main, workers: int | None = None) -> Any:
    import ccrcore as ccr

    with ccr.Dispatcher(workers):
        # A regular function runs on the main thread, outside the dispatcher's workers.
        return ccr.run(main) if iscoroutinefunction(main) else main()


def run_installed(main: Main) -> Any:
    import ccrcore as ccr

    ccr.install()
    return main()


def run_on_loop(module: str, main: Main) -> Any:
    loop = import_module(module).new_event_loop()
    try:
        return loop.run_until_complete(main())
    finally:
        loop.close()


def run_on_gevent(main: Main) -> Any:
    import gevent

    # Tracking the greenlet tree is a debugging feature that slows every spawn.
    gevent.config.track_greenlet_tree = False
    return gevent.spawn(main).get()


def run_on_tonio(threads: int | None, main: Main) -> Any:
    return _get_tonio_runtime(threads).run_until_complete(main())


@cache
def _get_tonio_runtime(threads: int | None) -> Any:
    """Return the process's only tonio runtime. Context propagation is off, as by default."""
    import tonio

    return tonio.runtime(threads=threads)


RUNTIMES = {
    "ccrcore": Runtime("ccrcore", run_on_dispatcher),
    **{loop: Runtime(loop, partial(run_on_loop, loop)) for loop in (*LOOPS, "zuvloop")},
    "installed": Runtime("ccrcore", run_installed),
    "standard": Runtime("threading", lambda main: main()),
    "go": Runtime("subprocess", lambda main: main()),
    "floor": Runtime("collections", lambda main: main()),
    "gevent": Runtime("gevent", run_on_gevent),
    "tonio": Runtime("tonio", partial(run_on_tonio, None)),
    "tonio-1": Runtime("tonio", partial(run_on_tonio, 1)),
    "threading": Runtime("threading", lambda main: main()),
    "c": Runtime("ctypes", lambda main: main()),
    **{
        module: Runtime(module, lambda main: main())
        for module in ("multiprocessing", "faster_fifo", "zmq", "loky", "mpire")
    },
}
