"""The native base of the drop-in Condition.

It has the standard class's attributes, so the standard methods work on it too. The user's lock
guards the entries of `_waiters`: each is a ConditionWaiter, or a lock from the standard `wait`.
"""

cimport cython

from ..base.arguments cimport create_uninitialized_error
from ..base.clock cimport get_thread_time
from ..base.csrc cimport *
from ..wait.awaiter cimport Waitable
from ..wait.waiter cimport Waiter
from .primitive cimport block_uncancellable, compute_wait_deadline, define_methods
from .queue_wait cimport get_remaining_seconds

cdef object LockType, PythonFinalizationError, RLock, deque

from _thread import LockType, RLock
from builtins import PythonFinalizationError
from collections import deque
from threading import Condition as StandardCondition

cdef tuple LOCK_METHODS = ("acquire", "release", "locked")
cdef tuple OPTIONAL_LOCK_METHODS = ("_release_save", "_acquire_restore", "_is_owned")


@cython.internal
@cython.final
cdef class ConditionWaiter(Waitable):
    """One call of `wait`. It has the lock methods that the standard `notify` calls."""

    cdef object condition
    cdef ccr_latch latch

    def __repr__(self):
        return f"<{type(self.condition).__name__} at {id(self.condition):#x}>"

    def locked(self):
        return not ccr_latch_is_open(&self.latch)

    def release(self):
        if not try_wake(self):
            raise RuntimeError("this waiter has already been notified")

    cdef Py_ssize_t count_nodes(self) except -1:
        if self.condition is None:
            raise create_uninitialized_error(self)
        return 1

    cdef int init_wait_nodes(self, Waiter waiter, ccr_wait_node* nodes) except -1:
        nodes.kind = CCR_NODE_LATCH
        nodes.source = &self.latch
        return 0


cdef bint try_wake(object waiter) except -1:
    """Returns False if an interrupted standard `notify` has already woken `waiter`."""
    if type(waiter) is not ConditionWaiter:
        try:
            waiter.release()
        except RuntimeError:
            return False
    elif ccr_latch_is_open(&(<ConditionWaiter>waiter).latch):
        return False
    else:
        ccr_latch_open(&(<ConditionWaiter>waiter).latch)
    return True


cdef class NativeCondition:
    # A critical section guards both fields. No setter frees the old value in it.
    cdef object lock
    cdef object waiters  # None until first needed
    # Without a GIL: a `notify` since the last `wait` found no waiter, so the notifier uses the lock
    # repeatedly. A waiter that spun would resume at once and contend for it; one that sleeps lets
    # the notifier finish a batch.
    cdef ccr_flag is_streaming

    def _initialize(self, lock=None):
        if lock is None:
            lock = RLock()
        for name in LOCK_METHODS:
            setattr(self, name, getattr(lock, name))
        if type(lock) is not LockType:
            for name in OPTIONAL_LOCK_METHODS:
                if (method := getattr(lock, name, None)) is not None:
                    setattr(self, name, method)
        waiters = None
        with cython.critical_section(self):
            lock, self.lock = self.lock, lock
            waiters, self.waiters = self.waiters, waiters

    @property
    def _lock(self):
        return get_lock(self)

    @_lock.setter
    def _lock(self, lock):
        with cython.critical_section(self):
            lock, self.lock = self.lock, lock

    @property
    def _waiters(self):
        return ensure_waiters(self)

    @_waiters.setter
    def _waiters(self, waiters):
        with cython.critical_section(self):
            waiters, self.waiters = self.waiters, waiters

    def __enter__(self):
        return get_lock(self).__enter__()

    def __exit__(self, error_type=None, error=None, traceback=None):
        return get_lock(self).__exit__(error_type, error, traceback)

    # The next three methods serve a lock that lacks them. As they are compiled, no signal handler
    # runs between their steps.

    def _is_owned(self):
        lock = get_lock(self)
        if type(lock) is LockType:
            return lock.locked()
        if not lock.acquire(False):
            return True
        lock.release()
        return False

    def _release_save(self):
        get_lock(self).release()

    def _acquire_restore(self, x):
        lock = get_lock(self)
        if type(lock) is LockType:
            acquire_despite_signals(lock)
        else:
            lock.acquire()

    def wait(self, timeout=None):
        """Releases the lock until notified. Returns False if `timeout` expires first.

        The lock is held again when this returns or raises.
        """
        if not (<object>self)._is_owned():
            raise RuntimeError("cannot wait on un-acquired lock")
        cdef ccr_time deadline = compute_wait_deadline(timeout)
        cdef ConditionWaiter waiter = ConditionWaiter.__new__(ConditionWaiter)
        waiter.condition = self
        cdef bint should_spin = not self.is_streaming
        ccr_flag_set(&self.is_streaming, False)
        waiters = ensure_waiters(self)
        waiters.append(waiter)
        try:
            saved_state = (<object>self)._release_save()
            try:
                block_uncancellable(waiter, deadline, should_spin)
            finally:
                (<object>self)._acquire_restore(saved_state)
        finally:
            if not ccr_latch_is_open(&waiter.latch):
                discard_waiter(waiters, waiter)
        # A `notify` between the timeout and the acquisition has counted this waiter.
        return ccr_latch_is_open(&waiter.latch)

    def wait_for(self, predicate, timeout=None):
        """Waits until `predicate()` is true or `timeout` expires, and returns its last value."""
        result = predicate()
        if result:
            return result
        cdef ccr_time deadline = compute_wait_deadline(timeout)
        while True:
            (<object>self).wait(timeout)
            result = predicate()
            if result or (deadline != CCR_NEVER and get_thread_time() >= deadline):
                return result
            timeout = get_remaining_seconds(deadline)

    def notify(self, n=1):
        """Wakes up to `n` waiters, oldest first."""
        if not (<object>self)._is_owned():
            raise RuntimeError("cannot notify on un-acquired lock")
        waiters = get_waiters(self)
        if not CCR_HAS_GIL and not self.is_streaming and not waiters:
            ccr_flag_mark(&self.is_streaming)
        while waiters and n > 0:
            if try_wake(waiters.popleft()):
                n -= 1

    def notify_all(self):
        """Wakes every waiter."""
        waiters = get_waiters(self)
        (<object>self).notify(0 if waiters is None else len(waiters))


cdef inline object get_lock(NativeCondition self):
    with cython.critical_section(self):
        lock = self.lock
    if lock is None:
        raise AttributeError(f"{type(self).__name__!r} object has no attribute '_lock'")
    return lock


cdef inline object get_waiters(NativeCondition self):
    with cython.critical_section(self):
        return self.waiters


cdef object ensure_waiters(NativeCondition self):
    created = deque() if self.waiters is None else None
    with cython.critical_section(self):
        if self.waiters is None:
            self.waiters = created
        return self.waiters


cdef int acquire_despite_signals(object lock) except -1:
    """Acquires `lock`, and then raises the first exception from a signal handler, if any."""
    first_error = None
    while True:
        try:
            lock.acquire()
            break
        except PythonFinalizationError:  # the holder will never run again
            raise
        except BaseException as error:
            if first_error is None:
                first_error = error
    if first_error is not None:
        raise first_error
    return 0


cdef int discard_waiter(object waiters, ConditionWaiter waiter) except -1:
    try:
        waiters.remove(waiter)
    except ValueError:  # `_at_fork_reinit` has cleared `waiters`
        pass
    return 0


def complete_class(type cls not None):
    """Adds the methods to `Condition`, whose first base is NativeCondition."""
    define_methods(cls, StandardCondition, (
        "__enter__", "__exit__", "wait", "wait_for", "notify", "notify_all", *OPTIONAL_LOCK_METHODS
    ))
