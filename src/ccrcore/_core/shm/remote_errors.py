"""Carries an exception between processes. Its traceback arrives even if the exception cannot."""

import pickle
from multiprocessing.reduction import ForkingPickler


def pack_error(error: BaseException) -> tuple[bytes, str]:
    """Returns the pickle of `error`, or of the error from pickling it, and the traceback's text."""
    from traceback import format_exception

    try:
        data = ForkingPickler.dumps(error)
    except BaseException as pickling_error:
        pickling_error.__context__ = error
        message = f"cannot pickle the {type(error).__qualname__} that the call raised"
        text = "".join(format_exception(pickling_error))
        try:
            return bytes(ForkingPickler.dumps(pickling_error)), text
        except BaseException:
            return pickle.dumps(pickle.PicklingError(message)), text
    return bytes(data), "".join(format_exception(error))


def unpack_error(data: bytes, traceback_text: str) -> BaseException:
    """Returns the exception, or the error from unpickling it, with the traceback as its cause."""
    try:
        error = pickle.loads(data)
        if not isinstance(error, BaseException):
            raise TypeError(f"the call's exception was unpickled as {type(error).__qualname__}")
    except BaseException as unpickling_error:
        return set_remote_cause(unpickling_error, traceback_text)
    return set_remote_cause(error, traceback_text)


def set_remote_cause(error: BaseException, text: str) -> BaseException:
    from concurrent.futures.process import _RemoteTraceback

    cause = _RemoteTraceback(f'\n"""\n{text}"""')  # type: ignore[arg-type]
    BaseException.__setattr__(error, "__cause__", cause)  # a frozen dataclass rejects assignment
    return error
