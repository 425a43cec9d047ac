from ..base.csrc cimport *
from ..base.failures cimport FailureLog
from ..base.pool cimport RunQueue
from ..port.receivers cimport Receiver
from ..task.task cimport Task
from ..wait.waiter cimport Pattern
from .activation cimport Activation


cdef class Persistent


cdef class Call(Task):
    cdef Persistent owner
    cdef Pattern branch
    cdef list opened_envelopes  # the envelopes of its items; empty or None between messages
    cdef bint is_exclusive  # no other call of `owner` may overlap it
    cdef bint is_counted  # in `owner.running`
    cdef bint is_owner_in_run_next  # `owner.resume_job` was put in this worker's run-next slot
    cdef bint is_owner_retracted
    cdef ccr_flag has_background_item
    cdef object rule  # the interleave Rule whose concurrency limit counts this call


cdef class Persistent(Activation):
    cdef Py_ssize_t limit
    cdef int budget
    cdef ccr_flag has_short_calls  # a hint, sampled by `run_overlapping`
    cdef bint can_stream  # one Call may handle consecutive messages
    cdef ccr_counter running_count  # excludes a call that `resume` is running inline
    cdef ccr_flag has_exclusive_call  # one of the counted calls is `is_exclusive`
    cdef dict waiting_calls  # the calls that have waited, in order, for cancellation
    cdef Call cached_call
    cdef PyObject* context_variables  # only compared; stale if `runs_python`
    cdef Task idle_promise  # guarded by `lock`; the next poll moves it to `due_promises`
    cdef list due_promises
    cdef Py_ssize_t pruned_promise_count  # len(`due_promises`) after the last pruning
    cdef dict ports  # the ports that it reads, by id
    cdef FailureLog failure_log  # created under `lock`, at the first failure
    cdef ccr_flag took_background_item
    cdef ccr_flag took_source_item  # a timer's or a daemon thread's, during closing

    cdef int init_persistent(self, RunQueue run_queue, Pattern pattern) except -1
    cdef int report_unhandled(self, object error) except -1
    cdef int stop_unless_state_changed(self) except -1
    cdef int handle_state_change(self) except -1
    cdef Call take_call(self)
    cdef int on_call_ended(self, Call call) except -1
    cdef int finish_shutdown(self) except -1
    cdef int begin_shutdown(self) except -1


cdef class ActivationFactory:
    cdef Persistent create_activation(self, RunQueue run_queue, Receiver receiver)


cdef int clear_sole_reader(Persistent owner, Receiver receiver) except -1
cdef int sleep_before_alloc_retry() except -1
cdef int complete_idle_promises(Persistent self) except -1
