"""The native bases of the drop-in Semaphore and BoundedSemaphore.

The number of permits is the `capacity` of a port that never has an item, and each waiter is a
sender that takes its own permit when it runs. So the matcher wakes one waiter for each permit, and
a wait that loses a choice or is cancelled passes its wake-up on.

A value that is not a small non-negative int, such as `math.inf`, is left to the standard methods.
"""

from cpython.long cimport PyLong_AsLongLongAndOverflow

from ..base.csrc cimport *
from ..wait.awaiter cimport FAST_PATH_FAILED, NOT_READY, FastPathResult
from ..wait.waiter cimport FAILED, PENDING, READY, PollResult, Waiter
from .primitive cimport (
    Primitive, block_uncancellable, compute_wait_deadline, define_methods, fire_at_once,
)

from threading import BoundedSemaphore as StandardBoundedSemaphore, Semaphore as StandardSemaphore

cdef object standard_acquire = StandardSemaphore.acquire
cdef object standard_release = StandardSemaphore.release
cdef object standard_bounded_release = StandardBoundedSemaphore.release

cdef int64_t MAX_COUNT = 2**61  # the sum of two counts cannot overflow


cdef enum ReleaseResult:
    RELEASE_FAILED = -1
    RELEASED
    OVER_LIMIT
    NEEDS_STANDARD_METHOD


cdef class NativeSemaphore(Primitive):
    cdef ccr_port port  # `lock` guards changes of its `capacity`
    cdef object other_value  # the value if it is not a count, else None; guarded by `lock`

    def __cinit__(self):
        self.port.queue.is_counter = True

    def _initialize(self, value=1):
        initialize_value(self, value)

    def _describe(self):
        return self.format_repr(f"value={self._value}")

    def acquire(self, blocking=True, timeout=None):
        """Takes a permit. Returns False if there is none within `timeout`, or not `blocking`."""
        cdef bint may_wait = blocking
        if not may_wait and timeout is not None:
            raise ValueError("can't specify timeout for non-blocking acquire")
        return try_take_permit(self) or (
            may_wait and block_uncancellable(self, compute_wait_deadline(timeout))
        )

    def release(self, n=1):
        """Adds `n` permits."""
        if try_add_permits(self, n, &MAX_COUNT) != RELEASED:
            standard_release(self, n)

    def __exit__(self, t, v, tb):
        (<object>self).release()

    @property
    def _value(self):
        ccr_lock_acquire_unless_gil(&self.lock)
        cdef int64_t count = self.port.queue.capacity
        other_value = self.other_value
        ccr_lock_release(&self.lock)
        return count if other_value is None else other_value

    @_value.setter
    def _value(self, value):
        store_value(self, value)

    cdef FastPathResult try_fast_path(self, PyObject** value) except FAST_PATH_FAILED:
        if not try_take_permit(self):
            return NOT_READY
        return fire_at_once(value)

    cdef int init_wait_nodes(self, Waiter waiter, ccr_wait_node* nodes) except -1:
        nodes.kind = CCR_NODE_SEND
        nodes.source = &self.port
        nodes.owner_takes = True
        return 0

    cdef PollResult try_fire(self, Waiter waiter, ccr_wait_node* nodes) except FAILED:
        if not try_take_permit(self):
            return PENDING
        waiter.wait.winner = nodes
        return READY


cdef class NativeBoundedSemaphore(NativeSemaphore):
    cdef object initial_value  # `lock` guards both fields
    cdef int64_t limit  # `initial_value` as a count; unused once `_cond` exists

    def _initialize(self, value=1):
        initialize_value(self, value)
        store_limit(self, value)

    def _describe(self):
        return self.format_repr(f"value={self._value}/{self._initial_value}")

    def release(self, n=1):
        """Adds `n` permits. Raises ValueError if that would exceed the initial value."""
        cdef ReleaseResult result = try_add_permits(self, n, &self.limit)
        if result == OVER_LIMIT:
            raise ValueError("Semaphore released too many times")
        if result == NEEDS_STANDARD_METHOD:
            standard_bounded_release(self, n)

    @property
    def _initial_value(self):
        ccr_lock_acquire_unless_gil(&self.lock)
        value = self.initial_value
        ccr_lock_release(&self.lock)
        return value

    @_initial_value.setter
    def _initial_value(self, value):
        store_limit(self, value)


cdef inline int64_t to_permit_count(object value) except -2:
    """Returns -1 unless `value` is an int from 0 to MAX_COUNT."""
    cdef int overflow
    cdef int64_t count = -1
    if type(value) is int:
        count = PyLong_AsLongLongAndOverflow(value, &overflow)
    return count if 0 <= count <= MAX_COUNT else -1


cdef int initialize_value(NativeSemaphore self, object value) except -1:
    if value < 0:
        raise ValueError("semaphore initial value must be >= 0")
    return store_value(self, value)


cdef int store_value(NativeSemaphore self, object value) except -1:
    cdef int64_t count = to_permit_count(value)
    if count < 0:
        self.ensure_condition()
        count = 0 if value == 0 else MAX_COUNT  # the standard `acquire` blocks only at zero
    else:
        value = None
    ccr_lock_acquire_unless_gil(&self.lock)
    value, self.other_value = self.other_value, value
    self.port.queue.capacity = count
    unlock_and_wake(self)
    return 0


cdef int store_limit(NativeBoundedSemaphore self, object value) except -1:
    cdef int64_t limit = to_permit_count(value)
    if limit < 0:
        self.ensure_condition()
    ccr_lock_acquire_unless_gil(&self.lock)
    value, self.initial_value = self.initial_value, value
    self.limit = limit
    ccr_lock_release(&self.lock)
    return 0


cdef inline void unlock_and_wake(NativeSemaphore self) noexcept:
    """A waiter links its node and then polls under `lock`, so it is seen here or sees the count."""
    cdef bint has_waiters = not ccr_wait_list_is_empty(&self.port.senders)
    ccr_lock_release(&self.lock)
    if has_waiters:
        ccr_port_match_after_removal(&self.port)


cdef inline bint try_take_permit(NativeSemaphore self) except -1:
    ccr_lock_acquire_unless_gil(&self.lock)
    cdef bint is_native = self.condition is None
    cdef bint has_permit = is_native and self.port.queue.capacity > 0
    if has_permit:
        self.port.queue.capacity -= 1
    ccr_lock_release(&self.lock)
    return has_permit if is_native else standard_acquire(self, False)


cdef inline ReleaseResult try_add_permits(
    NativeSemaphore self, object n, int64_t* limit
) except RELEASE_FAILED:
    """`limit` is read under `lock`."""
    cdef int64_t count = to_permit_count(n)
    cdef ReleaseResult result = RELEASED
    ccr_lock_acquire_unless_gil(&self.lock)
    if count < 1 or self.condition is not None:
        result = NEEDS_STANDARD_METHOD
    elif self.port.queue.capacity + count > limit[0]:
        result = OVER_LIMIT
    else:
        self.port.queue.capacity += count
    unlock_and_wake(self)
    return result


def complete_class(type cls not None):
    """Adds the methods to `Semaphore`, whose first base is NativeSemaphore."""
    setattr(cls, "__enter__", getattr(cls, "acquire"))
    define_methods(
        cls, StandardSemaphore, ("acquire", "release", "__enter__", "__exit__", "__repr__")
    )


def complete_bounded_class(type cls not None):
    """Adds the methods to `BoundedSemaphore`, whose first base is NativeBoundedSemaphore."""
    define_methods(cls, StandardBoundedSemaphore, ("release", "__repr__"))
