from cpython.ref cimport PyObject

from ..base.pool cimport JobRunner
from ..task.lifecycle cimport TaskBase


cdef extern from "_core/base/cpython_compat.h":
    void ccr_swap_asyncgen_hooks(PyObject** hooks)


cdef class BodyHost(JobRunner):
    cdef object loop  # None if bodies run as they do on a worker
    cdef object asyncio  # the module
    cdef object task_type
    cdef object get_running_loop
    cdef object cancelled_type  # both a Cancelled and an asyncio.CancelledError
    cdef readonly str closed_reason  # not empty once `loop` has closed
    # Owned, or NULL: the dispatcher's async generator hooks, or the thread's while its code runs.
    cdef PyObject* generator_hooks[2]

    cdef int bind_loop(self, object loop, object cancelled_type) except -1


cdef bint is_waiting_in_loop(TaskBase task) noexcept
