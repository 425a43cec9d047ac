"""Shared by the drop-in queues: deadlines, a blocked `put` or `get`, and use by arbiters."""

cimport cython
from cpython.ref cimport Py_INCREF, Py_XDECREF

from ..base.arguments cimport to_duration
from ..base.clock cimport get_thread_time
from ..wait.awaiter cimport Waitable
from ..wait.blocking cimport (
    SPIN_SKIPPED, SPIN_SUCCEEDED, SpinResult, block_after_spin, block_on, spin_until,
)
from ..wait.waiter cimport FAILED, PENDING, READY, PollResult, Waiter, open_item
from .ordered_storage cimport pop_item

cdef object PythonFinalizationError

from builtins import PythonFinalizationError


cdef extern from "Python.h":
    bint Py_IsFinalizing()


cdef Port new_port(object name):
    """The port's capacity is 0 until the caller sets it."""
    cdef Port port = Port.__new__(Port)
    port.name = name
    return port


cdef Port mark_cross_thread(Port port):
    """Marks `port` before a wait: a waiter gets items from another thread without recording it."""
    if not port.native.queue.crosses_threads:
        ccr_flag_mark(&port.native.queue.crosses_threads)
    return port


cdef Port get_arbiter_port(object queue, Port port, object native_get, bint has_patched_get):
    """Returns `port` for an arbiter, which takes items without calling `queue.get`."""
    if has_patched_get or type(queue).get is not native_get:
        raise TypeError(f"{type(queue).__name__} overrides get, which an arbiter would bypass")
    return mark_cross_thread(port)


cdef int check_timeout(object timeout) except -1:
    if timeout is not None and timeout < 0:
        raise ValueError("'timeout' must be a non-negative number")
    return 0


cdef int check_not_finalizing() except -1:
    """Precedes a wait with no timeout, which no other thread could end during finalization."""
    if Py_IsFinalizing() and ccr_this_thread().clock == NULL:
        raise PythonFinalizationError("cannot wait with no timeout at interpreter finalization")
    return 0


cdef ccr_time compute_deadline(object timeout) except -1:
    if timeout is None:
        return CCR_NEVER
    cdef ccr_time duration = to_duration(timeout, "timeout")
    return ccr_time_add(get_thread_time(), duration) if duration > 0 else 0


cdef object get_remaining_seconds(ccr_time deadline):
    if deadline == CCR_NEVER:
        return None
    return max(0, deadline - get_thread_time()) / <double>CCR_SECOND


@cython.internal
@cython.final
@cython.no_gc_clear
cdef class QueueWait(Waitable):
    """One blocked `put` or `get`. It also fires on a timeout or a close, and records `status`.

    A raised TimeoutError or Closed would be ambiguous with a signal handler's exception.
    """

    cdef Port port
    cdef OrderedStorage storage
    cdef object item  # the argument of `put`, or the result of `get`
    cdef ccr_time deadline
    cdef ccr_status status
    cdef bint is_put
    cdef bint takes_on_resume

    def __repr__(self):
        return f"{'put' if self.is_put else 'get'} on {self.port!r}"

    cdef Py_ssize_t count_nodes(self) except -1:
        return 1 if self.port is not None else Waitable.count_nodes(self)

    cdef int init_wait_nodes(self, Waiter waiter, ccr_wait_node* nodes) except -1:
        nodes.kind = CCR_NODE_SEND if self.is_put else CCR_NODE_ONE
        nodes.source = &self.port.native
        nodes.owner_takes = self.storage is not None or self.takes_on_resume
        if self.is_put and self.storage is None:
            ccr_incref_shared(self.item)  # the node's reference; the queue takes it on a win
            nodes.argument = ccr_object_to_word(self.item)
        return 0

    cdef PollResult try_fire(self, Waiter waiter, ccr_wait_node* nodes) except FAILED:
        cdef ccr_status status = try_operation(self, nodes)
        if status == CCR_NO_MEMORY:
            raise MemoryError
        if status == CCR_AGAIN:
            if self.deadline == CCR_NEVER:
                check_not_finalizing()
                return PENDING
            if waiter.get_time() < self.deadline:
                waiter.set_poll_deadline(self.deadline, NULL)
                return PENDING
        if status != CCR_OK:
            Py_XDECREF(ccr_word_to_object(nodes.argument))
        self.status = status
        waiter.wait.winner = nodes
        return READY

    cdef object build_result(self, Waiter waiter, ccr_wait_node* nodes):
        if waiter.wait.item_count > 0:
            self.item = open_item(waiter, 0)


cdef inline ccr_status try_operation(QueueWait wait, ccr_wait_node* node) except? CCR_NO_MEMORY:
    cdef PyObject* item
    if wait.storage is None:
        return ccr_wait_try(node)
    if wait.is_put:
        return wait.storage.try_put(&wait.port.native, wait.item)
    cdef ccr_status status = wait.storage.try_get(&wait.port.native, &item)
    if status == CCR_OK:
        wait.item = ccr_steal(item)
    return status


cdef inline QueueWait new_queue_wait(Port port, OrderedStorage storage, ccr_time deadline):
    cdef QueueWait wait = QueueWait.__new__(QueueWait)
    wait.port, wait.storage = mark_cross_thread(port), storage
    wait.deadline, wait.status = deadline, CCR_OK
    return wait


cdef ccr_status wait_to_put(
    Port port, OrderedStorage storage, object item, ccr_time deadline
) except? CCR_NO_MEMORY:
    """Returns CCR_AGAIN if `deadline` passes."""
    cdef QueueWait wait = new_queue_wait(port, storage, deadline)
    wait.item, wait.is_put = item, True
    block_on(wait, CCR_NEVER)
    return wait.status


cdef ccr_bool is_queue_ready(void* queue) noexcept:
    return not ccr_queue_is_idle(<ccr_queue*>queue)


cdef ccr_status wait_to_get(
    Port port, OrderedStorage storage, PyObject** item, ccr_time deadline, bint takes_on_resume
) except? CCR_NO_MEMORY:
    """Returns CCR_AGAIN if `deadline` passes. On CCR_OK, `item` holds a new reference.

    With `takes_on_resume`, the item stays in the port until this thread runs again.
    """
    cdef SpinResult spin = SPIN_SKIPPED
    if (takes_on_resume and storage is None and deadline == CCR_NEVER
            and ccr_wait_list_is_empty(&port.native.takers)):
        spin = spin_until(is_queue_ready, &port.native.queue)
        if spin == SPIN_SUCCEEDED and pop_item(&port.native, item) == CCR_OK:
            return CCR_OK
    cdef QueueWait wait = new_queue_wait(port, storage, deadline)
    wait.takes_on_resume = takes_on_resume
    block_after_spin(wait, spin)
    if wait.status == CCR_OK:
        Py_INCREF(wait.item)
        item[0] = <PyObject*>wait.item
    return wait.status
