"""The arbiters that take items from ports, and so may be persistent: receive, batch and join.

A receiver is immutable once created; the state of a wait is in its nodes. A join takes all of its
items or none. `when` runs outside the queue lock, and only on the wait's owner (`owner_takes`).
"""

cimport cython
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_SET_ITEM
from libc.stdlib cimport qsort

from ..common.causes import route_item_failure
from ..common.signals import is_from_signal_handler
from ..common import providers
from ..common.exceptions import Cancelled, Closed

from ..base.arguments cimport check_callable, to_count, to_duration
from ..base.clock cimport get_oldest_arrival
from ..wait.awaiter cimport (
    FAST_PATH_FAILED, NO_FAST_PATH, ONE_ARGUMENT, SPREAD_ARGUMENTS, FastPathResult, WaitOwner,
)
from ..wait.waiter cimport (
    PENDING, PERSISTENT_LISTENER, READY, Envelope, box_words, is_envelope, open_item, retain_item,
    to_object, to_poll_result, try_branch, unwrap_item,
)
from ..task.task cimport Task
from .envelopes cimport open_items
from .port cimport Port, as_source, check_items_visible, register_reader


cdef extern from "port/queue.h":
    void ccr_queue_record_arrivals(ccr_queue* queue)


@cython.no_gc_clear
@cython.trashcan(True)
cdef class Receiver(Arbiter):
    def __repr__(self):
        ports = "" if self.ports is None else ", ".join([repr(port) for port in self.ports[:8]])
        return f"{type(self).__name__.lower()}({ports})"

    cdef int set_persistence(self, object persist, object concurrency) except -1:
        if persist is not None:
            self.persist_given = True
            self.persistent = bool(persist)
        if concurrency is not None:
            self.concurrency = to_count(concurrency, "concurrency", CCR_MAX_ITEMS)
        return 0

    cdef bint takes_each_item(self) noexcept:
        """Returns True for a receive with no filter."""
        return type(self) is Receive and (<Receive>self).when is None

    cdef PollResult poll_ready(self, Waiter waiter, ccr_wait_node* nodes) except FAILED:
        """Returns what `try_fire` would, but takes no items for the handler."""
        return to_poll_result(ccr_branch_decide(nodes, False), nodes)

    cdef uint64_t get_sequence_number(self, Waiter waiter, ccr_wait_node* nodes) except? 0:
        """After `poll_ready` returned READY: the sequence number of the item that made it ready."""
        cdef uint64_t latest = 0
        cdef int64_t length, need
        cdef ccr_queue* queue
        cdef int index
        for index in range(nodes.span):
            queue = get_queue(&nodes[index])
            need = max(1, nodes[index].need)
            ccr_queue_lock(queue)
            length = ccr_locked_get_length(queue)
            if length > 0:
                latest = max(latest, ccr_locked_peek(queue, min(need, length) - 1).sequence_number)
            ccr_queue_unlock(queue)
        return latest


@cython.internal
@cython.final
@cython.no_gc_clear
@cython.trashcan(True)
cdef class Receive(Receiver):
    cdef Port port
    cdef object when

    cdef FastPathResult try_fast_path(self, PyObject** value) except FAST_PATH_FAILED:
        if self.when is not None or self.handler is not None:
            return NO_FAST_PATH
        return self.port.try_fast_path(value)

    cdef int init_wait_nodes(self, Waiter waiter, ccr_wait_node* nodes) except -1:
        nodes.kind = CCR_NODE_ONE if self.when is None else CCR_NODE_UNSEEN
        nodes.owner_takes = self.when is not None
        register_reader(self.port, waiter, nodes)
        return 0

    cdef PollResult try_fire(self, Waiter waiter, ccr_wait_node* nodes) except FAILED:
        if self.when is None:
            return try_branch(nodes)
        cdef ccr_entry entry
        cdef PollResult poll_result
        cdef bint removed = False
        while not removed:
            poll_result = find_accepted_item(self, waiter, nodes, &entry)
            if poll_result != READY:
                return poll_result
            ccr_queue_lock(get_queue(nodes))
            removed = ccr_locked_remove(get_queue(nodes), entry.position)
            ccr_queue_unlock(get_queue(nodes))
        waiter.wait.items[0] = entry.item
        waiter.wait.item_count = 1
        waiter.wait.winner = nodes
        ccr_port_after_removal(&self.port.native)
        box_words(nodes)
        return READY

    cdef PollResult poll_ready(self, Waiter waiter, ccr_wait_node* nodes) except FAILED:
        cdef ccr_entry entry
        if self.when is None:
            return Receiver.poll_ready(self, waiter, nodes)
        return find_accepted_item(self, waiter, nodes, &entry)

    cdef uint64_t get_sequence_number(self, Waiter waiter, ccr_wait_node* nodes) except? 0:
        cdef ccr_entry entry
        if self.when is None:
            return Receiver.get_sequence_number(self, waiter, nodes)
        if find_accepted_item(self, waiter, nodes, &entry) != READY:
            return 0
        return entry.sequence_number

    cdef object build_result(self, Waiter waiter, ccr_wait_node* nodes):
        return open_item(waiter, 0)

    cdef object create_closed_error(self):
        if self.when is None:
            return self.port.create_closed_error()
        return Closed(f"{self.port!r} is closed, and holds nothing that the filter accepts")


cdef bint is_item_failure(Waiter waiter, object error) except -1:
    """Returns True if the item on which a user's function raised `error` must be removed.

    A one-shot wait raises to its caller instead. A cancellation or a signal handler's exception is
    not caused by the item.
    """
    if waiter.role != PERSISTENT_LISTENER or is_from_signal_handler(error):
        return False
    return not (isinstance(error, Cancelled) and (<WaitOwner>waiter.owner).cancel_requested)


cdef object to_failure(object error):
    """Wraps a Cancelled that no cancellation caused, which would otherwise not be reported."""
    if not isinstance(error, Cancelled):
        return error
    failure = RuntimeError("when, key or on_drop raised Cancelled, but was not cancelled")
    failure.__cause__ = error
    return failure


cdef bint deliver_failure(list entries, object error, str function_name) except -1:
    """Sends `error` to the entries' requests, else their causalities. Returns False if none."""
    cdef list envelopes = [entry for entry in entries if is_envelope(entry)]
    cdef bint received = False
    for envelope in envelopes:
        received |= (<Envelope>envelope).send_reply(None, error)
    if received:
        return True
    for entry in entries:
        error.add_note(f"{function_name} failed on the item {format_item(unwrap_item(entry))}")
    return route_item_failure(envelopes, error)


cdef str format_item(object item):
    from reprlib import Repr

    try:
        return Repr(maxstring=200, maxother=200).repr(item)
    except Exception as error:
        if is_from_signal_handler(error):
            raise
        return object.__repr__(item)


cdef bint discard_failed_item(
    ccr_wait_node* node, ccr_entry* entry, object candidate, object error
) except -1:
    """Removes the item on which `when` raised. Returns False if `error` was not delivered."""
    ccr_queue_lock(get_queue(node))
    cdef bint removed = ccr_locked_remove(get_queue(node), entry.position)
    ccr_queue_unlock(get_queue(node))
    if not removed:  # another taker now owns its request and its cause
        return deliver_failure([unwrap_item(candidate)], error, "when")
    candidate = to_object(node, entry.item)  # takes over the port's reference
    ccr_port_after_removal(<ccr_port*>node.source)
    return deliver_failure([candidate], error, "when")


cdef PollResult find_accepted_item(
    Receive self, Waiter waiter, ccr_wait_node* node, ccr_entry* entry
) except FAILED:
    """Advances `node.argument` past rejected items. `node.partial` marks an accepted item."""
    cdef ccr_queue* queue = get_queue(node)
    cdef uint64_t end = ccr_queue_count_added(queue)
    cdef ccr_status status
    while True:
        ccr_queue_lock(queue)
        status = ccr_locked_scan(queue, &node.argument, entry)
        if status == CCR_OK:
            retain_item(node, entry.item)
        ccr_queue_unlock(queue)
        if status != CCR_OK:
            node.partial = False
            return to_poll_result(status, node)
        candidate = to_object(node, entry.item)
        if node.partial and node.argument == entry.position:
            return READY
        # Later items notify the wait. Scanning them now could delay a timeout indefinitely.
        if entry.position >= end:
            return PENDING
        node.partial = False
        node.argument = entry.position
        try:
            node.partial = bool(self.when(unwrap_item(candidate)))
        except BaseException as error:
            if not is_item_failure(waiter, error):
                raise
            node.argument = entry.position + 1
            failure = to_failure(error)
            if not discard_failed_item(node, entry, candidate, failure):
                raise failure
        if node.partial:
            return READY
        node.argument = entry.position + 1


def receive(port, handler=None, *, when=None, persist=None, concurrency=None):
    """Fires on the oldest item of `port` that `when` accepts."""
    cdef Receive arbiter = Receive.__new__(Receive)
    arbiter.port = as_source(port, "port")
    arbiter.ports = (arbiter.port,)
    if when is not None:
        check_callable(when, "when")
        check_items_visible(arbiter.port, "a filter")
        arbiter.when = when
    arbiter.set_persistence(persist, concurrency)
    arbiter.finish_init("receive", 1, handler, ONE_ARGUMENT)
    return arbiter


@cython.internal
@cython.final
@cython.no_gc_clear
@cython.trashcan(True)
cdef class Batch(Receiver):
    """With `within`, the deadline follows from the port's arrival times, not from the wait."""

    cdef Port port
    cdef Py_ssize_t count
    cdef ccr_time within

    cdef int init_wait_nodes(self, Waiter waiter, ccr_wait_node* nodes) except -1:
        nodes.kind = CCR_NODE_ALL
        nodes.owner_takes = self.within != CCR_NEVER
        nodes.need = 1 if nodes.owner_takes else self.count
        nodes.argument = self.count
        nodes.partial = True
        register_reader(self.port, waiter, nodes)
        return 0

    cdef PollResult poll_ready(self, Waiter waiter, ccr_wait_node* nodes) except FAILED:
        cdef PollResult poll_result
        cdef ccr_time arrival_time, deadline
        if self.within != CCR_NEVER:
            nodes.need = 1
            while True:
                poll_result = Receiver.poll_ready(self, waiter, nodes)
                if poll_result != READY:
                    return poll_result
                # This fails if another taker has emptied the port since the poll.
                if get_oldest_arrival(get_queue(nodes), &arrival_time):
                    break
            deadline = ccr_time_add(arrival_time, self.within)
            if (self.within > 0 and waiter.get_time() < deadline
                    and not waiter.storage.flush_requested):
                nodes.need = min(self.count, get_queue(nodes).capacity)
                waiter.set_poll_deadline(deadline, NULL)
        return Receiver.poll_ready(self, waiter, nodes)

    cdef PollResult try_fire(self, Waiter waiter, ccr_wait_node* nodes) except FAILED:
        cdef PollResult poll_result = READY
        if self.within != CCR_NEVER:
            poll_result = self.poll_ready(waiter, nodes)
        return try_branch(nodes) if poll_result == READY else poll_result

    cdef object build_result(self, Waiter waiter, ccr_wait_node* nodes):
        if self.within != CCR_NEVER:
            nodes.need = 1
        return open_items(waiter, 0, waiter.wait.item_count)

    cdef object create_closed_error(self):
        return self.port.create_closed_error()


def batch(port, count, handler=None, *, within=None, persist=None, concurrency=None):
    """Fires on `count` items; on fewer once `port` closes.

    With `within`, also once the oldest item is that many seconds old, or `port` is full.
    """
    cdef Batch arbiter = Batch.__new__(Batch)
    arbiter.port = as_source(port, "port")
    arbiter.ports = (arbiter.port,)
    arbiter.count = to_count(count, "count", CCR_MAX_ITEMS)
    arbiter.within = CCR_NEVER if within is None else to_duration(within, "within")
    if arbiter.within == CCR_NEVER:
        check_capacity(arbiter.port, arbiter.count, "batch")
    else:  # permanently, since a loop may make a new batch for each wait
        ccr_queue_record_arrivals(&arbiter.port.native.queue)
    arbiter.set_persistence(persist, concurrency)
    arbiter.finish_init("batch", 1, handler, ONE_ARGUMENT)
    return arbiter


cdef int check_capacity(Port port, Py_ssize_t need, str arbiter_name) except -1:
    if need > port.native.queue.capacity:
        raise ValueError(
            f"this {arbiter_name} could never fire: it needs {need} items from {port!r}, "
            f"whose capacity is {port.native.queue.capacity}"
        )
    return 0


cdef ccr_counter last_lock_order = 0


cdef Py_ssize_t get_lock_order(Port port) noexcept:
    """Addresses would order locks too, but differently in each run of a simulation."""
    if port.lock_order == 0:
        with cython.critical_section(port):
            if port.lock_order == 0:
                port.lock_order = ccr_counter_add(&last_lock_order, 1)
    return port.lock_order


cdef int compare_port_entries(const void* first, const void* second) noexcept nogil:
    cdef const PortEntry* a = <const PortEntry*>first
    cdef const PortEntry* b = <const PortEntry*>second
    if a.lock_order != b.lock_order:
        return -1 if a.lock_order < b.lock_order else 1
    return a.index - b.index


@cython.no_gc_clear
@cython.trashcan(True)
cdef class MultiReceiver(Receiver):
    """Has one node for each distinct port, whose `need` is that port's count in `ports`."""

    def __dealloc__(self):
        ccr_free(self.port_entries)

    cdef Py_ssize_t set_ports(self, object ports, bint repeats_allowed) except -1:
        """Returns the number of distinct ports."""
        if isinstance(ports, Port) or not hasattr(ports, "__iter__"):
            raise TypeError(f"ports must be a list of ports, not {type(ports).__name__}")
        self.ports = tuple([as_source(port, "each of ports") for port in ports])
        cdef Py_ssize_t index, repeat_count = 0, distinct_count = 0, count = len(self.ports)
        if not 0 < count <= CCR_MAX_NODES:
            raise ValueError(f"ports must hold from 1 to {<int>CCR_MAX_NODES} ports, not {count}")
        self.port_entries = <PortEntry*>ccr_alloc(count * sizeof(PortEntry))
        if self.port_entries == NULL:
            raise MemoryError
        for index in range(count):
            port = self.ports[index]
            self.port_entries[index] = PortEntry(<PyObject*>port, get_lock_order(<Port>port), index)
        qsort(self.port_entries, count, sizeof(PortEntry), compare_port_entries)
        for index in range(count):
            if index and self.port_entries[index].port != self.port_entries[index - 1].port:
                repeat_count = 0
            repeat_count += 1
            distinct_count += repeat_count == 1
            if repeat_count > 1 and not repeats_allowed:
                raise ValueError(f"{<Port>self.port_entries[index].port!r} appears twice in ports")
            check_capacity(<Port>self.port_entries[index].port, repeat_count, "join")
        return distinct_count

    cdef int init_wait_nodes(self, Waiter waiter, ccr_wait_node* nodes) except -1:
        cdef ccr_wait_node* node = nodes - 1
        cdef Py_ssize_t index
        for index in range(len(self.ports)):
            if index == 0 or self.port_entries[index].port != self.port_entries[index - 1].port:
                node += 1
                node.kind = CCR_NODE_ALL
                node.offset = node - nodes
                node.span = self.node_count
                register_reader(<Port>self.port_entries[index].port, waiter, node)
            node.need += 1
            node.argument = node.need
        return 0

    cdef tuple collect_in_port_order(self, Waiter waiter):
        cdef tuple items = ccr_new_tuple_with_retry(len(self.ports))
        cdef Py_ssize_t index
        for index in range(len(self.ports)):
            item = open_item(waiter, index)
            Py_INCREF(item)
            PyTuple_SET_ITEM(items, self.port_entries[index].index, item)
        return items

    cdef object build_result(self, Waiter waiter, ccr_wait_node* nodes):
        return self.collect_in_port_order(waiter)


@cython.internal
@cython.final
@cython.no_gc_clear
@cython.trashcan(True)
cdef class Join(MultiReceiver):
    cdef list futures  # the futures and tasks that result ports have replaced, or None

    cdef object replace_futures_with_ports(self, object sources):
        if isinstance(sources, Port) or not hasattr(sources, "__iter__"):
            return sources
        cdef list ports = list(sources)
        cdef Py_ssize_t index
        for index in range(len(ports)):
            source = ports[index]
            if isinstance(source, Task) or (
                    not isinstance(source, Port)
                    and hasattr(source, "set_running_or_notify_cancel")):
                if self.futures is None:
                    self.futures = []
                self.futures.append(source)
                ports[index] = providers.create_result_port(source)
        return ports

    cdef object create_closed_error(self):
        for future in self.futures or ():
            if future.cancelled():
                kind = "task" if isinstance(future, Task) else "future"
                return Cancelled(f"the {kind} was cancelled")
            if future.done() and future.exception() is not None:
                return future.exception()
        return MultiReceiver.create_closed_error(self)


def join(ports, handler=None, *, persist=None, concurrency=None):
    """Fires when each of `ports` has an item, and takes them all at once."""
    cdef Join arbiter = Join.__new__(Join)
    cdef Py_ssize_t node_count = arbiter.set_ports(arbiter.replace_futures_with_ports(ports), True)
    arbiter.set_persistence(persist, concurrency)
    arbiter.finish_init("join", node_count, handler, SPREAD_ARGUMENTS)
    return arbiter
