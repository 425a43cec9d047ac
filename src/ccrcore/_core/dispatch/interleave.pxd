from ..base.csrc cimport *
from ..base.pool cimport RunQueue
from ..task.task cimport Task
from ..wait.arbiter cimport Arbiter


cdef class Interleave(Arbiter):
    cdef list branches  # of (group, arbiter)
    cdef object task_reference  # a weak reference to the task of its latest activation


cdef Task activate_interleave(RunQueue run_queue, Interleave interleave)
