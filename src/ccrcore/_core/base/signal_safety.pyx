"""Calls to Python code that must complete even if a signal handler raises.

A handler can raise between any two bytecodes on the main thread, but not in this compiled code.
"""

cimport cython

from _thread import _get_main_thread_ident, get_ident
from threading import Condition


cdef bint handles_signals() except -1:
    return get_ident() == _get_main_thread_ident()


cdef object get_lock(object condition):
    """A Condition's `__enter__` and `__exit__` are Python code, but those of its lock are not."""
    return getattr(condition, "_lock", condition)


cdef int notify_all(object condition) except -1:
    """`condition.notify_all()`, without its Python code. The caller holds the lock."""
    if type(condition) is not Condition:
        condition.notify_all()
        return 0
    waiters = condition._waiters
    while waiters:
        waiter = waiters.popleft()
        if waiter.locked():
            waiter.release()
    return 0


cdef extern from "<pthread.h>" nogil:
    ctypedef unsigned long pthread_t
    int pthread_create(pthread_t* thread, void* options, void* (*run)(void*) noexcept nogil, void*)
    int pthread_join(pthread_t thread, void** result)


cdef extern from "Python.h":
    bint Py_IsFinalizing()


@cython.internal
@cython.final
cdef class DelegatedCall:
    cdef object function, args, result, error


cdef void* run_delegated_call(void* pointer) noexcept with gil:
    cdef DelegatedCall call = <DelegatedCall>pointer
    try:
        call.result = call.function(*call.args)
    except BaseException as error:
        call.error = error
    return NULL


def call_uninterrupted(function, /, *args):
    """Call `function` where no signal handler runs: for the main thread, on a temporary thread.

    Signals stay pending until the call returns, so `function` must be brief.
    """
    if not handles_signals():
        return function(*args)
    cdef DelegatedCall call = DelegatedCall()
    cdef pthread_t thread
    call.function, call.args = function, args
    # Unlike Thread.join, pthread_join runs no signal handler, and a later fork finds no thread.
    if Py_IsFinalizing() or pthread_create(&thread, NULL, run_delegated_call, <void*>call) != 0:
        return function(*args)
    with nogil:
        pthread_join(thread, NULL)
    result, error, call.result, call.error = call.result, call.error, None, None
    if error is not None:
        raise error
    return result


def call_with_recovery(function, recover, /, *args):
    """Return `function(*args)`. If that raises, call `recover(error, *args)` and re-raise.

    A `try` inside `function` would miss a signal that is handled at its first instruction.
    """
    try:
        return function(*args)
    except BaseException as error:
        recover(error, *args)
        raise


def call_to_completion(function, /, *args):
    """Call the idempotent `function`. If it raises, call it once more and then re-raise."""
    try:
        function(*args)
    except BaseException as first_error:
        try:
            function(*args)
        finally:
            raise first_error  # a second error becomes its context


def call_locked(lock, function, /, *args):
    """Call `function` while holding `lock`, which may be a Condition. Always release `lock`."""
    with get_lock(lock):
        return function(*args)


def discard_key(dict mapping not None, key, /):
    """A weakref callback without bytecode, in which a signal handler's exception would be lost."""
    mapping.pop(key, None)
