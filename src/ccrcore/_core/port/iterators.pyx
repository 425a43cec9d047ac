"""Port iterators, and the waitable behind `take_many`.

This module is below `port`, so it holds a port as a Waitable and uses only its virtual methods.
That port has exactly one wait node. A view buffers no items, so discarding one loses none.
"""

cimport cython

from ..common.exceptions import Closed

from ..base.arguments cimport create_uninitialized_error
from ..wait.awaiter cimport (
    FAST_PATH_FAILED, FIRED, UNSTARTED, WAITING, Awaiter, FastPathResult, WaitOwner, new_awaiter,
)
from ..wait.blocking cimport block_on, raise_if_cancelled
from ..wait.waiter cimport Waiter, open_item
from .envelopes cimport open_items


@cython.internal
@cython.no_gc_clear
cdef class PortView(Waitable):
    """A waitable that takes from `port`."""

    cdef Waitable port

    def __repr__(self):
        return repr(self.port)

    cdef Py_ssize_t count_nodes(self) except -1:
        if self.port is None:
            raise create_uninitialized_error(self)
        return self.port.count_nodes()

    cdef int claim_for_use(self, bint persistent_allowed) except -1:
        return self.count_nodes()

    cdef object create_closed_error(self):
        return self.port.create_closed_error()


cdef PortView new_port_view(type view_type, Waitable port):
    cdef PortView view = view_type()
    view.port = port
    view.count_nodes()
    return view


@cython.internal
@cython.final
@cython.no_gc_clear
cdef class TakeMany(PortView):
    cdef Py_ssize_t limit

    cdef int init_wait_nodes(self, Waiter waiter, ccr_wait_node* nodes) except -1:
        self.port.init_wait_nodes(waiter, nodes)
        nodes.kind = CCR_NODE_ALL
        nodes.need = 1
        nodes.argument = self.limit
        return 0

    cdef object build_result(self, Waiter waiter, ccr_wait_node* nodes):
        return open_items(waiter, 0, waiter.wait.item_count)


@cython.internal
@cython.final
@cython.no_gc_clear
cdef class PortIterator(PortView):
    def __iter__(self):
        return self

    def __next__(self):
        cdef PyObject* item
        self.count_nodes()
        raise_if_cancelled()
        if self.port.try_fast_path(&item) == FIRED:
            return ccr_steal(item)
        try:
            return block_on(self.port, CCR_NEVER)
        except Closed:
            raise StopIteration from None


@cython.internal
@cython.final
@cython.no_gc_clear
cdef class AsyncPortIterator(PortView):
    def __aiter__(self):
        return self

    def __anext__(self):
        return self

    def __await__(self):
        """`anext(iterator, default)` calls this at each step, and must get the wait in progress."""
        cdef PyObject* running_task = ccr_this_thread().running_task
        cdef PyObject* last = NULL
        if running_task != NULL:
            last = <PyObject*>(<WaitOwner>running_task).waiter
        if (last != NULL and type(<object>last) is Awaiter and (<Awaiter>last).pattern is self
                and (<Awaiter>last).phase == WAITING and not (<Awaiter>last).in_use):
            return <object>last
        return new_awaiter(self, UNSTARTED)

    cdef int init_wait_nodes(self, Waiter waiter, ccr_wait_node* nodes) except -1:
        return self.port.init_wait_nodes(waiter, nodes)

    cdef FastPathResult try_fast_path(self, PyObject** value) except FAST_PATH_FAILED:
        return self.port.try_fast_path(value)

    cdef object build_result(self, Waiter waiter, ccr_wait_node* nodes):
        return open_item(waiter, 0)

    cdef object create_closed_error(self):
        return StopAsyncIteration()


cdef Waitable create_take_many(Waitable port, Py_ssize_t limit):
    cdef TakeMany waitable = TakeMany.__new__(TakeMany)
    waitable.port, waitable.limit = port, min(limit, <Py_ssize_t>CCR_MAX_ITEMS)
    return waitable


cdef object create_iterator(Waitable port, bint is_async):
    return new_port_view(AsyncPortIterator if is_async else PortIterator, port)
