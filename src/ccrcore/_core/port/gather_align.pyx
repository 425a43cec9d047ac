"""Receivers that combine several ports by item count (gather) or by key (align).

Queue locks are acquired in `lock_order`, and `key` and `on_drop` never run under one. Another taker
may therefore remove an item at any time, so each removal first checks the item's position.
"""

cimport cython
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_SET_ITEM

from ..common.signals import is_from_signal_handler
from ..common.exceptions import Cancelled, Dropped

from ..base.arguments cimport check_callable, to_count
from ..base.csrc cimport *
from ..wait.awaiter cimport SPREAD_ARGUMENTS
from ..wait.waiter cimport (
    FAILED, PERSISTENT_LISTENER, READY, Envelope, PollResult, Waiter, box_words, is_envelope,
    retain_item, to_object, unwrap_item,
)
from .envelopes cimport open_items
from .port cimport Port, check_items_visible
from .receivers cimport MultiReceiver, deliver_failure, get_queue, is_item_failure, to_failure


@cython.internal
@cython.final
@cython.no_gc_clear
@cython.trashcan(True)
cdef class Gather(MultiReceiver):
    cdef Py_ssize_t total

    cdef int init_wait_nodes(self, Waiter waiter, ccr_wait_node* nodes) except -1:
        cdef Py_ssize_t index
        MultiReceiver.init_wait_nodes(self, waiter, nodes)
        for index in range(self.node_count):
            nodes[index].kind = CCR_NODE_ANY
            nodes[index].need = self.total
        return 0

    cdef uint64_t get_sequence_number(self, Waiter waiter, ccr_wait_node* nodes) except? 0:
        """Returns the `total`-th lowest sequence number in the ports, found by bisection."""
        cdef uint64_t low = UINT64_MAX, middle
        cdef uint64_t high = MultiReceiver.get_sequence_number(self, waiter, nodes)
        cdef int64_t length, item_count = 0
        cdef ccr_queue* queue
        cdef Py_ssize_t index
        for index in range(self.node_count):
            queue = get_queue(&nodes[index])
            ccr_queue_lock(queue)
            length = ccr_locked_get_length(queue)
            if length > 0:
                low = min(low, ccr_locked_peek(queue, 0).sequence_number)
            ccr_queue_unlock(queue)
            item_count += min(length, self.total)
        while item_count > self.total and low < high:
            middle = low + (high - low) // 2
            if count_items_up_to(nodes, middle) >= self.total:
                high = middle
            else:
                low = middle + 1
        return high

    cdef object build_result(self, Waiter waiter, ccr_wait_node* nodes):
        cdef tuple item_lists = ccr_new_tuple_with_retry(self.node_count)
        cdef Py_ssize_t index, first = 0
        for index in range(self.node_count):
            items = open_items(waiter, first, nodes[index].argument)
            Py_INCREF(items)
            PyTuple_SET_ITEM(item_lists, self.port_entries[index].index, items)
            first += nodes[index].argument
        return item_lists


cdef int64_t count_items_up_to(ccr_wait_node* nodes, uint64_t sequence_number) noexcept:
    """Counts the items up to `sequence_number`, but at most `need` for each port."""
    cdef int64_t low, high, middle, item_count = 0
    cdef ccr_queue* queue
    cdef int index
    for index in range(nodes.span):
        queue = get_queue(&nodes[index])
        ccr_queue_lock(queue)
        low, high = 0, min(ccr_locked_get_length(queue), <int64_t>nodes.need)
        while low < high:
            middle = low + (high - low) // 2
            if ccr_locked_peek(queue, middle).sequence_number <= sequence_number:
                low = middle + 1
            else:
                high = middle
        ccr_queue_unlock(queue)
        item_count += low
    return item_count


def gather(ports, total, handler=None, *, persist=None, concurrency=None):
    """Fires when `ports` hold `total` items combined, and gives a list for each port."""
    cdef Gather arbiter = Gather.__new__(Gather)
    cdef Py_ssize_t count = arbiter.set_ports(ports, False)
    arbiter.total = to_count(total, "total", CCR_MAX_ITEMS)
    total_capacity = 0
    for port in arbiter.ports:
        total_capacity += (<Port>port).native.queue.capacity
    if arbiter.total > total_capacity:
        raise ValueError(
            f"this gather could never fire: total is {total}, "
            f"and the combined capacity of its ports is {total_capacity}"
        )
    arbiter.set_persistence(persist, concurrency)
    arbiter.finish_init("gather", count, handler, SPREAD_ARGUMENTS)
    return arbiter


# A one-shot wait keeps no scan position for the next one, so a full scan would be quadratic.
cdef uint64_t ONE_SHOT_SCAN_LIMIT = 4


@cython.internal
@cython.final
cdef class KeyHistory:
    """The keys that one wait has read from one port. A key field is None until it is read.

    A regression is a key that is more than `tolerance` below the highest key since the previous
    regression. Its id is its item's position plus 1, so 0 means none.
    """

    cdef object key  # of the oldest item
    cdef object highest  # since the last regression
    cdef object consumed  # of the last item that was matched, or dropped as stale
    cdef uint64_t regression  # at or before the oldest item, with no match since
    cdef object key_before_regression
    cdef uint64_t scan_position  # of the next item to scan for a regression behind the oldest
    cdef object scan_highest
    cdef uint64_t queued_regression  # found by the scan
    cdef object queued_key
    cdef uint64_t reported_regression


@cython.internal
@cython.final
@cython.no_gc_clear
@cython.trashcan(True)
cdef class Align(MultiReceiver):
    """A join that only the wait's owner commits, because `key` is Python code.

    The wait's node state is one KeyHistory for each node. A node's `argument` is the position, plus
    1, of the item whose key is in its history.
    """

    cdef object key
    cdef object tolerance
    cdef object on_drop

    cdef int init_wait_nodes(self, Waiter waiter, ccr_wait_node* nodes) except -1:
        MultiReceiver.init_wait_nodes(self, waiter, nodes)
        nodes.owner_takes = True
        for index in range(self.node_count):
            nodes[index].argument = 0
        return waiter.set_node_state(nodes, [KeyHistory() for _ in range(self.node_count)])

    cdef PollResult poll_ready(self, Waiter waiter, ccr_wait_node* nodes) except FAILED:
        cdef PollResult poll_result
        while True:
            poll_result = MultiReceiver.poll_ready(self, waiter, nodes)
            if poll_result != READY:
                return poll_result
            histories = <list?>waiter.get_node_state(nodes)
            if (read_keys(self, waiter, nodes, histories)
                    and not drop_unmatched(self, waiter, nodes, histories)):
                return READY

    cdef PollResult try_fire(self, Waiter waiter, ccr_wait_node* nodes) except FAILED:
        cdef PollResult poll_result
        while True:
            poll_result = self.poll_ready(waiter, nodes)
            if poll_result != READY or take_if_unchanged(self, waiter, nodes):
                return poll_result


cdef bint read_keys(Align self, Waiter waiter, ccr_wait_node* nodes, list histories) except -1:
    """Records the key of each port's oldest item. Returns False if an item was removed."""
    cdef ccr_entry entry
    cdef ccr_wait_node* node
    cdef bint found
    for index in range(self.node_count):
        node = &nodes[index]
        ccr_queue_lock(get_queue(node))
        found = ccr_locked_get_length(get_queue(node)) > 0
        if found:
            entry = ccr_locked_peek(get_queue(node), 0)
            retain_item(node, entry.item)
        ccr_queue_unlock(get_queue(node))
        if not found:
            return False
        oldest = to_object(node, entry.item)
        if node.argument == entry.position + 1:
            continue
        try:
            key = self.key(unwrap_item(oldest))
            if not key <= key:
                raise ValueError(f"align's key returned {key!r}, which has no order")
        except BaseException as error:
            if not is_item_failure(waiter, error):
                raise
            entries = pop_oldest(node, entry.position)
            failure = to_failure(error)
            if not entries and not deliver_failure([unwrap_item(oldest)], failure, "key"):
                raise failure
            fail_entries(self, waiter, entries, failure)
            return False
        record_key(self, histories[index], key, entry.position)
        node.argument = entry.position + 1
    return True


cdef inline bint is_behind(Align self, object key, object newest) except -1:
    return newest - key > self.tolerance if self.tolerance else key < newest


cdef bint is_regression(Align self, object key, object highest) except -1:
    """Returns False for incomparable keys, which fail later, in `drop_unmatched`."""
    try:
        return highest is not None and is_behind(self, key, highest)
    except Exception as error:
        if is_from_signal_handler(error):
            raise
        return False


cdef object get_higher_key(object key, object highest):
    try:
        return key if highest is None or key > highest else highest
    except Exception as error:
        if is_from_signal_handler(error):
            raise
        return key


cdef int record_key(Align self, KeyHistory history, object key, uint64_t position) except -1:
    if is_regression(self, key, history.highest):
        history.regression, history.key_before_regression = position + 1, history.highest
        history.highest = None
    elif history.regression and not is_regression(self, key, history.key_before_regression):
        history.regression = 0  # those were late items, not a restart
    history.key, history.highest = key, get_higher_key(key, history.highest)
    if history.scan_position <= position + 1:
        history.scan_position, history.scan_highest = position + 1, history.highest
        history.queued_regression = 0
    return 0


cdef int scan_for_regression(
    Align self, Waiter waiter, ccr_wait_node* node, KeyHistory history
) except -1:
    """Scans the items behind the oldest, whose key could make all those of other ports stale."""
    cdef ccr_entry entry
    cdef ccr_status status
    cdef uint64_t end = ccr_queue_count_added(get_queue(node))
    if waiter.role != PERSISTENT_LISTENER:
        end = min(end, history.scan_position + ONE_SHOT_SCAN_LIMIT)
    while not history.queued_regression and history.scan_position < end:
        ccr_queue_lock(get_queue(node))
        status = ccr_locked_scan(get_queue(node), &history.scan_position, &entry)
        if status == CCR_OK:
            retain_item(node, entry.item)
        ccr_queue_unlock(get_queue(node))
        if status != CCR_OK:
            break
        item = unwrap_item(to_object(node, entry.item))
        if entry.position < history.scan_position:
            continue
        history.scan_position = entry.position + 1
        try:
            key = self.key(item)
        except (Exception, Cancelled) as error:  # `read_keys` reports it later
            if is_from_signal_handler(error) or (
                isinstance(error, Cancelled) and not is_item_failure(waiter, error)
            ):
                raise
            continue
        if is_regression(self, key, history.scan_highest):
            history.queued_regression, history.queued_key = entry.position + 1, key
        else:
            history.scan_highest = get_higher_key(key, history.scan_highest)
    return 0


cdef bint is_outlier(Align self, ccr_wait_node* node, KeyHistory history) except -1:
    """Returns True if the queued regression resumes the key sequence before the oldest item."""
    if not is_regression(self, history.queued_key, history.key):
        return False
    if history.consumed is None:
        return history.queued_regression == node.argument + 1
    return get_higher_key(history.queued_key, history.consumed) is not history.consumed


cdef object create_regression_error(list histories):
    """Returns a ValueError for the regressions that have not been reported, or None."""
    cdef KeyHistory history
    cdef list descriptions = []
    for history in histories:
        if history.regression > history.reported_regression:
            descriptions.append(f"from {history.key_before_regression!r} to {history.highest!r}")
            history.reported_regression = history.regression
        if history.queued_regression > history.reported_regression:
            descriptions.append(f"from {history.scan_highest!r} to {history.queued_key!r}")
            history.reported_regression = history.queued_regression
    if not descriptions:
        return None
    changes = " and ".join(descriptions)
    return ValueError(f"align's key must rise within each port, but fell {changes}")


cdef bint drop_unmatched(Align self, Waiter waiter, ccr_wait_node* nodes, list histories) except -1:
    """Drops the oldest items that cannot match. Returns False if all are within `tolerance`."""
    cdef Py_ssize_t index, newest_index = 0
    cdef KeyHistory history, newest = histories[0]
    cdef list stale = [], entries = []
    cdef bint all_restarted = True, stale_restarted = False
    try:
        for index, history in enumerate(histories):
            all_restarted &= history.regression != 0
            if history.key > newest.key:
                newest_index, newest = index, history
        for index, history in enumerate(histories):
            if is_behind(self, history.key, newest.key):
                stale.append(index)
                stale_restarted |= history.regression != 0
    except BaseException as error:
        if not is_item_failure(waiter, error):
            raise
        for index in range(self.node_count):
            entries += pop_oldest(&nodes[index], nodes[index].argument - 1)
        fail_entries(self, waiter, entries, to_failure(error))
        return True
    if all_restarted or not stale:
        stale_restarted = False
        for history in histories:
            history.regression = 0
            history.consumed = None if stale else history.key
    if not stale:
        return False
    scan_for_regression(self, waiter, &nodes[newest_index], newest)
    if newest.queued_regression and (
        (stale_restarted and not newest.regression)  # `newest` precedes a restart
        or is_outlier(self, &nodes[newest_index], newest)
    ):
        entries = pop_oldest(&nodes[newest_index], nodes[newest_index].argument - 1)
    else:
        for index in stale:
            history = histories[index]
            history.consumed = history.key
            entries += pop_oldest(&nodes[index], nodes[index].argument - 1)
    if entries:
        fail_entries(self, waiter, entries, create_regression_error(histories))
    return True


cdef inline bint is_oldest(ccr_queue* queue, uint64_t position) noexcept:
    return ccr_locked_get_length(queue) > 0 and ccr_locked_peek(queue, 0).position == position


cdef list pop_oldest(ccr_wait_node* node, uint64_t position):
    """Removes the entry at `position` and returns `[entry]`, or `[]` if it is already gone."""
    ccr_queue_lock(get_queue(node))
    cdef bint present = is_oldest(get_queue(node), position)
    cdef ccr_word word = ccr_locked_pop(get_queue(node)) if present else 0
    ccr_queue_unlock(get_queue(node))
    if not present:
        return []
    entry = to_object(node, word)
    ccr_port_after_removal(<ccr_port*>node.source)
    return [entry]


cdef int fail_entries(Align self, Waiter waiter, list entries, object key_error) except -1:
    """Calls `on_drop` on each entry and fails its request. Raises the undelivered errors."""
    cdef bint persistent = waiter.role == PERSISTENT_LISTENER
    cdef list undelivered = []
    if entries and key_error is not None:
        if not (persistent and deliver_failure(entries, key_error, "key")):
            undelivered.append(key_error)
    for entry in entries:
        try:
            if self.on_drop is not None:
                self.on_drop(unwrap_item(entry))
        except BaseException as error:
            if not is_item_failure(waiter, error):
                undelivered.append(error)
            else:
                failure = to_failure(error)
                if not deliver_failure([entry], failure, "on_drop"):
                    undelivered.append(failure)
        if is_envelope(entry):
            dropped = Dropped("the request was dropped by align: it had no match")
            (<Envelope>entry).send_reply(None, dropped)
    for failure in undelivered:
        if len(undelivered) == 1 or is_from_signal_handler(failure):
            raise failure
    if undelivered:
        raise BaseExceptionGroup("align failed several times while dropping items", undelivered)
    return 0


cdef bint take_if_unchanged(Align self, Waiter waiter, ccr_wait_node* nodes) except -1:
    cdef Py_ssize_t index, count = self.node_count
    cdef ccr_wait* wait = &waiter.wait
    cdef bint unchanged = True
    if not ccr_wait_reserve(wait, count):
        raise MemoryError
    for index in range(count):
        ccr_queue_lock(get_queue(&nodes[index]))
        unchanged &= is_oldest(get_queue(&nodes[index]), nodes[index].argument - 1)
    for index in range(count):
        if unchanged:
            wait.items[index] = ccr_locked_pop(get_queue(&nodes[index]))
    for index in range(count):
        ccr_queue_unlock(get_queue(&nodes[index]))
    if unchanged:
        wait.item_count = count
        wait.winner = nodes
        for index in range(count):
            ccr_port_after_removal(<ccr_port*>nodes[index].source)
            nodes[index].argument = 1  # the number of items taken, as in a join
        box_words(nodes)
        for index in range(count):
            nodes[index].argument = 0
    return unchanged


def align(ports, handler=None, *, key, tolerance=0, on_drop=None, persist=None, concurrency=None):
    """Fires on one item from each of `ports` whose rising keys lie within `tolerance`."""
    cdef Align arbiter = Align.__new__(Align)
    cdef Py_ssize_t count = arbiter.set_ports(ports, False)
    for port in arbiter.ports:
        check_items_visible(<Port>port, "align")
    check_callable(key, "key")
    if on_drop is not None:
        check_callable(on_drop, "on_drop")
    if not hasattr(tolerance, "__abs__"):
        raise TypeError(f"tolerance must be a number or timedelta, not {type(tolerance).__name__}")
    if abs(tolerance) != tolerance:
        raise ValueError(f"tolerance must be zero or more, not {tolerance!r}")
    arbiter.key, arbiter.tolerance, arbiter.on_drop = key, tolerance, on_drop
    arbiter.set_persistence(persist, concurrency)
    arbiter.finish_init("align", count, handler, SPREAD_ARGUMENTS)
    return arbiter
