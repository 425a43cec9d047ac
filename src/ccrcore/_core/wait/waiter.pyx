"""The owner's side of the matching engine.

A Pattern is an immutable description of what to wait for. A Waiter holds the state of one wait for
a Pattern. Tasks, threads and event loops differ only in the callback `wait.wake`.

A Waiter holds one reference to each of the first `wait.item_count` taken items that is not NULL,
and to the item of each send node that has not won.
"""

cimport cython
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.string cimport memset

from ..common.causes import current_cause, merge_causes
from ..common.exceptions import Closed

from ..base.arguments cimport create_uninitialized_error
from ..base.clock cimport get_thread_time
from ..base.tracing cimport record_take

cdef object set_cause = current_cause.set, reset_cause = current_cause.reset


@cython.trashcan(True)
cdef class Envelope:
    """Wraps a port's item with metadata. `is_envelope` recognizes direct subclasses only."""

    cdef object open(self):
        """Return the item to the receiver that has taken this envelope."""
        if self.trace_id != 0 and ccr_tracing:
            record_take(self.trace_id)
        return self.item

    cdef bint send_reply(self, object value, object error) except -1:
        """Complete the `ask` that posted the item. Return True if a requester gets the outcome."""
        return False


cdef bint send_replies(list envelopes, object value, object error) except -1:
    """Reply to each envelope, and clear the list. Return True if a requester gets the outcome."""
    cdef bint retrieved = False
    if envelopes is not None:
        for envelope in envelopes:
            retrieved |= (<Envelope>envelope).send_reply(value, error)
        ccr_clear_list(envelopes)
    return retrieved


cdef bint have_causes(list envelopes) noexcept:
    if envelopes is not None:
        for envelope in envelopes:
            if (<Envelope>envelope).cause is not None:
                return True
    return False


cdef object adopt_causes(list envelopes, Pattern branch):
    """Enter the items' causalities before a handler runs. Return a token for `restore_cause`."""
    cause = ccr_call_with_retry(merge_causes, <PyObject*>envelopes, <PyObject*>branch, NULL)
    return ccr_call_with_retry(set_cause, <PyObject*>cause, NULL, NULL)


cdef int restore_cause(object token) except -1:
    """Undo `adopt_causes` without running bytecode, in which a signal handler could raise."""
    try:
        ccr_call_with_retry(reset_cause, <PyObject*>token, NULL, NULL)
    except ValueError:  # the collector is closing an abandoned handler in another context
        pass
    except RuntimeError:  # an attempt that raised MemoryError has consumed the token
        outer = None if token.old_value is token.MISSING else token.old_value
        ccr_call_with_retry(set_cause, <PyObject*>outer, NULL, NULL)
    return 0


cdef int fail_taken_requests(Waiter waiter, object error) except -1:
    """After `build_result` has raised, fail each `ask` among the taken items, opened or not."""
    cdef PyObject* entry
    send_replies(waiter.take_envelopes(), None, error)
    for index in range(waiter.wait.item_count if isinstance(error, Exception) else 0):
        entry = ccr_word_to_object(waiter.wait.items[index])
        if entry != NULL and is_envelope(<object>entry):
            (<Envelope>entry).send_reply(None, error)
    return 0


cdef int box_words(ccr_wait_node* branch) except -1:
    """Convert the words among a branch's taken items to ints. Only the owner takes words."""
    cdef ccr_wait* wait = branch.wait
    cdef ccr_word* item = wait.items
    cdef uint32_t total = wait.item_count
    cdef ccr_wait_node* node
    cdef int index
    wait.item_count = 0  # counts only objects, in case an allocation fails
    for index in range(branch.span):
        node = branch + index
        for _ in range(total if branch.span == 1 else node.argument):
            if holds_words(node):
                number = ccr_new_int_with_retry(item[0])
                Py_INCREF(number)
                item[0] = ccr_object_to_word(number)
            item += 1
            wait.item_count += 1
    return 0


cdef class Pattern:
    cdef Py_ssize_t count_nodes(self) except -1:
        raise create_uninitialized_error(self)

    cdef int init_wait_nodes(self, Waiter waiter, ccr_wait_node* nodes) except -1:
        """Fill in `nodes`, each of which starts as a one-node branch with no source."""
        return 0

    cdef PollResult try_fire(self, Waiter waiter, ccr_wait_node* nodes) except FAILED:
        """If ready, move the items into the wait and set `wait.winner`."""
        return try_branch(nodes)

    cdef object build_result(self, Waiter waiter, ccr_wait_node* nodes):
        """Return the pattern's value after it has fired."""
        return None

    cdef PyObject* get_branch_at(self, Py_ssize_t* offset) noexcept:
        """Return the branch with the node at `offset`, and make `offset` relative to it."""
        return <PyObject*>self

    cdef bint has_handler(self) noexcept:
        return False

    cdef object add_branch_index(self, Py_ssize_t offset, object value):
        """Combine `value` with the index of the branch that has the node at `offset`."""
        return value

    cdef bint is_timer(self) noexcept:
        return False

    cdef object create_closed_error(self):
        return Closed(f"{self!r} can never fire: a port that it needs is closed")


cdef object create_migrated_error():
    return TypeError(
        "this queue cannot take part in a choice, a join or any other arbiter: it runs on the "
        "standard class's methods, because a subclass overrides a hook such as _put, or an "
        "internal such as mutex or queue has been used"
    )


cdef PollResult disable_branch(ccr_wait_node* branch) except FAILED:
    """Disable `branch`. The first time, raise TypeError if one of its queues has migrated."""
    cdef int index
    if not branch.disabled:
        branch.disabled = True
        for index in range(branch.span):
            if (<ccr_port*>branch[index].source).queue.migrated:
                raise create_migrated_error()
    return UNSATISFIABLE


cdef WaitStorage* reserve_storage(Waiter waiter, Py_ssize_t node_count) except NULL:
    cdef WaitStorage* storage = waiter.storage
    if storage == NULL or storage.capacity < node_count:
        storage = <WaitStorage*>ccr_alloc(sizeof(WaitStorage) + node_count * sizeof(ccr_wait_node))
        if storage == NULL:
            raise MemoryError
        memset(storage, 0, sizeof(WaitStorage))
        storage.capacity = node_count
        storage.deadline = CCR_NEVER
        storage.timer.wait = &waiter.wait
        ccr_free(waiter.storage)
        waiter.storage = storage
    return storage


cdef inline void close_group(Waiter waiter) noexcept:
    if waiter.storage != NULL and waiter.storage.group != NULL:
        ccr_group_close(waiter.storage.group)
        waiter.storage.group = NULL


cdef void release_nodes(Waiter waiter) noexcept:
    cdef ccr_wait* wait = &waiter.wait
    cdef ccr_wait_node* node
    close_group(waiter)
    unlink_wait(waiter)
    while wait.node_count > 0:
        wait.node_count -= 1
        node = &wait.nodes[wait.node_count]
        if node.kind == CCR_NODE_SEND and node != wait.winner and not holds_words(node):
            Py_XDECREF(ccr_word_to_object(node.argument))
    clear_winner(waiter)


@cython.final
cdef class WaiterExtension:
    """The rarely used fields of a Waiter."""


# The wait nodes point into the ports of `pattern`, so the collector must not clear `pattern`.
@cython.no_gc_clear
cdef class Waiter:
    def __cinit__(self):
        ccr_wait_init(&self.wait)

    def __dealloc__(self):
        release_nodes(self)
        ccr_wait_trim(&self.wait)
        ccr_free(self.storage)

    cdef WaiterExtension ensure_extension(self):
        if self.extension is None:
            self.extension = <WaiterExtension>ccr_call_with_retry(WaiterExtension, NULL, NULL, NULL)
        return self.extension

    cdef WaitStorage* ensure_storage(self) except NULL:
        return reserve_storage(self, 0)

    cdef list take_envelopes(self):
        """Remove and return the opened envelopes, or None if there are none."""
        if self.extension is None or not self.extension.envelopes:
            return None
        envelopes, self.extension.envelopes = self.extension.envelopes, None
        return envelopes

    cdef object open_envelope(self, Envelope envelope):
        if self.ensure_extension().envelopes is None:
            self.extension.envelopes = ccr_new_list_with_retry(0)
        ccr_append_with_retry(self.extension.envelopes, envelope)
        return envelope.open()

    cdef ccr_wait_node* reserve_nodes(self, Py_ssize_t count) except NULL:
        return <ccr_wait_node*>(reserve_storage(self, count) + 1)

    cdef void unregister_wait(self) noexcept:
        """Unlink the wait from its sources and its timer: only `ccr_wait_notify` wakes it now."""
        close_group(self)
        unlink_wait(self)
        ccr_wait_clear_notification(&self.wait)
        if self.storage != NULL:
            self.storage.deadline = CCR_NEVER

    cdef void release_resources(self) noexcept:
        release_nodes(self)
        if self.wait.item_capacity > 16:
            ccr_wait_trim(&self.wait)
        if self.storage != NULL:
            self.storage.deadline = CCR_NEVER
        if self.extension is not None:
            self.extension = None

    cdef ccr_time get_time(self) except -1:
        cdef WaitStorage* storage = self.ensure_storage()
        if storage.now == 0:
            storage.now = get_thread_time()
        return storage.now

    cdef int set_poll_deadline(self, ccr_time deadline, ccr_wait_node* winner) except -1:
        cdef WaitStorage* storage = self.ensure_storage()
        storage.work_pending |= winner == NULL
        if deadline < storage.deadline:
            storage.deadline, storage.due_branch = deadline, winner
        return 0

    cdef int set_node_state(self, ccr_wait_node* node, object value) except -1:
        if self.ensure_extension().node_states is None:
            self.extension.node_states = {}
        self.extension.node_states[<size_t>node] = value
        return 0

    cdef object get_node_state(self, ccr_wait_node* node):
        if self.extension is None or self.extension.node_states is None:
            return None
        return self.extension.node_states.get(<size_t>node)


cdef Waiter sample_waiter = Waiter()
cdef Py_ssize_t wait_offset = <char*>&sample_waiter.wait - <char*><PyObject*>sample_waiter


cdef PyObject* get_waiter(ccr_wait* wait) noexcept:
    return ccr_container(wait, wait_offset)
