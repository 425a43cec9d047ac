"""Tasks, handlers and ports that never take the GIL, for compiled kernels and device threads."""

import operator
import sys
from collections.abc import Sequence

from .._core.base import arguments as _arguments
from .._core.native import native_task as _native
from .._core.native.native_handler import Handler
from .._core.native.native_task import WordPort
from .._core.task.task import Task
from .._support.imports import resolve_lazy_imports
from ..dispatcher import WorkQueue, after_exit
from ..errors import NativeError
from ._pointers import Kind, get_data_address, get_function_address

__all__ = ["Handler", "NativeError", "WordPort", "handler", "parallel_for", "spawn"]

_C_API = _native.C_API

after_exit.append(_native.finalize)


def _create_binding(
    fn: object, data: object, signature: str, parameters: Sequence[Kind]
) -> _native.Binding:
    function = get_function_address(fn, signature, parameters)
    try:
        return _native.create_binding(function, data, get_data_address(data), (fn, data))
    except TypeError:
        raise TypeError(
            f"data must be None, a buffer, a pointer or a WordPort, not {type(data).__name__}"
        ) from None
    except BufferError as error:
        raise ValueError(f"data must be one contiguous buffer: {error}") from None


def _validate_dispatcher(dispatcher: WorkQueue | None) -> WorkQueue | None:
    if dispatcher is not None and not isinstance(dispatcher, WorkQueue):
        raise TypeError(
            f"dispatcher must be a Dispatcher or DispatcherQueue, not {type(dispatcher).__name__}"
        )
    return dispatcher


def spawn(
    fn: object, data: object = None, *, dispatcher: WorkQueue | None = None, attached: bool = False
) -> Task[None]:
    """Runs `int fn(void *data)` on a worker. A code other than 0 fails the task."""
    binding = _create_binding(fn, data, "int fn(void *data)", ["pointer"])
    return _native.start_native_task(binding, _validate_dispatcher(dispatcher), attached)


def parallel_for(
    fn: object,
    count: int,
    data: object = None,
    *,
    grain: int | None = None,
    dispatcher: WorkQueue | None = None,
    attached: bool = False,
) -> Task[None]:
    """Runs `int fn(void *data, size_t begin, size_t end)` over chunks of `range(count)`.

    A chunk has at most `grain` indices. After a failure or a cancellation, no more chunks start.
    """
    signature = "int fn(void *data, size_t begin, size_t end)"
    binding = _create_binding(fn, data, signature, ["pointer", "word", "word"])
    if not 0 <= operator.index(count) <= sys.maxsize:
        raise ValueError(f"count must be from 0 to {sys.maxsize}, not {count}")
    chunk_size = 0 if grain is None else _arguments.validate_count(grain, "grain", sys.maxsize)
    return _native.start_native_task(
        binding, _validate_dispatcher(dispatcher), attached, count, chunk_size
    )


def handler(fn: object, data: object = None) -> Handler:
    """Makes `int fn(void *data, uint64_t word)` a handler for the words of a port."""
    return Handler(
        _create_binding(fn, data, "int fn(void *data, uint64_t word)", ["pointer", "word"])
    )


resolve_lazy_imports(__name__)
