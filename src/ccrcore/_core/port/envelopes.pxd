from ..base.csrc cimport *
from ..task.task cimport Task
from ..wait.waiter cimport Envelope, Waiter


# The origin of an item that was posted while a dispatcher was closing.
cdef enum Provenance:
    FOREGROUND
    BACKGROUND_SOURCE  # a timer or a daemon thread
    BACKGROUND_EFFECT  # the handler of such an item, or a task that it spawned


ctypedef struct ProvenanceTag:
    Provenance provenance
    Py_ssize_t epoch  # `ccr_closing_epoch` at the post


cdef class BatchReplies:
    cdef Py_ssize_t item_count
    cdef list replies  # None until the first reply is sent


cdef class Request(Envelope):
    cdef ProvenanceTag provenance_tag
    cdef BatchReplies batch  # None unless a batch took it
    cdef Py_ssize_t batch_index
    cdef Task reply
    cdef PyObject* next_in_chain
    cdef bint is_chained  # set by `fail_requests`, under the port's queue lock


cdef object get_cause_for_port(object port)
cdef Envelope new_caused_entry(
    object port, object name, object item, object cause, Provenance provenance
)
cdef Request new_request(object port, object name, object item)
cdef int fail_requests(ccr_queue* queue, str message) except -1
cdef Provenance get_poster_provenance() except? FOREGROUND
cdef Provenance get_provenance(PyObject* entry, Py_ssize_t epoch) noexcept
cdef int tag_timer_entry(object entry, Py_ssize_t epoch) except -1
cdef list open_items(Waiter waiter, Py_ssize_t first, Py_ssize_t count)
