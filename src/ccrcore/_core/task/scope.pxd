from ..base.pool cimport RunQueue


cdef object capture_context()
cdef RunQueue find_current_queue()
cdef RunQueue get_current_queue()
cdef RunQueue find_context_queue()
cdef RunQueue swap_context_queue(RunQueue run_queue)
