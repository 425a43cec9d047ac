cimport cython

from ..base.csrc cimport *
from ..wait.waiter cimport Envelope


@cython.final
cdef class OrderedStorage(Envelope):
    cdef cython.pymutex lock  # guards both lists, and pushing to or closing the port
    cdef list items
    cdef list reserved_items  # (item, error) pairs for the tokens that arbiters have taken
    cdef object push
    cdef object pop

    cdef ccr_status try_put(self, ccr_port* port, object item) except? CCR_NO_MEMORY
    cdef ccr_status try_get(self, ccr_port* port, PyObject** item) except? CCR_NO_MEMORY
    cdef int close(self, ccr_port* port) except -1
    cdef list close_and_drain(self, ccr_port* port)


cdef OrderedStorage new_storage(object push, object pop)
cdef list close_and_drain(ccr_port* port)


cdef inline ccr_status push_entry(ccr_port* port, object entry) except? CCR_NO_MEMORY:
    """Posts without a direct handoff to a waiter, so the queue's tail counts every entry."""
    ccr_incref_for_port(port, entry)
    cdef ccr_status status = ccr_queue_push(&port.queue, ccr_object_to_word(entry))
    if status != CCR_OK:
        ccr_steal(<PyObject*>entry)
        if status == CCR_NO_MEMORY:
            raise MemoryError
    elif not ccr_wait_list_is_empty(&port.takers):
        ccr_port_match_takers(port)
    return status


cdef inline ccr_status pop_item(ccr_port* port, PyObject** item) noexcept:
    cdef ccr_word word
    cdef ccr_status status = ccr_port_take(port, &word)
    if status == CCR_OK:
        item[0] = ccr_word_to_object(word)
        ccr_record_item_thread(port, item[0])
    return status
