"""Activations, the tasks that wait for an activated arbiter, and their one-shot subclass.

Only the thread that owns `listener.wait` polls it or runs `resume`. Other threads set a flag and
call `notify_state_change`. `resume_job.ignores_suspension` is set from `init_listener` until
`run_winner`, so that an activation on a suspended queue can still unregister and forward its
notifications.
"""

cimport cython

from ..common.exceptions import Cancelled

from ..base.clock cimport get_thread_time
from ..base.run_state cimport ccr_closing_count, ccr_record_source_item
from ..port.envelopes cimport BACKGROUND_SOURCE, get_provenance
from ..port.port cimport add_reader, remove_reader
from ..task.lifecycle cimport RUNNING, WAITING_FOR_ACTIVATION
from ..task.scope cimport capture_context
from ..wait.awaiter cimport HandlerWaitable, call_handler
from ..wait.waiter cimport (
    UNSATISFIABLE, LISTENER, PENDING, READY, adopt_causes, fail_taken_requests, get_winning_branch,
    have_causes, init_wait, poll_or_register, reset_wait, send_replies,
)


@cython.trashcan(True)
cdef class Activation(Task):
    """The task of an activated arbiter."""

    cdef bint is_constructible(self) noexcept:
        return False

    def stop(self):
        """Takes no more items, and lets running handlers end."""
        self.count_nodes()
        ccr_flag_set(&self.stopping, True)
        self.notify_state_change()

    def _flush_batch(self):
        """Fires a partial batch now. Returns False if there is none."""
        if not self.has_partial_batch or not ccr_flag_acquire(&self.flush_requested):
            return False
        self.notify_state_change()
        return True

    def _notify_state_change(self):
        self.count_nodes()
        self.notify_state_change()

    def extend(self, *, exclusive=(), concurrent=(), teardown=()):
        """Adds branches to an interleave."""
        raise TypeError("only the task of an interleave has extend()")

    def idle(self, handler=None):
        """An arbiter that fires when nothing is ready and no handler is running."""
        raise TypeError("only the task of a persistent arbiter has idle(); await this one instead")

    cdef int init_listener(self, RunQueue run_queue) except -1:
        self.listener = self.waiter = Waiter.__new__(Waiter)
        if ccr_is_external_thread():
            ccr_make_ref_shared(<PyObject*>self.listener)
            ccr_make_ref_shared(<PyObject*>self.waiter)
        self.listener.role = LISTENER
        self.listener.owner = <void*>self
        self.prepare(run_queue, capture_context(), WAITING_FOR_ACTIVATION)
        self.resume_job.ignores_suspension = True
        return 0

    cdef int register_task(self) except -1:
        Task.register_task(self)
        if self.run_queue.activations is not None:
            self.run_queue.activations[self] = None
        return 0

    cdef bint is_handler(self) noexcept:
        return self.runs_handler

    cdef int set_pattern(self, Pattern pattern) except -1:
        cdef ccr_wait* wait = &self.listener.wait
        cdef int index
        self.listener.pattern = pattern
        if ccr_is_external_thread():
            ccr_make_ref_shared(<PyObject*>pattern)
        init_wait(self.listener)
        for index in range(wait.node_count):
            self.runs_python |= wait.nodes[index].owner_takes
        return 0

    cdef int start_listening(self) except -1:
        """Registers the wait without polling it, and submits `resume_job` if a poll is due."""
        cdef ccr_wait* wait = &self.listener.wait
        cdef bint has_timer = False
        cdef int index
        for index in range(wait.node_count):
            has_timer |= wait.nodes[index].source == NULL
        ccr_wait_link(wait)
        if has_timer or self.run_queue.native.suspended or ccr_wait_has_ready_branch(wait):
            ccr_sched_submit(&self.resume_job)
            return 0
        return self.suspend_listener()

    cdef PollResult poll(self) except FAILED:
        if self.flush_requested:
            self.listener.ensure_storage().flush_requested = True
        if self.run_queue.native.suspended or self.paused:
            self.listener.unregister_wait()
            self.listener.set_poll_deadline(CCR_NEVER - 1, NULL)  # suspended, not idle
            return PENDING
        if self.run_queue.limiter is None and not self.runs_python:
            return poll_or_register(<Waiter><PyObject*>self.listener)
        cdef ccr_thread* thread = ccr_this_thread()
        cdef PyObject* outer = thread.running_task
        PyContext_Enter(<PyObject*>self.context)
        thread.running_task = <PyObject*>self
        try:
            if self.run_queue.limiter is None:
                return poll_or_register(self.listener)
            return poll_rate_limited(self)
        finally:
            thread.running_task = outer
            PyContext_Exit(<PyObject*>self.context)

    cdef int suspend_listener(self) except -1:
        if self.listener.storage != NULL:
            ccr_flag_set(&self.has_partial_batch, self.listener.storage.work_pending)
        # A poll clears the notification, so `state_changed` is checked again here.
        if self.state_changed:
            ccr_wait_notify(&self.listener.wait)
        return self.suspend_on(self.listener)

    cdef Task swap_idle_promise(self, Task idle_promise):
        raise NotImplementedError

    cdef bint is_in_native_handler(self) noexcept:
        return False

    cdef int run_winner(self) except -1:
        """Stops listening, and becomes the task that runs the winning branch's handler."""
        self.state = RUNNING
        self.needs_call = True
        self.resume_job.ignores_suspension = False
        if not self.run_queue.native.suspended:
            return self.step(None)
        ccr_sched_submit(&self.resume_job)
        return 0

    cdef object call_function(self):
        cdef Waiter listener = self.listener
        cdef ccr_wait_node* nodes
        cdef Pattern branch = <Pattern>get_winning_branch(listener, &nodes)
        self.fired_pattern = listener.pattern
        self.fired_offset = listener.wait.winner - listener.wait.nodes
        try:
            value = branch.build_result(listener, nodes)
            self.fired_envelopes = listener.take_envelopes()
        except BaseException as error:
            fail_taken_requests(listener, error)
            raise
        finally:
            self.release_listener()
        if not branch.has_handler():
            send_replies(self.fired_envelopes, None, None)
            return value
        if ccr_closing_count > 0 and has_source_item(self.fired_envelopes):
            ccr_flag_set(&self.ensure_extension().is_background, True)
            ccr_record_source_item()
        if have_causes(self.fired_envelopes):
            adopt_causes(self.fired_envelopes, branch)
        self.body = (<HandlerWaitable>branch).handler
        ccr_flag_mark(&self.runs_handler)
        return call_handler(<HandlerWaitable>branch, value)

    cdef list get_envelopes(self):
        return self.fired_envelopes

    cdef int store_outcome(self, object value, object error, bint retrieved) except -1:
        if error is None and self.fired_pattern is not None:
            value = self.fired_pattern.add_branch_index(self.fired_offset, value)
        self.fired_pattern = None
        if self.run_queue.activations is not None:
            self.run_queue.activations.pop(self, None)
        return Task.store_outcome(self, value, error, retrieved)

    cdef void release_listener(self) noexcept:
        reset_wait(self.listener)
        self.listener.pattern = None

    cdef void notify_state_change(self) noexcept:
        ccr_flag_set(&self.state_changed, True)
        ccr_wait_notify(&self.listener.wait)


cdef bint has_source_item(list envelopes) noexcept:
    for envelope in envelopes or ():
        if get_provenance(<PyObject*>envelope, 0) == BACKGROUND_SOURCE:
            return True
    return False


cdef PollResult poll_rate_limited(Activation self) except FAILED:
    cdef PollResult poll_result = PENDING
    cdef double delay = self.run_queue.limiter.reserve()
    ccr_flag_set(&self.throttled, False)
    if delay > 0:
        self.listener.unregister_wait()
        ccr_wait_link(&self.listener.wait)  # closing must see when a branch becomes ready
        if ccr_wait_has_ready_branch(&self.listener.wait):
            ccr_flag_set(&self.throttled, True)
            self.listener.unregister_wait()
        self.listener.set_poll_deadline(
            get_thread_time() + <ccr_time>(delay * CCR_SECOND) + 1, NULL
        )
        return PENDING
    try:
        poll_result = poll_or_register(self.listener)
    finally:
        if poll_result != READY:
            self.run_queue.limiter.refund()
    return poll_result


@cython.internal
@cython.final
@cython.trashcan(True)
cdef class Once(Activation):
    cdef int resume(self) except -1:
        if self.state == RUNNING:
            return Task.resume(self)
        cdef PollResult poll_result
        ccr_flag_set(&self.state_changed, False)
        try:
            if self.listener.wait.winner == NULL and (self.cancel_requested or self.stopping):
                raise Cancelled
            if self.listener.wait.winner != NULL:
                poll_result = poll_or_register(self.listener)
            else:
                poll_result = self.poll()
            if poll_result == PENDING:
                return self.suspend_listener()
            if poll_result == UNSATISFIABLE:
                raise self.listener.pattern.create_closed_error()
        except BaseException as error:
            pattern = self.listener.pattern
            self.release_listener()
            for port in getattr(pattern, "ports", ()) if isinstance(error, Cancelled) else ():
                add_reader(port)
                remove_reader(port)
            return self.end_body(None, error)
        return self.run_winner()


cdef inline bint uses_queue_clock(RunQueue run_queue) noexcept:
    """Returns True if this thread uses the same clock as the timers of `run_queue`."""
    cdef PyObject* clock = ccr_this_thread().clock
    if clock == NULL:
        return run_queue.pool.clock is None
    return <PyObject*>run_queue.pool.clock == clock


cdef bint pause_if_closing(Once once) except -1:
    """Without the pause, a handler that reactivates itself on each tick would block closing."""
    with cython.critical_section(once.run_queue.pool):
        if once.run_queue.pool.paused_activations is not None:
            once.run_queue.pool.paused_activations.add(once)
            ccr_flag_set(&once.paused, True)
    return once.paused


cdef Task activate_once(RunQueue run_queue, Waitable waitable):
    cdef Once once = Once.__new__(Once)
    once.init_listener(run_queue)
    once.set_pattern(waitable)
    once.register_task()
    # If an event loop closes before it runs the handler, the items must still be in their ports.
    once.listener.wait.owner_takes = run_queue.limiter is not None or (
        run_queue.pool.runner is not None and run_queue.pool.runner.hosts_bodies
    )
    if once.extension is not None and once.extension.is_background and pause_if_closing(once):
        ccr_sched_submit(&once.resume_job)
        return once
    if (once.runs_python or once.listener.wait.owner_takes or run_queue.native.suspended
            or once.cancel_requested or not uses_queue_clock(run_queue)):
        once.start_listening()
        return once
    try:
        if poll_or_register(once.listener) == PENDING:
            once.suspend_listener()
            return once
    except MemoryError:
        pass  # `resume` polls again, and fails the task on a second error
    ccr_sched_submit(&once.resume_job)
    return once
