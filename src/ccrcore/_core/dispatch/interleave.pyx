"""Interleave: a reader/writer lock over message handlers. `admission` selects the next branch.

An exclusive handler overlaps no other, and the teardown handler starts after all others have ended.
`extend` only appends to `new_rules`; the thread that owns the wait moves those into `rules`. Each
rule that is not a teardown holds one sequencing count on each of its ports until it is removed.
"""

cimport cython

import weakref

from ..base.csrc cimport *
from ..port.envelopes cimport fail_requests
from ..port.port cimport Port
from ..port.receivers cimport Receiver
from ..task.lifecycle cimport RUNNING, WAITING_FOR_ACTIVATION
from ..wait.awaiter cimport NO_ARGUMENTS, Waitable
from ..wait.bodies cimport as_waitable
from ..wait.waiter cimport reset_wait
from .admission cimport *
from .persistent cimport Call, Persistent, clear_sole_reader, sleep_before_alloc_retry


@cython.final
@cython.trashcan(True)
cdef class LiveInterleave(Persistent):
    """The task of an interleave. It ends as its teardown handler does, or else with None."""

    cdef list rules
    # The object's critical section guards `new_rules` and `node_count`.
    cdef list new_rules  # None once it has stopped
    cdef Py_ssize_t node_count
    cdef bint tearing_down

    def extend(self, *, exclusive=(), concurrent=(), teardown=()):
        """Adds branches."""
        self.count_nodes()
        add_branches(self, validate_branches(exclusive, concurrent, teardown))

    cdef int handle_state_change(self) except -1:
        if self.new_rules and not self.tearing_down:
            apply_new_rules(self)
        return Persistent.handle_state_change(self)

    cdef int resume(self) except -1:
        return Task.resume(self) if self.state == RUNNING else Persistent.resume(self)

    cdef Call take_call(self):
        cdef PyObject* rule = (<Admission>self.listener.pattern).chosen_rule
        if (<Rule>rule).group == TEARDOWN:  # the listener keeps its items until it runs
            self.tearing_down = True
            ccr_flag_set(&self.stopping, True)
            return None
        cdef Call call = Persistent.take_call(self)
        call.is_exclusive = (<Rule>rule).group == EXCLUSIVE
        if not call.is_exclusive and (<Rule>rule).limit < PY_SSIZE_T_MAX:
            call.rule = <Rule>rule
            ccr_counter_add(&(<Rule>rule).running_count, 1)
        return call

    cdef int on_call_ended(self, Call call) except -1:
        if call.rule is not None:
            ccr_counter_add(&(<Rule>call.rule).running_count, -1)
            call.rule = None
        return 0

    cdef int finish_shutdown(self) except -1:
        cdef Rule rule
        with cython.critical_section(self):
            unapplied_rules, self.new_rules = self.new_rules, None
        self.rules += unapplied_rules
        for rule in self.rules:
            if rule.group != TEARDOWN:
                add_sequencing_count(rule, -1)
            if isinstance(rule.branch, Receiver):
                clear_sole_reader(self, <Receiver>rule.branch)
        if not self.tearing_down:
            return Persistent.finish_shutdown(self)
        self.cached_call = None
        self.change_state(WAITING_FOR_ACTIVATION, RUNNING)  # pairs with `request_cancel`
        if self.cancel_requested:
            ccr_flag_set(&self.cancel_pending, True)
        return self.run_winner()

    cdef int store_outcome(self, object value, object error, bint retrieved) except -1:
        cdef Rule rule
        for rule in self.rules if self.tearing_down else ():
            for port in getattr(rule.branch, "ports", ()):
                fail_requests(
                    &(<Port>port).native.queue, "the request was left behind by a teardown"
                )
        self.rules = []
        return Persistent.store_outcome(self, value, error, retrieved)

    cdef int request_cancel(self) except -1:
        Persistent.request_cancel(self)
        return Task.request_cancel(self) if self.state == RUNNING else 0


cdef int add_branches(LiveInterleave self, list branches) except -1:
    cdef Py_ssize_t count = count_all_nodes(branches)
    cdef Rule rule
    rules = [new_rule(group, branch) for group, branch in branches]
    with cython.critical_section(self):
        is_active = self.new_rules is not None and not self.stopping
        fits = self.node_count + count <= CCR_MAX_NODES
        if is_active and fits:
            self.node_count += count
            self.new_rules.extend(rules)
            self.notify_state_change()
            return 0
    for rule in rules:
        if rule.group != TEARDOWN:
            add_sequencing_count(rule, -1)
    raise create_branch_limit_error() if is_active else RuntimeError("this interleave has stopped")


cdef int apply_new_rules(LiveInterleave self) except -1:
    cdef Py_ssize_t count = 0
    with cython.critical_section(self):
        added_rules, self.new_rules = self.new_rules, []
    try:
        for rule in added_rules:
            if not append_rule(<Admission>self.listener.pattern, self.listener, rule):
                break
            self.rules.append(rule)
            count += 1
    except MemoryError:
        pass  # `rebuild_wait` retries the allocation
    return rebuild_wait(self, added_rules[count:]) if count < len(added_rules) else 0


cdef int rebuild_wait(LiveInterleave self, list added_rules) except -1:
    """Starts a new wait with the new rules, keeping old deadlines and filter positions."""
    cdef Rule rule
    cdef ccr_wait_node* node
    cdef Py_ssize_t index, freed_node_count = 0
    kept_rules, node_states = [], []
    cdef bint has_closed_rule = (<Admission>self.listener.pattern).has_closed_rule
    self.listener.unregister_wait()  # so that no poster accesses the nodes
    for rule in self.rules:
        if rule.is_exhausted or rule.is_closed:
            add_sequencing_count(rule, -1)
            has_closed_rule |= rule.is_closed
            freed_node_count += rule.branch.count_nodes()
            continue
        kept_rules.append(rule)
        for index in range(rule.branch.count_nodes()):
            node = &self.listener.wait.nodes[rule.offset + index]
            node_states.append((rule, index, node.argument, node.partial))
    with cython.critical_section(self):
        self.node_count -= freed_node_count
    self.rules = kept_rules + added_rules
    while True:
        reset_wait(self.listener)
        try:
            admission = create_admission(self.rules)
            admission.has_closed_rule = has_closed_rule
            if admission.indexed_rules is not None:  # capacity for `append_rule`
                self.listener.reserve_nodes(2 * admission.node_count)
            self.set_pattern(admission)
            break
        except MemoryError:  # there is no caller to raise to, and the old wait is gone
            sleep_before_alloc_retry()
    for rule, index, argument, partial in node_states:
        node = &self.listener.wait.nodes[rule.offset + index]
        if node.kind == CCR_NODE_NONE or node.kind == CCR_NODE_UNSEEN:
            node.argument, node.partial = argument, partial
    if admission.indexed_rules is not None:
        open_index(admission, self.listener)
    return 0


cdef Task activate_interleave(RunQueue run_queue, Interleave interleave):
    cdef LiveInterleave task = LiveInterleave.__new__(LiveInterleave)
    run_queue.pool.check_open()
    branches = interleave.branches.copy()
    task.limit = PY_SSIZE_T_MAX
    task.node_count = count_all_nodes(branches)
    task.rules = [new_rule(group, branch) for group, branch in branches]
    task.new_rules = []
    task.init_persistent(run_queue, create_admission(task.rules))
    reference = weakref.ref(task)
    with cython.critical_section(interleave):
        interleave.task_reference = reference
    task.start_listening()
    return task


cdef object create_branch_limit_error():
    return ValueError(f"an interleave can wait on at most {<int>CCR_MAX_NODES} ports")


cdef Py_ssize_t count_all_nodes(list branches) except -1:
    cdef Py_ssize_t count = 0
    for _, branch in branches:
        count += (<Waitable?>branch).count_nodes()
    if count > CCR_MAX_NODES:
        raise create_branch_limit_error()
    return count


cdef list validate_branches(object exclusive, object concurrent, object teardown):
    cdef list branches = []
    for group, name, group_branches in (
        (EXCLUSIVE, "exclusive", exclusive),
        (CONCURRENT, "concurrent", concurrent),
        (TEARDOWN, "teardown", teardown),
    ):
        for branch in [group_branches] if isinstance(group_branches, Waitable) else group_branches:
            if group == TEARDOWN:
                branch = as_waitable(branch)
            elif not isinstance(branch, Receiver):
                raise TypeError(
                    f"each {name} branch must be a receive, batch, join, gather or align, "
                    f"not {type(branch).__name__}"
                )
            (<Waitable>branch).claim_for_use(group != TEARDOWN)
            branches.append((group, branch))
    return branches


@cython.final
@cython.no_gc_clear
@cython.trashcan(True)
cdef class Interleave(Arbiter):
    """What `interleave` returns."""

    def extend(self, *, exclusive=(), concurrent=(), teardown=()):
        """Adds branches to it, or, once it has been activated, to its latest activation."""
        self.count_nodes()
        branches = validate_branches(exclusive, concurrent, teardown)
        with cython.critical_section(self):
            reference = self.task_reference
        if reference is None:
            self.branches.extend(branches)
        elif (task := reference()) is None:
            raise RuntimeError("this interleave has stopped")
        else:
            add_branches(task, branches)

    def __repr__(self):
        return "interleave(...)"


def interleave(*, exclusive=(), concurrent=(), teardown=()):
    """Runs exclusive handlers alone and concurrent ones together, in order, until a teardown."""
    cdef Interleave arbiter = Interleave.__new__(Interleave)
    arbiter.branches = validate_branches(exclusive, concurrent, teardown)
    count_all_nodes(arbiter.branches)
    arbiter.persistent = True
    arbiter.finish_init("interleave", 1, None, NO_ARGUMENTS)
    return arbiter
