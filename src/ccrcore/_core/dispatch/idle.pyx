"""The arbiter that fires when a persistent activation has nothing ready and no handler running.

Each wait is on a promise that `owner` completes after a later poll finds nothing ready, or when
`owner` ends. The promise is installed before the owner's latch is read, and
`Persistent.store_outcome` opens the latch before it takes the promise, so one of the two always
completes it.
"""

cimport cython

from ..base.csrc cimport *
from ..task.promise cimport create_promise_task, try_complete
from ..task.task cimport Task
from ..wait.awaiter cimport NO_ARGUMENTS
from ..wait.waiter cimport Waiter


@cython.internal
@cython.final
@cython.no_gc_clear
cdef class Idle(Arbiter):
    cdef Activation owner

    def __repr__(self):
        return f"{self.owner!r}.idle()"

    cdef int init_wait_nodes(self, Waiter waiter, ccr_wait_node* nodes) except -1:
        cdef Task idle_promise = self.owner.swap_idle_promise(create_promise_task(None))
        if ccr_latch_is_open(&self.owner.latch):
            try_complete(idle_promise, None, None)
        waiter.set_node_state(nodes, idle_promise)
        self.owner.notify_state_change()
        return idle_promise.init_wait_nodes(waiter, nodes)

    cdef PyObject* get_awaited_task(self) noexcept:
        """This fires no later than `owner` ends, and never while one of its handlers runs."""
        return <PyObject*>self.owner


cdef Arbiter create_idle_arbiter(Activation owner, object handler):
    cdef Idle arbiter = Idle.__new__(Idle)
    owner.count_nodes()
    arbiter.owner = owner
    arbiter.finish_init("idle", 1, handler, NO_ARGUMENTS)
    return arbiter
