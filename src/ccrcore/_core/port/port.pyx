"""Ports, and the arbiter that posts to one.

A queue entry owns one reference, to an item or to its Envelope, unless the queue `holds_words`. A
`capacity` of 0 means that `__init__` has not run, and `count_nodes` raises in that case.
"""

cimport cython
from cpython.ref cimport Py_DECREF, Py_INCREF, Py_XDECREF

from ..common.exceptions import Closed, Deadlock, Dropped
from .deferred_asks import ask_chains, defer_ask, get_chain_key

from ..base.arguments cimport create_uninitialized_error, to_count, to_timeout, to_word
from ..base.pool cimport is_event_loop_running
from ..base.run_state cimport ccr_closing_count
from ..task.promise cimport try_complete
from ..task.scope cimport get_current_queue
from ..task.task cimport Task
from ..wait.arbiter cimport Arbiter
from ..wait.awaiter cimport (
    FAST_PATH_FAILED, FIRED, NO_ARGUMENTS, NO_FAST_PATH, NOT_READY, FastPathResult, WaitOwner,
)
from ..wait.blocking cimport block_on, raise_if_cancelled
from ..wait.deadlocks cimport runners_by_reader
from ..wait.waiter cimport (
    CALLER, UNSATISFIABLE, FAILED, PENDING, READY, Envelope, PollResult, is_envelope, open_item,
    to_poll_result,
)
from .envelopes cimport (
    FOREGROUND, Provenance, Request, fail_requests, get_cause_for_port, get_poster_provenance,
    new_caused_entry, new_request, tag_timer_entry,
)
from .iterators cimport create_iterator, create_take_many

cdef tuple overflow_names = ("wait", "drop_oldest", "drop_newest")


@cython.trashcan(True)
cdef class Port(Waitable):
    """A first-in, first-out queue of messages, for any number of threads and tasks."""

    def __init__(self, capacity=None, *, overflow="wait", name=None):
        cdef int64_t queue_capacity = CCR_UNBOUNDED
        cdef int policy = WAIT
        if capacity is not None:
            queue_capacity = to_count(capacity, "capacity", CCR_UNBOUNDED)
        if overflow is not overflow_names[WAIT]:
            if overflow not in overflow_names:
                raise ValueError(f"overflow must be one of {overflow_names}, not {overflow!r}")
            policy = overflow_names.index(overflow)
        if name is not None and not isinstance(name, str):
            raise TypeError(f"name must be a str, not {type(name).__name__}")
        with cython.critical_section(self):
            if self.native.queue.capacity != 0:
                raise RuntimeError("this Port's __init__ has already run")
            self.name = name
            self.native.queue.overflow = policy
            self.native.queue.capacity = queue_capacity

    def __dealloc__(self):
        drop_entries(self)
        ccr_queue_destroy(&self.native.queue)

    def post(self, item, timeout=None):
        """Adds an item. Blocks only while the port is full."""
        cdef ccr_time duration = to_timeout(timeout)
        if ccr_tracking_causes or ccr_tracing or ccr_closing_count > 0:
            post_entry(self, wrap_item(self, item), duration)
        else:
            post_entry(self, item, duration)

    def try_post(self, item):
        """Adds an item without blocking. Returns whether it was added."""
        cdef PostResult result = try_post_entry(self, wrap_item(self, item))
        if result == PORT_CLOSED:
            raise self.create_closed_error()
        return result == ADDED

    def _try_post_caused(self, item, cause):
        if self.native.queue.holds_words:
            return False
        entry = new_caused_entry(self, self.name, item, cause, FOREGROUND)
        return try_post_entry(self, entry) == ADDED

    def send(self, item):
        """Returns an arbiter that adds the item once the port has a free slot."""
        self.count_nodes()
        return new_send(self, wrap_item(self, item))

    def _send_envelope(self, Envelope envelope not None):
        self.count_nodes()
        return new_send(self, envelope)

    def ask(self, item, timeout=None):
        """Posts a request, and returns a task that completes with its handler's outcome."""
        cdef ccr_time duration = to_timeout(timeout)
        cdef Request request = new_request(self, self.name, item)
        cdef Task reply = request.reply
        if is_reader_blocked_by_caller(self) or (
                runners_by_reader and get_reader_runner(self) is not None):
            reply.ensure_extension().responder = self.sole_reader
        try:
            post_request(self, request, duration)
        except BaseException:
            try_complete(reply, None, None)  # the caller gets the exception, so skip reporting
            raise
        return reply

    def take(self, timeout=None):
        """Removes the oldest item, blocking until there is one."""
        cdef ccr_time duration = to_timeout(timeout)
        cdef PyObject* item
        raise_if_cancelled()
        if try_take_item(self, &item) == CCR_OK:
            return ccr_steal(item)
        return block_on(self, duration)

    def try_take(self, default=None):
        """Removes the oldest item, or returns `default` if there is none yet."""
        cdef PyObject* item
        cdef ccr_status status = try_take_item(self, &item)
        if status == CCR_OK:
            return ccr_steal(item)
        self.count_nodes()
        if status == CCR_CLOSED:
            raise self.create_closed_error()
        return default

    def take_many(self, limit, timeout=None):
        """Blocks until there is an item, then removes up to `limit` items."""
        cdef Waitable waitable = create_take_many(self, to_count(limit, "limit", CCR_UNBOUNDED))
        raise_if_cancelled()
        return block_on(waitable, to_timeout(timeout))

    def close(self):
        """Rejects further posts. The remaining items can still be taken."""
        self.count_nodes()
        ccr_port_close(&self.native)
        fail_requests_if_abandoned(self)

    def clear(self):
        """Drops the queued items, and returns their count."""
        cdef Py_ssize_t count = 0, length = Port.__len__(self)
        while count < length and drop_oldest(self, "cleared from"):
            count += 1
        return count

    @property
    def closed(self):
        self.count_nodes()
        return ccr_queue_is_closed(&self.native.queue)

    @property
    def dropped(self):
        """The number of items that the overflow policy has dropped."""
        self.count_nodes()
        return self.drop_count

    @property
    def capacity(self):
        self.count_nodes()
        return None if self.native.queue.capacity == CCR_UNBOUNDED else self.native.queue.capacity

    @property
    def overflow(self):
        self.count_nodes()
        return overflow_names[self.native.queue.overflow]

    def __len__(self):
        self.count_nodes()
        return ccr_queue_length(&self.native.queue)

    def __bool__(self):
        return True

    def __iter__(self):
        return create_iterator(self, False)

    def __aiter__(self):
        return create_iterator(self, True)

    def __repr__(self):
        if self.native.queue.capacity == 0:
            return object.__repr__(self)
        name = f"at {id(self):#x}" if self.name is None else repr(self.name)
        return f"<{type(self).__name__} {name}>"

    cdef Py_ssize_t count_nodes(self) except -1:
        if self.native.queue.capacity == 0:
            raise create_uninitialized_error(self)
        return 1

    cdef int init_wait_nodes(self, Waiter waiter, ccr_wait_node* nodes) except -1:
        nodes.kind = CCR_NODE_ONE
        register_reader(self, waiter, nodes)
        return 0

    cdef FastPathResult try_fast_path(self, PyObject** value) except FAST_PATH_FAILED:
        return FIRED if try_take_item(self, value) == CCR_OK else NOT_READY

    cdef object build_result(self, Waiter waiter, ccr_wait_node* nodes):
        return open_item(waiter, 0)

    cdef object create_closed_error(self):
        return Closed(f"{self!r} is closed")


cdef Port as_port(object port, str name):
    if not isinstance(port, Port):
        raise TypeError(f"{name} must be a Port, not {type(port).__name__}")
    (<Port>port).count_nodes()
    return <Port>port


cdef Port as_source(object source, str name):
    """Returns `source` if it is a port, or the take-only port of a drop-in queue."""
    if not isinstance(source, Port) and hasattr(type(source), "_as_port"):
        source = source._as_port()
    return as_port(source, name)


cdef int check_items_visible(Port port, str arbiter_name) except -1:
    if port.native.queue.holds_tokens:
        raise TypeError(
            f"{arbiter_name} needs items in order of arrival, so it cannot use a {port.name}"
        )
    return 0


cdef inline ccr_status try_take_item(Port port, PyObject** item) except? CCR_NO_MEMORY:
    cdef ccr_word word
    record_other_reader(port)
    cdef ccr_status status = ccr_port_take(&port.native, &word)
    if status == CCR_OK:
        item[0] = ccr_word_to_object(word)
        if port.native.queue.holds_words:
            item[0] = new_int(word)
        elif is_envelope(<object>item[0]):
            open_without_handler(item)
    return status


cdef PyObject* new_int(ccr_word word) except NULL:
    number = ccr_new_int_with_retry(word)
    Py_INCREF(number)
    return <PyObject*>number


cdef int open_without_handler(PyObject** item) except -1:
    cdef Envelope envelope = <Envelope>ccr_steal(item[0])
    envelope.send_reply(None, None)
    opened = envelope.open()
    Py_INCREF(opened)
    item[0] = <PyObject*>opened
    return 0


cdef object wrap_item(Port port, object item):
    """Returns the entry to post for `item`: the item itself, a word or an envelope."""
    if port.native.queue.holds_words:
        return to_word(item)
    cause = get_cause_for_port(port)
    cdef Provenance provenance = get_poster_provenance()
    if cause is None and not ccr_tracing and provenance == FOREGROUND:
        return item
    return new_caused_entry(port, port.name, item, cause, provenance)


cdef object wrap_timer_item(object entry, Port port, object item, Py_ssize_t epoch):
    """Returns the entry for a timer to post, with the cause of its initial `entry`."""
    if not is_envelope(entry) and (ccr_closing_count == 0 or port.native.queue.holds_words):
        return item
    cause = (<Envelope>entry).cause if is_envelope(entry) else None
    entry = new_caused_entry(port, port.name, item, cause, FOREGROUND)
    if ccr_closing_count > 0:
        tag_timer_entry(entry, epoch)
    return entry


cdef void add_reader(Port port) noexcept:
    ccr_counter_add(&port.reader_count, 1)


cdef int remove_reader(Port port) except -1:
    if (ccr_counter_add(&port.reader_count, -1) == 0 and not port.native.queue.holds_words
            and ccr_wait_list_is_empty(&port.native.takers)):
        port.sole_reader = <void*>READERS_STOPPED
        ccr_counter_add(&port.reader_count, 0)  # orders that store before the closed check
    return fail_requests_if_abandoned(port)


cdef int fail_requests_if_abandoned(Port port) except -1:
    """`close` and `remove_reader` each store and then call this, so the later sees both stores."""
    if (ccr_queue_is_closed(&port.native.queue) and port.reader_count == 0
            and port.sole_reader == <void*>READERS_STOPPED):
        fail_requests(&port.native.queue, "the port is closed, and its last arbiter has stopped")
    return 0


cdef inline ccr_word entry_to_word(Port port, object entry) except? 0:
    """Returns the value for the queue to store: a word, or a new reference to `entry`."""
    if port.native.queue.holds_words:
        return to_word(entry)
    Py_INCREF(entry)
    return ccr_object_to_word(entry)


cdef PostResult try_post_entry(Port port, object entry) except POST_FAILED:
    """Adds an entry without waiting, as the port's overflow policy allows."""
    cdef ccr_status status
    while True:
        status = ccr_port_post(&port.native, entry_to_word(port, entry))
        if status == CCR_OK:
            return ADDED
        if not port.native.queue.holds_words:
            Py_DECREF(entry)
        if status == CCR_NO_MEMORY:
            raise MemoryError
        if status == CCR_CLOSED:
            return PORT_CLOSED
        port.count_nodes()
        if port.native.queue.overflow == WAIT:
            return FULL
        if port.native.queue.overflow == DROP_NEWEST:
            ccr_counter_add(&port.drop_count, 1)
            fail_dropped_request(entry, port, "dropped by")
            return DROPPED
        if drop_oldest(port, "dropped by"):
            ccr_counter_add(&port.drop_count, 1)


cdef bint drop_oldest(Port port, str action) except -1:
    cdef ccr_word word
    if ccr_port_take(&port.native, &word) != CCR_OK:
        return False
    if not port.native.queue.holds_words:
        fail_dropped_request(ccr_steal(ccr_word_to_object(word)), port, action)
    return True


cdef int fail_dropped_request(object entry, Port port, str action) except -1:
    if type(entry) is Request:
        (<Request>entry).send_reply(None, Dropped(f"the request was {action} {port!r}"))
    return 0


cdef inline int post_entry(Port port, object entry, ccr_time timeout) except -1:
    if not port.native.queue.holds_words:
        ccr_incref_shared(entry)
        if ccr_port_post(&port.native, ccr_object_to_word(entry)) == CCR_OK:
            return 0
        Py_DECREF(entry)
    return post_entry_slow(port, entry, timeout)


cdef int post_entry_slow(Port port, object entry, ccr_time timeout) except -1:
    cdef PostResult result = try_post_entry(port, entry)
    if result == PORT_CLOSED:
        raise port.create_closed_error()
    if result == FULL:
        send = new_send(port, entry)
        (<Send>send).has_timeout = timeout != CCR_NEVER
        block_on(<Send>send, timeout)
    return 0


cdef inline int post_request(Port port, Request request, ccr_time timeout) except -1:
    """On an event loop's thread, a task waits for the free slot instead of the caller."""
    if port.native.queue.capacity == CCR_UNBOUNDED:
        return post_entry(port, request, timeout)
    cdef bint has_earlier_asks = ask_chains and get_chain_key(port) in ask_chains
    if not has_earlier_asks and try_post_entry(port, request) in (ADDED, DROPPED):
        return 0
    if timeout == 0 or ccr_queue_is_closed(&port.native.queue) or not is_event_loop_running():
        return post_entry_slow(port, request, timeout)
    send = new_send(port, request)
    (<Send>send).claim_for_use(False)
    seconds = None if timeout == CCR_NEVER else timeout / <double>CCR_SECOND
    defer_ask(get_current_queue(), port, send, request.reply, seconds, runners_by_reader)
    return 0


@cython.internal
@cython.final
@cython.no_gc_clear
@cython.trashcan(True)
cdef class Send(Arbiter):
    cdef Port port
    cdef object entry
    cdef bint has_timeout

    def __repr__(self):
        return f"{self.port!r}.send(...)"

    cdef FastPathResult try_fast_path(self, PyObject** value) except FAST_PATH_FAILED:
        cdef PostResult result = try_post_entry(self.port, self.entry)
        if result == FULL or result == PORT_CLOSED:
            return NO_FAST_PATH
        Py_INCREF(None)
        value[0] = <PyObject*>None
        return FIRED

    cdef bint is_awaited_when_returned(self, bint by_handler) noexcept:
        return True  # or `spawn(port.send, item)` would lose the item

    cdef int init_wait_nodes(self, Waiter waiter, ccr_wait_node* nodes) except -1:
        if self.port.native.queue.overflow == WAIT:
            # The node owns this reference, which passes to the queue if the branch wins.
            nodes.argument = entry_to_word(self.port, self.entry)
            nodes.source = &self.port.native
            nodes.kind = CCR_NODE_SEND
        return 0

    cdef object get_required_runner(self):
        return get_reader_runner(self.port)

    cdef PollResult try_fire(self, Waiter waiter, ccr_wait_node* nodes) except FAILED:
        if nodes.kind != CCR_NODE_SEND:
            if try_post_entry(self.port, self.entry) == PORT_CLOSED:
                return UNSATISFIABLE
            waiter.wait.winner = nodes
            return READY
        cdef PollResult poll_result = to_poll_result(ccr_wait_try(nodes), nodes)
        if poll_result == PENDING and waiter.pattern is self and not self.has_timeout:
            check_self_deadlock(self.port, waiter)
        return poll_result

    cdef object create_closed_error(self):
        return self.port.create_closed_error()


cdef bint is_reader_blocked_by_caller(Port port) noexcept:
    """Returns True if the port's only reader is waiting for the running handler to end."""
    cdef PyObject* running_task = ccr_this_thread().running_task
    return (
        port.sole_reader != NULL and running_task != NULL
        and (<WaitOwner>running_task).get_blocked_reader() == port.sole_reader
        and ccr_wait_list_is_empty(&port.native.takers)
    )


cdef object get_reader_runner(Port port):
    """Returns the JobRunner of the port's only reader, or None."""
    return runners_by_reader.get(<size_t>port.sole_reader)


cdef int check_self_deadlock(Port port, Waiter waiter) except -1:
    if waiter.role == CALLER and is_reader_blocked_by_caller(port):
        raise Deadlock(
            f"a handler is posting to its own full port, {port!r}, which nothing else reads; "
            "raise the capacity or the concurrency, or use try_post"
        )
    return 0


cdef object new_send(Port port, object entry):
    cdef Send send = Send.__new__(Send)
    send.port = port
    send.entry = entry
    send.finish_init("send", 1, None, NO_ARGUMENTS)
    return send


cdef void drop_entries(Port port) noexcept:
    cdef ccr_word word
    while ccr_queue_pop(&port.native.queue, &word) == CCR_OK:
        if not port.native.queue.holds_words:
            Py_XDECREF(ccr_word_to_object(word))


# The collector must see the queue's references, or cycles through a port would leak.

ctypedef int (*RawTraverse)(PyObject*, visitproc, void*) noexcept

cdef RawTraverse traverse_fields = <RawTraverse><void*>(<PyTypeObject*>Port).tp_traverse


cdef int traverse_port(PyObject* port, visitproc visit, void* argument) noexcept:
    cdef int result = traverse_fields(port, visit, argument)
    if result or (<Port>port).native.queue.holds_words:
        return result
    return ccr_port_traverse(&(<Port>port).native, visit, argument)


cdef int clear_port(PyObject* port) noexcept:
    drop_entries(<Port>port)
    (<Port>port).name = None
    return 0


ccr_set_collector_slots(<PyTypeObject*>Port, <void*>traverse_port, <void*>clear_port)
