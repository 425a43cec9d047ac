from ..base.csrc cimport *
from ..wait.awaiter cimport Waitable, WaitOwner
from ..wait.waiter cimport PERSISTENT_LISTENER, Waiter


cdef extern from "port/port.h":
    enum:
        WAIT "CCR_WAIT_FOR_CAPACITY"
        DROP_OLDEST "CCR_DROP_OLDEST"
        DROP_NEWEST "CCR_DROP_NEWEST"


cdef enum PostResult:
    POST_FAILED = -1
    ADDED
    DROPPED
    FULL
    PORT_CLOSED  # the port is closed


cdef enum:
    MULTIPLE_READERS = 1
    READERS_STOPPED = 2  # the last persistent reader stopped, with no read since


cdef class Port(Waitable):
    cdef void* sole_reader  # the only persistent activation that reads it, or a value above
    cdef readonly object name
    cdef ccr_port native
    cdef ccr_counter drop_count
    cdef ccr_counter lock_order  # orders the queue locks of a join; 0 until first needed
    cdef ccr_counter reader_count  # of persistent activations
    cdef object __weakref__


cdef Port as_port(object port, str name)
cdef Port as_source(object source, str name)
cdef int check_items_visible(Port port, str arbiter_name) except -1
cdef object wrap_item(Port port, object item)
cdef object wrap_timer_item(object entry, Port port, object item, Py_ssize_t epoch)
cdef void add_reader(Port port) noexcept
cdef int remove_reader(Port port) except -1
cdef PostResult try_post_entry(Port port, object entry) except POST_FAILED
cdef object new_send(Port port, object entry)


cdef inline void record_other_reader(Port port) noexcept:
    if port.sole_reader != NULL and port.sole_reader != <void*>MULTIPLE_READERS:
        port.sole_reader = <void*>MULTIPLE_READERS


cdef inline int register_reader(Port port, Waiter waiter, ccr_wait_node* node) except -1:
    node.source = &port.native
    if port.native.queue.holds_words:  # a poster may lack the GIL, so it must not take items
        (node - node.offset).owner_takes = True
    if waiter.role != PERSISTENT_LISTENER:
        record_other_reader(port)
        return 0
    if port.sole_reader != waiter.owner:
        port.sole_reader = (
            waiter.owner if port.sole_reader == NULL or port.sole_reader == <void*>READERS_STOPPED
            else <void*>MULTIPLE_READERS
        )
    return (<WaitOwner>waiter.owner).add_port(port)
