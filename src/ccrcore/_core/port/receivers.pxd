from ..base.csrc cimport *
from ..wait.arbiter cimport Arbiter
from ..wait.waiter cimport FAILED, PollResult, Waiter


cdef class Receiver(Arbiter):
    cdef readonly tuple ports
    cdef bint persist_given
    cdef Py_ssize_t concurrency  # 0 if omitted

    cdef int set_persistence(self, object persist, object concurrency) except -1
    cdef bint takes_each_item(self) noexcept
    cdef PollResult poll_ready(self, Waiter waiter, ccr_wait_node* nodes) except FAILED
    cdef uint64_t get_sequence_number(self, Waiter waiter, ccr_wait_node* nodes) except? 0


ctypedef struct PortEntry:
    PyObject* port
    Py_ssize_t lock_order  # of `port`
    Py_ssize_t index  # in `ports`


cdef class MultiReceiver(Receiver):
    cdef PortEntry* port_entries  # sorted by `lock_order`, as are the nodes and the taken items

    cdef Py_ssize_t set_ports(self, object ports, bint repeats_allowed) except -1
    cdef tuple collect_in_port_order(self, Waiter waiter)


cdef bint is_item_failure(Waiter waiter, object error) except -1
cdef object to_failure(object error)
cdef bint deliver_failure(list entries, object error, str function_name) except -1


cdef inline ccr_queue* get_queue(ccr_wait_node* node) noexcept:
    return &(<ccr_port*>node.source).queue
