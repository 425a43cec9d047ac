from ..base.arguments cimport to_count
from ..base.csrc cimport *
from ..port.port cimport Port
from .ordered_storage cimport OrderedStorage


cdef Port new_port(object name)
cdef Port get_arbiter_port(object queue, Port port, object native_get, bint has_patched_get)
cdef int check_timeout(object timeout) except -1
cdef int check_not_finalizing() except -1
cdef ccr_time compute_deadline(object timeout) except -1
cdef object get_remaining_seconds(ccr_time deadline)
cdef ccr_status wait_to_put(
    Port port, OrderedStorage storage, object item, ccr_time deadline
) except? CCR_NO_MEMORY
cdef ccr_status wait_to_get(
    Port port, OrderedStorage storage, PyObject** item, ccr_time deadline, bint takes_on_resume
) except? CCR_NO_MEMORY


cdef inline list get_many(
    object queue, ccr_queue* native, object limit, object timeout, object stop_errors,
    bint by_keyword,
):
    """Calls `queue.get`, which a subclass may override, for each item.

    `stop_errors` ends the batch: another thread has taken the item, or the queue is shut down.
    """
    cdef Py_ssize_t max_count = to_count(limit, "limit", PY_SSIZE_T_MAX)
    get = queue.get
    cdef list items = [get(block=True, timeout=timeout) if by_keyword else get(True, timeout)]
    try:
        while len(items) < max_count and (ccr_queue_length(native) > 0 or native.migrated):
            items.append(get(block=False) if by_keyword else get(False))
    except stop_errors:
        pass
    return items
