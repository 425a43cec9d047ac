"""Selects the branch of an interleave that runs next.

While an interleave is active, its ports assign sequence numbers to their items from one counter.
The ready branch with the lowest sequence number is admitted first, and while that branch must wait,
no other is admitted. A ready teardown precedes them all.

With fewer than MIN_INDEXED_RULES branches, each poll scans all of them. With more, the first
admission opens a `ccr_ready_index`, in which a branch is either armed as a child wait or in a heap
ordered by sequence number. `unregister_wait` closes the index, and scanning resumes until the next
admission.
"""

cimport cython
from cpython.list cimport PyList_GET_ITEM

from ..port.port cimport Port
from ..port.receivers cimport Receiver
from ..wait.waiter cimport UNSATISFIABLE, FAILED, PENDING, READY, PollResult
from .persistent cimport Persistent

cdef Py_ssize_t MIN_INDEXED_RULES = 16


@cython.final
@cython.no_gc_clear
cdef class Rule:
    """The state of one branch in one activation of an interleave."""


cdef Rule new_rule(BranchGroup group, Waitable branch):
    cdef Rule rule = Rule.__new__(Rule)
    rule.group, rule.branch = group, branch
    if group != TEARDOWN:
        rule.is_one_shot = (<Receiver>branch).persist_given and not (<Receiver>branch).persistent
        rule.limit = (<Receiver>branch).concurrency or PY_SSIZE_T_MAX
        add_sequencing_count(rule, 1)
    return rule


cdef int add_sequencing_count(Rule rule, int change) except -1:
    for port in (<Receiver>rule.branch).ports:
        ccr_queue_add_sequencing_count(&(<Port>port).native.queue, change)
    return 0


@cython.final
@cython.no_gc_clear
cdef class Admission(Pattern):
    """The pattern of an active interleave. It is mutable, so it serves only one waiter."""

    def __dealloc__(self):
        ccr_index_destroy(&self.index)

    def __repr__(self):
        return "interleave(...)"

    cdef Py_ssize_t count_nodes(self) except -1:
        return self.node_count

    cdef int init_wait_nodes(self, Waiter waiter, ccr_wait_node* nodes) except -1:
        cdef Rule rule
        cdef Py_ssize_t index
        for rule in self.teardown_rules + self.handler_rules:
            rule.branch.init_wait_nodes(waiter, nodes + rule.offset)
        for index in range(self.index.group.child_count):
            rule = self.indexed_rules[index]
            self.index.group.children[index].wait.nodes = nodes + rule.offset
            self.index.group.children[index].wait.node_count = rule.branch.count_nodes()
        return 0

    cdef PollResult try_fire(self, Waiter waiter, ccr_wait_node* nodes) except FAILED:
        cdef PollResult poll_result = admit_next(self, waiter, nodes)
        if self.index.group.parent != NULL:
            ccr_index_forward_notifications(&self.index)
        elif poll_result == READY and self.indexed_rules is not None:
            open_index(self, waiter)
        return poll_result

    cdef PyObject* get_branch_at(self, Py_ssize_t* offset) noexcept:
        offset[0] -= (<Rule>self.chosen_rule).offset
        return (<Rule>self.chosen_rule).branch.get_branch_at(offset)

    cdef object add_branch_index(self, Py_ssize_t offset, object value):
        offset -= (<Rule>self.chosen_rule).offset
        return (<Rule>self.chosen_rule).branch.add_branch_index(offset, value)


cdef inline PollResult admit_next(
    Admission self, Waiter waiter, ccr_wait_node* nodes
) except FAILED:
    cdef PyObject* rule
    cdef PollResult poll_result
    while True:
        poll_result = PENDING
        if not (<Persistent>waiter.owner).has_exclusive_call:
            poll_result = choose_earliest(self, waiter, nodes)
        elif self.index.group.parent != NULL:
            ccr_index_take_fired(&self.index)
        # Teardowns are polled last, to see one that was posted before the item or close just found.
        for index in range(len(self.teardown_rules)):
            rule = PyList_GET_ITEM(self.teardown_rules, index)
            if (<Rule>rule).branch.try_fire(waiter, nodes + (<Rule>rule).offset) == READY:
                self.chosen_rule = rule
                return READY
        if poll_result != READY:
            return poll_result
        if must_wait(<Rule>self.chosen_rule, <Persistent>waiter.owner):
            return PENDING
        if self.index.group.parent != NULL and self.index.heap_size > 0:
            if get_top_rule(self) == self.chosen_rule:
                ccr_group_detach_child(&self.index.group.children[self.index.heap[0].child])
        if try_admit_rule(<Rule>self.chosen_rule, waiter, nodes + (<Rule>self.chosen_rule).offset):
            return READY


cdef inline bint must_wait(Rule rule, Persistent owner) noexcept:
    return rule.running_count >= rule.limit or (rule.group == EXCLUSIVE and owner.running_count > 0)


cdef inline bint try_admit_rule(Rule rule, Waiter waiter, ccr_wait_node* nodes) except -1:
    if rule.branch.try_fire(waiter, nodes) != READY:
        return False
    rule.is_exhausted = nodes.disabled = rule.is_one_shot
    return True


cdef inline uint64_t poll_rule(Rule rule, Waiter waiter, ccr_wait_node* nodes) except? 0:
    """Returns the sequence number of the rule's next call, or UINT64_MAX if it is not ready."""
    cdef PollResult poll_result = PENDING
    if not rule.is_exhausted:
        poll_result = (<Receiver>rule.branch).poll_ready(waiter, nodes)
    rule.is_closed = poll_result == UNSATISFIABLE
    if poll_result != READY:
        return UINT64_MAX
    return (<Receiver>rule.branch).get_sequence_number(waiter, nodes)


cdef PollResult choose_earliest(Admission self, Waiter waiter, ccr_wait_node* nodes) except FAILED:
    cdef bint is_indexed = self.index.group.parent != NULL
    cdef PyObject* rules = (
        <PyObject*>self.scanned_rules if is_indexed else <PyObject*>self.handler_rules
    )
    cdef PyObject* rule
    cdef uint64_t last_sequence_number, sequence_number, earliest
    cdef bint any_live, any_closed
    while True:
        last_sequence_number = ccr_queue_sequence_counter
        earliest = UINT64_MAX
        any_live, any_closed = False, False
        for index in range(len(<list>rules)):
            rule = PyList_GET_ITEM(<list>rules, index)
            sequence_number = poll_rule(<Rule>rule, waiter, nodes + (<Rule>rule).offset)
            any_closed |= (<Rule>rule).is_closed
            any_live |= not (<Rule>rule).is_closed and not (<Rule>rule).is_exhausted
            if sequence_number < earliest:
                earliest, self.chosen_rule = sequence_number, rule
        if is_indexed:
            earliest = choose_from_heap(self, waiter, earliest)
            any_live |= self.live_count > 0
        if earliest == UINT64_MAX:
            any_closed |= self.has_closed_rule
            return UNSATISFIABLE if any_closed and not any_live else PENDING
        # An item numbered during the scan may follow one that was posted to an already scanned
        # port.
        if earliest <= last_sequence_number:
            return READY


cdef uint64_t choose_from_heap(Admission self, Waiter waiter, uint64_t earliest) except? 0:
    """Replaces `chosen_rule`, whose sequence number is `earliest`, with an earlier indexed one."""
    cdef PyObject* rule
    cdef uint64_t sequence_number
    cdef bint wins_tie, has_deadline, was_pending
    ccr_index_reclaim_timed(&self.index)
    ccr_index_reclaim_skipped(&self.index)
    ccr_index_take_fired(&self.index)
    while self.index.heap_size > 0:
        rule = get_top_rule(self)
        was_pending, waiter.storage.work_pending = waiter.storage.work_pending, False
        sequence_number = poll_rule(<Rule>rule, waiter, waiter.wait.nodes + (<Rule>rule).offset)
        has_deadline = waiter.storage.work_pending
        waiter.storage.work_pending |= was_pending
        if sequence_number == self.index.heap[0].sequence_number:
            wins_tie = (
                sequence_number == earliest
                and (<Rule>rule).priority < (<Rule>self.chosen_rule).priority
            )
            if sequence_number < earliest or wins_tie:
                earliest, self.chosen_rule = sequence_number, rule
            break
        if sequence_number != UINT64_MAX:
            ccr_index_set_top_sequence_number(&self.index, sequence_number)
        elif (<Rule>rule).is_closed or (<Rule>rule).is_exhausted:
            ccr_index_discard_top(&self.index)
            self.live_count -= 1
            self.has_closed_rule |= (<Rule>rule).is_closed
        else:
            ccr_index_arm_top(&self.index, has_deadline)
    return earliest


cdef inline PyObject* get_top_rule(Admission self) noexcept:
    return PyList_GET_ITEM(self.indexed_rules, self.index.heap[0].child)


cdef void open_index(Admission self, Waiter waiter) noexcept:
    self.live_count = len(self.indexed_rules)
    ccr_index_open(&self.index, &waiter.wait, (<Rule>PyList_GET_ITEM(self.indexed_rules, 0)).offset)
    waiter.storage.group = &self.index.group


cdef Admission create_admission(list rules):
    cdef Admission admission = Admission.__new__(Admission)
    cdef Rule rule
    admission.teardown_rules = [rule for rule in rules if rule.group == TEARDOWN]
    admission.handler_rules = [rule for rule in rules if rule.group != TEARDOWN]
    cdef Py_ssize_t node_count = sum([rule.branch.count_nodes() for rule in rules])
    if len(admission.handler_rules) >= MIN_INDEXED_RULES and node_count < CCR_MAX_NODES:
        build_index(admission)
    if admission.indexed_rules is not None:
        # A sourceless first node makes `start_listening` submit a poll, which the heap may need.
        admission.node_count = 1
        rules = admission.teardown_rules + admission.scanned_rules + admission.indexed_rules
    for rule in rules:
        rule.offset = admission.node_count
        admission.node_count += rule.branch.count_nodes()
    return admission


cdef int count_reader(Admission self, Rule rule) except -1:
    for port in (<Receiver>rule.branch).ports:
        self.reader_counts[id(port)] = self.reader_counts.get(id(port), 0) + 1
    return 0


cdef bint is_sole_reader(Admission self, Rule rule) except -1:
    for port in (<Receiver>rule.branch).ports:
        if self.reader_counts[id(port)] > 1:
            return False
    return True


cdef int build_index(Admission self) except -1:
    cdef Rule rule
    scanned_rules, indexed_rules, self.reader_counts = [], [], {}
    for rule in self.handler_rules:
        count_reader(self, rule)
    for priority, rule in enumerate(self.handler_rules):
        rule.priority = priority
        (indexed_rules if is_sole_reader(self, rule) else scanned_rules).append(rule)
    if len(indexed_rules) >= MIN_INDEXED_RULES:
        if not ccr_index_init(&self.index, len(indexed_rules), 2 * len(indexed_rules)):
            raise MemoryError
        self.scanned_rules, self.indexed_rules = scanned_rules, indexed_rules
    return 0


cdef bint append_rule(Admission self, Waiter waiter, Rule rule) except -1:
    """Adds a rule to the open index. After False or an exception, `self` must be replaced."""
    cdef Py_ssize_t index, count = rule.branch.count_nodes()
    cdef ccr_wait_node* nodes = waiter.wait.nodes + self.node_count
    if (self.index.group.parent == NULL or rule.group == TEARDOWN
            or self.index.group.child_count == self.index.capacity
            or self.node_count + count > min(waiter.storage.capacity, CCR_MAX_NODES // 2)):
        return False
    count_reader(self, rule)
    if not is_sole_reader(self, rule):
        return False
    for index in range(count):
        ccr_wait_node_init(&nodes[index], &waiter.wait)
    rule.branch.init_wait_nodes(waiter, nodes)
    rule.offset, rule.priority = self.node_count, len(self.handler_rules)
    self.handler_rules.append(rule)
    self.indexed_rules.append(rule)
    for index in range(count):
        (<Persistent>waiter.owner).runs_python |= nodes[index].owner_takes
    ccr_index_append(&self.index, nodes, count)
    self.node_count += count
    self.live_count += 1
    return True
