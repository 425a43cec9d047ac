"""Handlers that are C functions, and the activation that calls one without the GIL.

The activation's `resume_job` and its `handler_loop` job share one wait, and at most one of them is
queued or running at a time.
"""

cimport cython

from ..common.exceptions import NativeError

from ..base.arguments cimport to_word
from ..base.failures cimport post_to_causalities
from ..base.pool cimport RunQueue
from ..dispatch.persistent cimport ActivationFactory, Persistent, complete_idle_promises
from ..port.receivers cimport Receiver
from ..wait.waiter cimport Waiter, get_waiter
from .native_task cimport *


cdef extern from "port/wait.h":
    ctypedef struct LinkedNode "ccr_wait_node":
        bint linked


@cython.final
@cython.no_gc_clear
cdef class Handler(ActivationFactory):
    """A C function that takes a word. Calling it releases the GIL."""

    cdef Binding binding

    def __cinit__(self, Binding binding):
        self.binding = validate_binding(binding)

    def __call__(self, word):
        cdef ccr_word value = to_word(word)
        cdef ccr_word_function function = <ccr_word_function>self.binding.function
        cdef void* data = self.binding.data
        cdef PyThreadState* state = ccr_detach()
        cdef int code = function(data, value)
        ccr_attach(state)
        if code != 0:
            raise NativeError(code)

    cdef Persistent create_activation(self, RunQueue run_queue, Receiver receiver):
        return create_native_activation(run_queue, receiver)


@cython.internal
@cython.final
cdef class NativeReceiver(Persistent):
    """Supervises `handler_loop`, which handles words and submits `resume_job` for all else."""

    cdef ccr_handler_loop handler_loop

    cdef int request_cancel(self) except -1:
        if self.run_queue.pool.generation == ccr_generation:
            ccr_native_cancel(&self.handler_loop.task)
        return Persistent.request_cancel(self)

    cdef bint is_in_native_handler(self) noexcept:
        """From its first word until its port is empty, the loop is unlinked and not notified."""
        cdef ccr_wait* wait = &self.listener.wait
        return (
            wait.node_count > 0 and wait.state != CCR_ARMED
            and not wait.notified_demand and not (<LinkedNode*>wait.nodes).linked
        )

    cdef int start_listening(self) except -1:
        ccr_wait_link(&self.listener.wait)
        ccr_sched_submit(&self.resume_job)
        return 0

    cdef int resume(self) except -1:
        cdef ccr_handler_loop* handler_loop = &self.handler_loop
        if is_failure(handler_loop.code, &handler_loop.task):
            error = NativeError(handler_loop.code)
            if not post_to_causalities(self.context, error):
                self.report_unhandled(error)
        handler_loop.code = 0
        if handler_loop.idle:
            handler_loop.idle = False
            complete_idle_promises(self)
        if self.state_changed:
            ccr_flag_set(&self.state_changed, False)
            self.handle_state_change()
        if handler_loop.drained or self.stopping or self.cancel_requested:
            return self.begin_shutdown()
        if self.run_queue.native.suspended:
            self.listener.unregister_wait()
            return self.suspend_listener()
        handler_loop.report_idle = len(self.due_promises) > 0
        self.listener.wait.wake = wake_handler_loop
        ccr_sched_resume(&handler_loop.job.job)
        return 0


cdef void wake_handler_loop(ccr_wait* wait) noexcept:
    """May be called without the GIL, so it must not change a reference count."""
    cdef void* owner = (<Waiter>get_waiter(wait)).owner
    ccr_sched_resume(&(<NativeReceiver>owner).handler_loop.job.job)


cdef Persistent create_native_activation(RunQueue run_queue, Receiver receiver):
    """Returns None unless `receiver` is a serial, unfiltered, unlimited receive on a WordPort."""
    if (receiver.concurrency > 1 or run_queue.limiter is not None or not receiver.takes_each_item()
            or not isinstance(receiver.ports[0], WordPort) or run_queue.pool.clock is not None
            or run_queue.pool.runner is not None):
        return None
    cdef NativeReceiver task = NativeReceiver.__new__(NativeReceiver)
    cdef Binding binding = (<Handler>receiver.handler).binding
    register_port(receiver.ports[0])
    task.init_persistent(run_queue, receiver)
    ccr_handler_loop_init(&task.handler_loop, &run_queue.native)
    task.handler_loop.supervisor = &task.resume_job
    task.handler_loop.wait = &task.listener.wait
    task.handler_loop.state_changed = &task.state_changed
    task.handler_loop.function = <ccr_word_function>binding.function
    task.handler_loop.data = binding.data
    task.start_listening()
    return task
