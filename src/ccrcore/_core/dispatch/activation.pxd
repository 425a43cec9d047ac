from ..base.csrc cimport *
from ..base.pool cimport RunQueue
from ..task.task cimport Task
from ..wait.awaiter cimport Waitable
from ..wait.waiter cimport FAILED, READY, Pattern, PollResult, Waiter, poll_wait


cdef class Activation(Task):
    cdef Waiter listener
    cdef bint runs_python  # polling may call `when` or `key`
    cdef ccr_flag state_changed  # something other than its ports has changed
    cdef ccr_flag stopping
    cdef ccr_flag has_partial_batch  # it is suspended until a partial batch is due
    cdef ccr_flag flush_requested
    cdef ccr_flag throttled  # ready, but delayed by its queue's rate limit
    cdef ccr_flag paused  # during closing, because only background items keep it busy
    cdef ccr_flag runs_handler
    cdef Pattern fired_pattern  # while this task runs the winning branch's handler
    cdef Py_ssize_t fired_offset
    cdef list fired_envelopes

    cdef int init_listener(self, RunQueue run_queue) except -1
    cdef int set_pattern(self, Pattern pattern) except -1
    cdef int start_listening(self) except -1
    cdef PollResult poll(self) except FAILED
    cdef int suspend_listener(self) except -1
    cdef int run_winner(self) except -1
    cdef void release_listener(self) noexcept
    cdef void notify_state_change(self) noexcept
    cdef Task swap_idle_promise(self, Task idle_promise)
    cdef bint is_in_native_handler(self) noexcept


cdef Task activate_once(RunQueue run_queue, Waitable waitable)


cdef inline bint should_yield(ccr_run_queue* run_queue) noexcept:
    return (
        run_queue.suspended or ccr_ready_list_has_other(&run_queue.sched.ready, run_queue)
        or (run_queue.sched.yield_deadline != 0
            and ccr_coarse_now() >= run_queue.sched.yield_deadline)
    )


cdef inline bint is_source_empty(Waiter listener) noexcept:
    cdef ccr_wait_node* nodes = listener.wait.nodes
    return nodes.kind == CCR_NODE_ONE and ccr_queue_is_idle(&(<ccr_port*>nodes.source).queue)


cdef inline bint try_fire_again(Waiter listener) except -1:
    cdef ccr_wait_node* nodes = listener.wait.nodes
    if nodes.kind == CCR_NODE_ONE:
        return ccr_port_take(<ccr_port*>nodes.source, listener.wait.items) == CCR_OK
    return poll_wait(listener) == READY
