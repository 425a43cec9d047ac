from cpython.ref cimport Py_XDECREF, Py_XINCREF

from ..base.csrc cimport *


# The result of polling a pattern.
cdef enum PollResult:
    FAILED = -1
    PENDING
    READY
    UNSATISFIABLE  # the pattern can never fire


# The state that only some waiters need. `capacity` wait nodes follow it in the same allocation.
ctypedef struct WaitStorage:
    ccr_timer timer
    ccr_timers* heap  # the heap in which `timer` may be armed
    ccr_time now  # read at most once per poll; 0 until then
    ccr_time deadline  # when to poll again without a notification
    ccr_wait_node* due_branch  # the branch that is ready at `deadline`, if any
    bint work_pending  # a deadline is set for items that have already arrived
    bint flush_requested  # a partial batch fires without waiting for more items
    void* wake_queue  # borrowed: the WakeQueue of a waiting asyncio task
    PyObject* blocking_site  # borrowed: the frame or body in which a task has blocked its thread
    ccr_wait_group* group  # the pattern's group, if it has been opened since `init_wait`
    Py_ssize_t capacity


cdef class Envelope:
    cdef object item
    cdef readonly object cause
    cdef readonly size_t port_id  # the id of its port
    cdef Py_ssize_t trace_id  # its id in a trace, or 0

    cdef object open(self)
    cdef bint send_reply(self, object value, object error) except -1


cdef class Pattern:
    cdef Py_ssize_t count_nodes(self) except -1
    cdef int init_wait_nodes(self, Waiter waiter, ccr_wait_node* nodes) except -1
    cdef PollResult try_fire(self, Waiter waiter, ccr_wait_node* nodes) except FAILED
    cdef object build_result(self, Waiter waiter, ccr_wait_node* nodes)
    cdef PyObject* get_branch_at(self, Py_ssize_t* offset) noexcept
    cdef bint has_handler(self) noexcept
    cdef object add_branch_index(self, Py_ssize_t offset, object value)
    cdef bint is_timer(self) noexcept
    cdef object create_closed_error(self)


cdef enum Role:
    CALLER  # the code that created the waiter is suspended on it
    LISTENER
    PERSISTENT_LISTENER


cdef class WaiterExtension:
    cdef list envelopes  # opened by the last `build_result`, or None
    cdef dict node_states  # state that patterns keep between polls, by node address
    cdef object delegate  # the body that an awaited arbiter's handler returned
    cdef object cause_token  # for `restore_cause`, if that handler's items have causes


cdef class Waiter:
    cdef ccr_wait wait
    cdef ccr_wait_node inline_node
    cdef WaitStorage* storage
    cdef Pattern pattern
    cdef WaiterExtension extension
    cdef void* owner  # borrowed: the owning task, or NULL; only `wait.wake` dereferences it
    cdef uint8_t role
    # These three fields belong to the driver, and are declared here to fill the padding.
    cdef uint8_t phase
    cdef ccr_flag in_use
    cdef ccr_parker parker

    cdef WaiterExtension ensure_extension(self)
    cdef WaitStorage* ensure_storage(self) except NULL
    cdef list take_envelopes(self)
    cdef object open_envelope(self, Envelope envelope)
    cdef ccr_wait_node* reserve_nodes(self, Py_ssize_t count) except NULL
    cdef void unregister_wait(self) noexcept
    cdef void release_resources(self) noexcept
    cdef ccr_time get_time(self) except -1
    cdef int set_poll_deadline(self, ccr_time deadline, ccr_wait_node* winner) except -1
    cdef int set_node_state(self, ccr_wait_node* node, object value) except -1
    cdef object get_node_state(self, ccr_wait_node* node)


cdef object create_migrated_error()
cdef PollResult disable_branch(ccr_wait_node* branch) except FAILED
cdef PyObject* get_waiter(ccr_wait* wait) noexcept
cdef int box_words(ccr_wait_node* branch) except -1
cdef bint send_replies(list envelopes, object value, object error) except -1
cdef bint have_causes(list envelopes) noexcept
cdef object adopt_causes(list envelopes, Pattern branch)
cdef int restore_cause(object token) except -1
cdef int fail_taken_requests(Waiter waiter, object error) except -1


# The functions below run for every message, so they are defined here for other modules to inline.

cdef inline int init_wait(Waiter waiter) except -1:
    """Initialize the wait nodes of the waiter's pattern."""
    cdef Py_ssize_t index, count = waiter.pattern.count_nodes()
    cdef ccr_wait_node* nodes = &waiter.inline_node if count == 1 else waiter.reserve_nodes(count)
    for index in range(count):
        ccr_wait_node_init(&nodes[index], &waiter.wait)
    waiter.wait.nodes = nodes
    waiter.wait.node_count = count
    return waiter.pattern.init_wait_nodes(waiter, nodes)


cdef inline PollResult poll_wait(Waiter waiter) except FAILED:
    """Try once to fire the pattern. The caller owns the wait: it is not armed."""
    if waiter.wait.winner != NULL:
        return READY
    ccr_wait_clear_notification(&waiter.wait)
    if waiter.storage != NULL:
        waiter.storage.now = 0
        waiter.storage.work_pending = False
        waiter.storage.deadline = CCR_NEVER
    return waiter.pattern.try_fire(waiter, waiter.wait.nodes)


cdef inline PollResult poll_or_register(Waiter waiter) except FAILED:
    """On PENDING, the wait is registered with its sources and can be armed. Else it is not."""
    cdef PollResult poll_result = poll_wait(waiter)
    if poll_result == PENDING and ccr_wait_link(&waiter.wait):
        poll_result = poll_wait(waiter)
    if poll_result != PENDING:
        unlink_wait(waiter)
    elif waiter.wait.notified_demand:
        ccr_wait_forward_notification(&waiter.wait)
    return poll_result


cdef inline void cancel_timer(Waiter waiter) noexcept:
    if waiter.storage != NULL and waiter.storage.heap != NULL:
        ccr_timers_cancel(waiter.storage.heap, &waiter.storage.timer)
        waiter.storage.heap = NULL


cdef inline void unlink_wait(Waiter waiter) noexcept:
    cancel_timer(waiter)
    ccr_wait_unlink(&waiter.wait)


cdef inline PyObject* get_winning_branch(Waiter waiter, ccr_wait_node** nodes) noexcept:
    cdef Py_ssize_t offset = waiter.wait.winner - waiter.wait.nodes
    cdef PyObject* branch = waiter.pattern.get_branch_at(&offset)
    nodes[0] = waiter.wait.winner - offset
    return branch


cdef inline object open_item(Waiter waiter, Py_ssize_t index):
    """Move the taken item at `index` out of the wait, and unwrap it."""
    cdef PyObject* entry = ccr_word_to_object(waiter.wait.items[index])
    waiter.wait.items[index] = 0
    if not is_envelope(<object>entry):
        return ccr_steal(entry)
    return waiter.open_envelope(<Envelope>ccr_steal(entry))


cdef inline void clear_winner(Waiter waiter) noexcept:
    """Release the taken items, so that a persistent pattern can fire again."""
    waiter.wait.winner = NULL
    while waiter.wait.item_count > 0:
        waiter.wait.item_count -= 1
        Py_XDECREF(ccr_word_to_object(waiter.wait.items[waiter.wait.item_count]))


cdef inline void reset_wait(Waiter waiter) noexcept:
    """Release everything but `pattern`, so that `init_wait` can be called again."""
    if waiter.wait.node_count > 0 or waiter.extension is not None:
        waiter.release_resources()


cdef inline ccr_time get_poll_deadline(Waiter waiter) noexcept:
    return waiter.storage.deadline if waiter.storage != NULL else CCR_NEVER


cdef inline bint is_envelope(object entry) noexcept:
    return ccr_has_direct_base(entry, <PyTypeObject*>Envelope)


cdef inline object unwrap_item(object entry):
    return (<Envelope>entry).item if is_envelope(entry) else entry


cdef inline PollResult to_poll_result(ccr_status status, ccr_wait_node* branch) except FAILED:
    if status == CCR_AGAIN:
        return PENDING
    if status == CCR_OK:
        return READY
    if status == CCR_NO_MEMORY:
        raise MemoryError
    return disable_branch(branch)


cdef inline bint holds_words(ccr_wait_node* node) noexcept:
    return (<ccr_port*>node.source).queue.holds_words


cdef inline PollResult try_branch(ccr_wait_node* branch) except FAILED:
    cdef PollResult poll_result = to_poll_result(ccr_wait_try(branch), branch)
    if poll_result == READY and branch.owner_takes:
        box_words(branch)
    return poll_result


cdef inline void retain_item(ccr_wait_node* node, ccr_word item) noexcept:
    """Incref an item under its queue's lock. `to_object` later steals that reference."""
    if not holds_words(node):
        Py_XINCREF(ccr_word_to_object(item))


cdef inline object to_object(ccr_wait_node* node, ccr_word item):
    """Box a word, or steal the reference to an object, according to the port of `node`."""
    if holds_words(node):
        return ccr_new_int_with_retry(item)
    return ccr_steal(ccr_word_to_object(item))
