"""The native base of the drop-in Event: a latch that can be reset, and a count of its resets.

`set` fires the armed waits while it holds `lock`, so no `clear` comes between. Any other wait is
only notified. Its next poll finds the latch open, or a `reset_count` other than its node's `need`.
"""

from ..base.csrc cimport *
from ..wait.awaiter cimport FAST_PATH_FAILED, NOT_READY, FastPathResult
from ..wait.waiter cimport FAILED, PENDING, READY, PollResult, Waiter
from .primitive cimport (
    Primitive, block_uncancellable, compute_wait_deadline, define_methods, fire_at_once,
)

from threading import Event as StandardEvent

cdef object standard_set = StandardEvent.set, standard_clear = StandardEvent.clear
cdef object standard_wait = StandardEvent.wait


cdef class NativeEvent(Primitive):
    cdef ccr_latch latch  # opened and reset under `lock`
    cdef ccr_counter reset_count  # incremented under `lock`

    def _initialize(self):
        store_flag(self, False, True)

    def _describe(self):
        return self.format_repr("set" if ccr_latch_is_open(&self.latch) else "unset")

    def is_set(self):
        """Returns True if the event is set."""
        return ccr_latch_is_open(&self.latch)

    def set(self):
        """Sets the event, and wakes every waiter even if `clear` follows at once."""
        if not store_flag(self, True, False):
            standard_set(self)

    def clear(self):
        """Resets the event, so that later calls of `wait` block."""
        if not store_flag(self, False, False):
            standard_clear(self)

    def wait(self, timeout=None):
        """Blocks until the event is set. Returns False if `timeout` expires first."""
        if self.condition is not None:
            return standard_wait(self, timeout)
        return (
            ccr_latch_is_open(&self.latch)
            or block_uncancellable(self, compute_wait_deadline(timeout))
        )

    def _at_fork_reinit(self):
        if self.condition is not None:  # the latch drops the parent's waiters by itself
            self.ensure_condition()._at_fork_reinit()

    @property
    def _flag(self):
        return ccr_latch_is_open(&self.latch)

    @_flag.setter
    def _flag(self, bint flag):
        store_flag(self, flag, True)

    cdef FastPathResult try_fast_path(self, PyObject** value) except FAST_PATH_FAILED:
        if not ccr_latch_is_open(&self.latch):
            return NOT_READY
        return fire_at_once(value)

    cdef int init_wait_nodes(self, Waiter waiter, ccr_wait_node* nodes) except -1:
        nodes.kind = CCR_NODE_LATCH
        nodes.source = &self.latch
        nodes.need = <uint32_t>self.reset_count
        return 0

    cdef PollResult try_fire(self, Waiter waiter, ccr_wait_node* nodes) except FAILED:
        if not ccr_latch_is_open(&self.latch) and nodes.need == <uint32_t>self.reset_count:
            return PENDING
        waiter.wait.winner = nodes
        return READY


cdef inline bint store_flag(NativeEvent self, bint flag, bint ignores_condition) noexcept:
    """Returns False, with no effect, if the caller must first acquire `_cond`."""
    ccr_lock_acquire_unless_gil(&self.lock)
    cdef bint may_store = ignores_condition or self.condition is None
    if may_store and flag != ccr_latch_is_open(&self.latch):
        if flag:
            ccr_latch_open(&self.latch)
        else:
            ccr_counter_add(&self.reset_count, 1)  # first: `try_fire` reads in the other order
            ccr_latch_reset(&self.latch)
    ccr_lock_release(&self.lock)
    return may_store


def complete_class(type cls not None):
    """Adds the methods to `Event`, whose first base is NativeEvent."""
    define_methods(
        cls, StandardEvent, ("is_set", "set", "clear", "wait", "_at_fork_reinit", "__repr__")
    )
