"""The built-in behaviors."""

import logging
import math
import time
from datetime import timedelta
from typing import Any

from .. import Cancelled, Task, TaskStatus, after, choice, spawn
from .._core.base.clock import get_current_clock
from .._core.task.hosting import cancel_once
from .._support import arguments as _arguments
from ._contract import Proceed
from ._host import Behavior, OperationContext
from ._outgoing import wait_shielded


def _get_time() -> float:
    """Returns monotonic seconds, which are virtual in a Simulation."""
    clock = get_current_clock()
    return time.monotonic() if clock is None else clock.now / 1e9


def logged(logger: logging.Logger | None = None, level: int = logging.INFO) -> Behavior:
    """Logs each call's name, outcome and duration, but not its arguments, which may be secret."""
    log = logger or logging.getLogger("ccrcore.service")

    async def log_call(context: OperationContext, proceed: Proceed) -> Any:
        start, outcome = _get_time(), "returned"
        try:
            return await proceed()
        except BaseException as error:
            outcome = f"raised {type(error).__name__}"
            raise
        finally:
            name = f"{context.host.name}.{context.operation.name}"
            log.log(level, "%s %s after %.3f ms", name, outcome, 1e3 * (_get_time() - start))

    return log_call


def timeout(seconds: float | timedelta) -> Behavior:
    """Cancels a call that has run for `seconds`, and raises TimeoutError once it has stopped."""
    limit = (
        math.inf
        if seconds == math.inf
        else _arguments.validate_seconds(seconds, "seconds", allow_zero=False)
    )

    async def limit_call(context: OperationContext, proceed: Proceed) -> Any:
        deadline, end_time = _get_time() + limit, -math.inf

        async def run_call() -> Any:
            nonlocal end_time
            try:
                return await proceed()
            finally:
                end_time = _get_time()

        call_task: Task[Any] = spawn(run_call)
        try:
            try:
                await choice(call_task.ended(), after(limit))
            finally:
                is_interrupted = not call_task.done()
                cancel_once(call_task)  # its dispatcher may have cancelled both tasks
                await wait_shielded(
                    call_task.ended, call_task.done
                )  # `call_task` still uses the instance
        except Cancelled:
            if call_task.status is TaskStatus.FAULTED:
                call_task.result()  # a failure in cleanup replaces the cancellation
            raise
        else:
            if not is_interrupted and end_time <= deadline:
                return call_task.result()
            cause = call_task.exception() if call_task.status is TaskStatus.FAULTED else None
            raise TimeoutError(f"{context.operation.name} took more than {limit} s") from cause
        finally:
            del call_task  # the traceback of its failure refers to this frame

    return limit_call
