"""`Executor.map`, for the thread pool and the process pool."""

import concurrent.futures as standard
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice, starmap
from typing import Any

from .._core.base.signal_safety import call_to_completion
from ._waiting import AnyFuture, compute_deadline


def map_calls[T](
    submit: Callable[..., AnyFuture],
    fn: Callable[..., T],
    iterables: Iterable[Iterable[Any]],
    timeout: float | None,
    buffersize: int | None,
) -> Iterator[T]:
    if buffersize is not None and not isinstance(buffersize, int):
        raise TypeError("buffersize must be an integer or None")
    if buffersize is not None and buffersize < 1:
        raise ValueError("buffersize must be None or > 0")
    deadline = compute_deadline(timeout)
    submissions = starmap(partial(submit, fn), zip(*iterables, strict=False))
    futures = deque(islice(submissions, buffersize))
    return _iterate_results(futures, None if buffersize is None else submissions, deadline)


def _iterate_results[T](
    futures: deque[standard.Future[T]],
    submissions: Iterator[standard.Future[T]] | None,
    deadline: float | None,
) -> Iterator[T]:
    """No variable holds a future or a result, which would keep it alive between steps."""
    try:
        while futures:
            if submissions is not None:
                futures.extend(islice(submissions, 1))
            futures[0].result(None if deadline is None else deadline - time.monotonic())
            yield futures.popleft().result()
    finally:
        call_to_completion(_cancel_all, futures)


def _cancel_all(futures: deque[AnyFuture]) -> None:
    while futures:
        futures[0].cancel()
        futures.popleft()
