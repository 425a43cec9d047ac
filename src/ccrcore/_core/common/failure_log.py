"""Formatting and logging of failures."""

from sys import __excepthook__, is_finalizing

NO_LOOP_MESSAGES = ("no running event loop", "There is no current event loop")
NOT_A_LOOP_MESSAGE = (
    "a dispatcher is not an event loop; run asyncio code with ccrcore.io.submit(), "
    "or on a LoopDispatcher"
)


def explain_missing_loop(error: RuntimeError | AttributeError) -> None:
    """Append NOT_A_LOOP_MESSAGE to an error that asyncio raises when it is used in a task."""
    if isinstance(error, AttributeError):  # from asyncio's locks and queues
        if (
            error.name == "create_future"
            and error.obj is None
            and NOT_A_LOOP_MESSAGE not in str(error)
        ):
            error.args = (f"{error}: {NOT_A_LOOP_MESSAGE}",)
        return
    message = error.args[0] if len(error.args) == 1 else None
    if (
        type(message) is str
        and message.startswith(NO_LOOP_MESSAGES)
        and NOT_A_LOOP_MESSAGE not in message
    ):
        error.args = (f"{message.rstrip('.')}: {NOT_A_LOOP_MESSAGE}",)


def log_message(message: str, error: BaseException | None = None) -> None:
    import logging  # slow to import, and rarely needed

    level = logging.WARNING if error is None else logging.ERROR
    logging.getLogger("ccrcore").log(level, "%s", message, exc_info=error)


def log_failure(error: BaseException, queue_name: str | None) -> None:
    if is_finalizing():  # too late to import or use logging
        __excepthook__(type(error), error, error.__traceback__)
        return
    location = "" if queue_name is None else f" on {queue_name!r}"
    log_message(f"unhandled failure{location}", error)


def clear_frames(error: BaseException) -> None:
    """Free the frame locals of a retained failure, which may include a pending promise."""
    pending, seen_ids = [error], set()
    while pending:
        error = pending.pop()
        if id(error) in seen_ids:
            continue
        seen_ids.add(id(error))
        pending += [other for other in (error.__cause__, error.__context__) if other is not None]
        if isinstance(error, BaseExceptionGroup):
            pending += error.exceptions
        traceback = error.__traceback__
        while traceback is not None:
            try:  # noqa: SIM105  # `contextlib` is slow to import
                traceback.tb_frame.clear()
            except RuntimeError:  # the frame is running or suspended
                pass
            traceback = traceback.tb_next
