"""Persistent activations, and the tasks that run their handlers.

A poster only notifies the activation. The activation takes an item itself, and only when a handler
can start, so waiting items stay in the port. At most `limit` calls overlap. `running_count` omits
an exclusive call until that call first waits, because `resume` cannot poll before then. The
activation ends only once `running_count` is 0.
"""

cimport cython
from cpython.list cimport PyList_GET_ITEM

from time import sleep

from ..common.exceptions import Cancelled

from ..base.failures cimport create_group, new_failure, post_to_causalities, report_to_queue
from ..base.run_state cimport ccr_closing_count, ccr_record_source_item
from ..port.envelopes cimport BACKGROUND_SOURCE, FOREGROUND, Provenance, get_provenance
from ..port.port cimport Port, add_reader, remove_reader
from ..task.cancellation cimport FIRST_ONLY, cancel_tree
from ..task.lifecycle cimport RUNNING
from ..task.promise cimport try_complete
from ..wait.awaiter cimport (
    UNSTARTED, HandlerWaitable, Waitable, call_handler, may_be_body, new_awaiter,
)
from ..wait.deadlocks cimport runners_by_reader
from ..wait.waiter cimport (
    UNSATISFIABLE, FAILED, PENDING, PERSISTENT_LISTENER, READY, PollResult, Waiter, adopt_causes,
    clear_winner, fail_taken_requests, get_winning_branch, have_causes, send_replies,
)
from .activation cimport is_source_empty, should_yield, try_fire_again
from .idle cimport create_idle_arbiter

# The number of consecutive handler calls before yielding to other jobs of the same queue.
cdef int MAX_BUDGET = 64
cdef ccr_time SHORT_CALL_DURATION = 3 * CCR_MICROSECOND


@cython.final
@cython.trashcan(True)
cdef class Call(Task):
    """One handler invocation. The object is reused unless the handler waited or failed."""

    cdef bint is_constructible(self) noexcept:
        return False

    cdef object call_function(self):
        """Calls the handler, and continues with further messages while this Call is reusable."""
        cdef PyObject* next_message
        cdef PyObject* listener = <PyObject*>self.owner.listener
        message, self.outcome = self.outcome, None
        while True:
            if self.opened_envelopes and have_causes(self.opened_envelopes):
                adopt_causes(self.opened_envelopes, self.branch)
            if self.body is None:
                return None
            result = call_handler(<HandlerWaitable><PyObject*>self.branch, message)
            if (not self.owner.can_stream or self.opened_envelopes or not is_reusable(self)
                    or may_be_body(result)):
                return result
            result = message = None
            if (is_source_empty(<Waiter>listener) or not try_consume_budget(self)
                    or not has_owner_variables(self) or not try_fire_again(<Waiter>listener)):
                return None
            next_message = (<UncheckedBuild>build_next_message)(self)
            while next_message == NULL:
                handle_build_error(self.owner, ccr_take_error())
                next_message = (<UncheckedBuild>build_next_message)(self)
            message = ccr_steal(next_message)
            clear_winner(<Waiter>listener)
            move_envelopes(<Waiter>listener, self)

    cdef list get_envelopes(self):
        return self.opened_envelopes

    cdef int register_task(self) except -1:
        count_call(self)
        self.owner.waiting_calls[self] = None
        return Task.register_task(self)

    cdef int inherit_cancellation(self) except -1:
        if self.owner.cancel_requested and not self.cancel_requested:
            return cancel_tree(self, FIRST_ONLY)
        return Task.inherit_cancellation(self)

    cdef bint is_handler(self) noexcept:
        return True

    cdef bint is_background(self) noexcept:
        return self.has_background_item

    cdef int list_dependents(self, list tasks, int limit) except -1:
        tasks.append(self.owner)
        return Task.list_dependents(self, tasks, limit)

    cdef object await_returned(self, object result):
        if not isinstance(result, Task):
            return Task.await_returned(self, result)
        if (<Receiver>self.branch).concurrency == 0 or result is self or result.done():
            return None
        send_replies(self.opened_envelopes, result, None)
        return new_awaiter(<Waitable?>result.ended(), UNSTARTED)

    cdef void* get_blocked_reader(self) noexcept:
        return <void*>self.owner if self.is_exclusive else NULL

    cdef int end_body(self, object value, object error) except -1:
        if error is not None or not is_reusable(self):
            return Task.end_body(self, value, error)
        if self.opened_envelopes:
            send_replies(self.opened_envelopes, value, None)
            ccr_flag_release(&self.has_background_item)
        if self.is_exclusive or try_retract_owner(self):
            if self.body is not (<HandlerWaitable>self.branch).handler:  # a coroutine replaced it
                self.body = (<HandlerWaitable>self.branch).handler
            if self.owner.runs_python or not has_owner_variables(self):
                self.context = None
            self.owner.on_call_ended(self)
            self.owner.cached_call = self
            return 0
        return Task.end_body(self, value, error)

    cdef int store_outcome(self, object value, object error, bint retrieved) except -1:
        if error is not None and not retrieved and not isinstance(error, Cancelled):
            self.owner.report_unhandled(error)
        cdef Persistent owner = self.owner
        owner.waiting_calls.pop(self, None)
        owner.on_call_ended(self)
        if self.is_counted:
            if self.is_exclusive:
                ccr_flag_set(&owner.has_exclusive_call, False)
            ccr_counter_add(&owner.running_count, -1)
            owner.notify_state_change()
        return Task.store_outcome(self, None, None, True)


cdef inline bint is_reusable(Call call) noexcept:
    return call.task_node.task_list == NULL and call.extension is None and not call.cancel_requested


cdef inline bint has_owner_variables(Call call) noexcept:
    """Returns True if `call.context` is equivalent to a new copy of the owner's context."""
    return ccr_get_context_variables(<PyObject*>call.context) == call.owner.context_variables


cdef inline bint try_retract_owner(Call call) noexcept:
    if call.is_owner_in_run_next and ccr_sched_retract(&call.owner.resume_job):
        call.is_owner_retracted, call.is_counted = True, False
        ccr_counter_add(&call.owner.running_count, -1)
    return call.is_owner_retracted


cdef inline bint try_consume_budget(Call call) noexcept:
    call.owner.budget -= 1
    return (
        call.owner.budget > 0 and not call.owner.state_changed
        and not should_yield(&call.run_queue.native)
    )


# Calling through these types skips Cython's check for an error, and so the cost of a `try`.
ctypedef PyObject* (*UncheckedBuild)(Call) noexcept
ctypedef PyObject* (*UncheckedTake)(Persistent) noexcept
ctypedef PollResult (*UncheckedPoll)(Persistent) noexcept


cdef inline object build_next_message(Call call):
    cdef PyObject* listener = <PyObject*>call.owner.listener
    return call.branch.build_result(<Waiter>listener, (<Waiter>listener).wait.nodes)


cdef int sleep_before_alloc_retry() except -1:
    sleep(0.001)
    return 0


cdef int handle_build_error(Persistent self, object error) except -1:
    """Handles an error from building a call for taken items. Returns to retry, else raises."""
    cdef ccr_wait* wait = &self.listener.wait
    cdef bint has_all_items = wait.item_count > 0 and wait.items[0] != 0
    if has_all_items and isinstance(error, MemoryError) and not self.cancel_requested:
        return sleep_before_alloc_retry()
    try:
        fail_taken_requests(self.listener, error)
    finally:
        clear_winner(self.listener)
    raise error


cdef inline object invoke_take_call(Persistent self):
    return self.take_call()


cdef inline Call take_call_or_report(Persistent self):
    cdef PyObject* call = (<UncheckedTake>invoke_take_call)(self)
    while call == NULL:
        failure = ccr_take_error()
        try:
            handle_build_error(self, failure)
        except BaseException as error:
            self.report_unhandled(error)
            return None
        call = (<UncheckedTake>invoke_take_call)(self)
    return <Call>ccr_steal(call)


cdef inline void move_envelopes(Waiter listener, Call call) noexcept:
    """Swaps the two envelope lists, which avoids an allocation."""
    if listener.extension is not None and listener.extension.envelopes:
        call.opened_envelopes, listener.extension.envelopes = (
            listener.extension.envelopes, call.opened_envelopes
        )
        if ccr_closing_count > 0:
            record_provenance(call)


cdef void record_provenance(Call call) noexcept:
    cdef Provenance provenance
    for envelope in call.opened_envelopes:
        provenance = get_provenance(<PyObject*>envelope, 0)
        if provenance != FOREGROUND:
            ccr_flag_mark(&call.has_background_item)
            ccr_flag_mark(&call.owner.took_background_item)
        if provenance == BACKGROUND_SOURCE:
            ccr_flag_mark(&call.owner.took_source_item)
            ccr_record_source_item()


cdef inline void count_call(Call call) noexcept:
    if not call.is_counted:
        call.is_counted = True
        ccr_counter_add(&call.owner.running_count, 1)
        if call.is_exclusive:
            ccr_flag_set(&call.owner.has_exclusive_call, True)


@cython.trashcan(True)
cdef class Persistent(Activation):
    """The task of a persistent arbiter. Once it has stopped, it ends with None or its failures."""

    def idle(self, handler=None):
        """An arbiter that fires when nothing is ready and no handler is running."""
        return create_idle_arbiter(self, handler)

    cdef int init_persistent(self, RunQueue run_queue, Pattern pattern) except -1:
        self.waiting_calls = {}
        self.due_promises = []
        self.ports = {}
        self.init_listener(run_queue)
        self.context_variables = ccr_get_context_variables(<PyObject*>self.context)
        self.listener.role = PERSISTENT_LISTENER
        self.listener.wait.owner_takes = True
        try:
            self.set_pattern(pattern)
            self.register_task()
        except BaseException:
            for port in self.ports.values():
                ccr_counter_add(&(<Port>port).reader_count, -1)
            raise
        if run_queue.pool.runner is not None:
            runners_by_reader[<size_t><void*>self] = run_queue.pool.runner
        return 0

    cdef int set_pattern(self, Pattern pattern) except -1:
        """Also unregisters from the ports of branches that an interleave's new pattern omits."""
        previous_ports, self.ports = self.ports, {}
        try:
            return Activation.set_pattern(self, pattern)
        finally:
            for port in previous_ports.values():
                remove_reader(<Port>port)

    cdef int add_port(self, object port) except -1:
        if id(port) not in self.ports:
            self.ports[id(port)] = port
            add_reader(<Port>port)
        return 0

    cdef int report_unhandled(self, object error) except -1:
        """Reports a failure that no request, parent or causality has received."""
        cdef FailureLog failure_log = ccr_call_with_retry(FailureLog, NULL, NULL, NULL)
        ccr_lock_acquire_unless_gil(&self.lock)
        if self.failure_log is None:
            self.failure_log = failure_log
        ccr_lock_release(&self.lock)
        return report_to_queue(error, self.run_queue, self.failure_log)

    cdef int resume(self) except -1:
        cdef PollResult poll_result
        cdef Call call
        cdef bint is_quiescent
        # In a simulation, the seed selects the next job after each message.
        self.budget = MAX_BUDGET if self.run_queue.pool.clock is None else 1
        while self.budget > 0:
            self.budget -= 1
            if self.state_changed:
                ccr_flag_set(&self.state_changed, False)
                self.handle_state_change()
            if self.stopping or self.cancel_requested:
                return self.begin_shutdown()
            if self.running_count >= self.limit:
                self.listener.unregister_wait()
                return self.suspend_listener()
            # Read before the poll, because a handler may post and then end during it.
            is_quiescent = self.running_count == 0
            poll_result = poll_or_report(self)
            if poll_result == READY:
                call = take_call_or_report(self)
                if call is None:
                    continue
                if call.is_exclusive:
                    call.step(None)
                elif not run_overlapping(self, call):
                    return 0
                if should_yield(&self.run_queue.native):
                    break
            elif poll_result == UNSATISFIABLE:
                self.stop_unless_state_changed()
            else:
                if is_quiescent and self.due_promises:
                    complete_promises_if_idle(self)
                return self.suspend_listener()
        ccr_sched_yield(&self.resume_job)
        return 0

    cdef int stop_unless_state_changed(self) except -1:
        with cython.critical_section(self):  # excludes an interleave's `extend`
            if not self.state_changed:
                ccr_flag_set(&self.stopping, True)
        return 0

    cdef int handle_state_change(self) except -1:
        """Called by `resume` after `notify_state_change`."""
        if self.idle_promise is not None:
            # Prunes the promises of timed-out waits, which accumulate while it is busy.
            if len(self.due_promises) >= 2 * self.pruned_promise_count:
                self.due_promises = [
                    self.due_promises[index] for index in range(len(self.due_promises))
                    if not ccr_is_uniquely_referenced(PyList_GET_ITEM(self.due_promises, index))
                ]
                self.pruned_promise_count = len(self.due_promises)
            self.due_promises.append(self.swap_idle_promise(None))
        return 0

    cdef Task swap_idle_promise(self, Task idle_promise):
        """Given None, removes and returns the promise. Given a task, installs it if none is set."""
        ccr_lock_acquire_unless_gil(&self.lock)
        previous = self.idle_promise
        if idle_promise is None or previous is None:
            self.idle_promise = idle_promise
        ccr_lock_release(&self.lock)
        return idle_promise if previous is None else previous

    cdef Call take_call(self):
        """Returns the call for the winning branch, or None if it must not run now."""
        cdef ccr_wait_node* nodes
        cdef Call call = self.cached_call
        if call is None:
            call = Call.__new__(Call)
            call.owner = self
            call.prepare(self.run_queue, None, RUNNING)
        else:
            self.cached_call = None
        cdef PyObject* listener = <PyObject*>self.listener
        cdef PyObject* branch = get_winning_branch(<Waiter>listener, &nodes)
        if <PyObject*>call.branch != branch:
            call.branch = <Pattern>branch
            call.body = (<HandlerWaitable>branch).handler
        if call.context is None:
            call.context = PyContext_Copy(<PyObject*>self.context)
        call.outcome = call.branch.build_result(<Waiter>listener, nodes)
        clear_winner(<Waiter>listener)
        call.needs_call, call.is_owner_retracted = True, False
        call.is_exclusive = self.limit == 1
        move_envelopes(<Waiter>listener, call)
        return call

    cdef int on_call_ended(self, Call call) except -1:
        return 0

    cdef int begin_shutdown(self) except -1:
        self.listener.unregister_wait()
        if self.running_count > 0:
            return self.suspend_listener()
        return self.finish_shutdown()

    cdef int finish_shutdown(self) except -1:
        if isinstance(self.listener.pattern, Receiver):
            clear_sole_reader(self, <Receiver>self.listener.pattern)
        self.release_listener()
        self.cached_call = None
        return self.end_body(None, Cancelled() if self.cancel_requested else None)

    cdef int store_outcome(self, object value, object error, bint retrieved) except -1:
        if has_failures(self):
            if error is not None and not retrieved and not isinstance(error, Cancelled):
                self.report_unhandled(error)  # from the teardown handler
            error = create_group(self.failure_log, "a persistent arbiter had unhandled failures")
            retrieved = False
        if self.run_queue.pool.runner is not None:
            runners_by_reader.pop(<size_t><void*>self, None)
        ports, self.ports = self.ports, {}
        for port in ports.values():
            remove_reader(<Port>port)
        Activation.store_outcome(self, value, error, retrieved)
        Persistent.handle_state_change(self)  # pairs with the latch check in Idle.init_wait_nodes
        return complete_idle_promises(self)

    cdef object create_failure(self, object error, bint retrieved):
        failure_log, self.failure_log = self.failure_log if has_failures(self) else None, None
        return new_failure(error, self.run_queue, retrieved, failure_log)

    cdef void mark_cancelled(self) noexcept:
        ccr_flag_set(&self.cancel_requested, True)
        if self.state == RUNNING:  # a teardown's handler
            ccr_flag_set(&self.cancel_pending, True)

    cdef list list_children(self):
        return Task.list_children(self) + list(self.waiting_calls.copy())

    cdef int request_cancel(self) except -1:
        self.notify_state_change()
        return 0


cdef inline bint has_failures(Persistent self) noexcept:
    return self.failure_log is not None and self.failure_log.count > 0


cdef bint run_overlapping(Persistent self, Call call) except -1:
    """Runs `call` while another thread may poll. Returns True if this thread still owns the wait.

    Waking a worker costs more than a short handler. So while calls are short, `resume_job` waits in
    this worker's run-next slot, where the monitor finds it if `call` runs long.
    """
    cdef bint is_short = self.has_short_calls
    cdef ccr_time start_time = ccr_now() if not is_short or self.budget % 16 == 0 else 0
    count_call(call)
    call.is_owner_in_run_next = is_short
    if is_short:
        ccr_sched_resume(&self.resume_job)
    else:
        self.start_listening()
    call.step(None)
    if start_time and self.run_queue.pool.clock is None:  # a simulation must be deterministic
        ccr_flag_set(&self.has_short_calls, ccr_now() - start_time < SHORT_CALL_DURATION)
    return is_short and call.is_owner_retracted


cdef inline PollResult invoke_poll(Persistent self) except FAILED:
    return self.poll()


cdef inline PollResult poll_or_report(Persistent self) except FAILED:
    """A filter's failure is reported like a handler's."""
    cdef PollResult poll_result = (<UncheckedPoll>invoke_poll)(self)
    if poll_result != FAILED:
        return poll_result
    error = ccr_take_error()
    if not isinstance(error, Cancelled) and not post_to_causalities(self.context, error):
        self.report_unhandled(error)
    self.notify_state_change()
    self.listener.unregister_wait()
    return PENDING


cdef int clear_sole_reader(Persistent owner, Receiver receiver) except -1:
    cdef Port port
    for port in receiver.ports:
        if port.sole_reader == <void*>owner:
            port.sole_reader = NULL
    return 0


cdef int complete_promises_if_idle(Persistent self) except -1:
    if not self.state_changed and not (
        self.listener.storage != NULL and self.listener.storage.work_pending
    ):
        complete_idle_promises(self)
    return 0


cdef int complete_idle_promises(Persistent self) except -1:
    while self.due_promises:
        try_complete(self.due_promises.pop(), None, None)
    return 0


cdef class ActivationFactory:
    """A handler that may supply its own Persistent subclass. None selects the default."""

    cdef Persistent create_activation(self, RunQueue run_queue, Receiver receiver):
        return None
