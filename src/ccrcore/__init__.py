"""Ports, arbiters and a work-stealing dispatcher, after Microsoft's CCR."""

from ._core.common import providers as _providers
from ._core.common.extension import IS_MAIN_INTERPRETER
from ._install import install
from ._support.imports import resolve_lazy_imports
from .errors import BrokenPromise, Cancelled, Closed, Deadlock, Dropped

if IS_MAIN_INTERPRETER:
    from ._core.base.pool import MAX_SPARE_THREADS
    from .arbiters import (
        Arbiter,
        after,
        align,
        at,
        batch,
        choice,
        gather,
        interleave,
        join,
        receive,
        when_closed,
    )
    from .causalities import causality
    from .dispatcher import (
        Dispatcher,
        DispatcherQueue,
        ManualDispatcher,
        current_dispatcher,
        default_dispatcher,
    )
    from .ports import Port, PortSet
    from .tasks import (
        Activation,
        Promise,
        Task,
        TaskStatus,
        activate,
        cancelled,
        current_task,
        run,
        spawn,
    )
    from .timers import Timer, now, post_after, post_every, sleep, timeout

    def _call_future_adapter(function_name: str, future: object) -> object:
        """Imports the adapter on first use, because it loads `concurrent.futures`."""
        adapter = __import__(f"{__name__}._support.future_adapter", fromlist=[function_name])
        return getattr(adapter, function_name)(future)

    _providers.get_default_queue = default_dispatcher
    _providers.wrap_future = lambda future: _call_future_adapter("wrap_future", future)
    _providers.create_result_port = lambda future: _call_future_adapter(
        "create_result_port", future
    )


__version__ = "0.1.0"

__all__ = [
    "MAX_SPARE_THREADS",
    "Activation",
    "Arbiter",
    "BrokenPromise",
    "Cancelled",
    "Closed",
    "Deadlock",
    "Dispatcher",
    "DispatcherQueue",
    "Dropped",
    "LoopDispatcher",
    "ManualDispatcher",
    "Port",
    "PortSet",
    "Promise",
    "Task",
    "TaskStatus",
    "Timer",
    "activate",
    "after",
    "align",
    "at",
    "batch",
    "cancelled",
    "causality",
    "choice",
    "current_dispatcher",
    "current_task",
    "default_dispatcher",
    "gather",
    "get_include",
    "install",
    "interleave",
    "join",
    "now",
    "post_after",
    "post_every",
    "receive",
    "run",
    "sleep",
    "spawn",
    "timeout",
    "when_closed",
]


_LAZY_MODULES = (
    "debug",
    "durable",
    "futures",
    "io",
    "multiprocessing",
    "native",
    "queue",
    "service",
    "testing",
    "threading",
    "workers",
)


def get_include() -> str:
    """Returns the directory that holds ccrcore.h and ccrcore_api.pxd."""
    return f"{__path__[0]}/include"


TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import debug as debug
    from . import durable as durable
    from . import futures as futures
    from . import io as io
    from . import multiprocessing as multiprocessing
    from . import native as native
    from . import queue as queue
    from . import service as service
    from . import testing as testing
    from . import threading as threading
    from . import workers as workers
    from .dispatcher._loop import LoopDispatcher
else:

    def __getattr__(name: str) -> object:
        """Imports a module of `_LAZY_MODULES` on first use: their dependencies load slowly."""
        if name in _LAZY_MODULES:
            return __import__(f"{__name__}.{name}", fromlist=[name])
        if name == "LoopDispatcher" and IS_MAIN_INTERPRETER:  # `io` imports it, and asyncio
            return __import__(f"{__name__}.io", fromlist=[name]).LoopDispatcher
        if name in __all__:  # only in a subinterpreter, where this import raises ImportError
            __import__(f"{__name__}._core.base")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


resolve_lazy_imports(__name__)
