from ..base.pool cimport RunQueue
from .task cimport Task


cdef Task create_promise_task(RunQueue run_queue)
cdef bint is_abandoned(Task task) noexcept
cdef bint try_complete(Task task, object value, object error) except -1
