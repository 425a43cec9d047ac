from .csrc cimport *


cdef Py_ssize_t record_post(object port_name, size_t port_id) noexcept
cdef void record_take(Py_ssize_t message_id) noexcept
cdef void record_step(ccr_time start_time, object body, list message_ids) noexcept
