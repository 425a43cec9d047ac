"""The items of a LIFO or priority queue, which a FIFO port cannot keep in order.

The items are in an OrderedStorage's list, and the port holds one token for each. The token is the
storage itself, an Envelope whose `open` pops the next item. The port therefore implements capacity,
closing and waiting, and an arbiter takes tokens as it takes any item.
"""

cimport cython
from cpython.list cimport PyList_SET_ITEM
from cpython.ref cimport Py_INCREF, Py_XDECREF


@cython.final
cdef class OrderedStorage(Envelope):
    """`lock` is a mutex, not a spin lock, because comparing items runs Python code."""

    cdef object open(self):
        with self.lock:
            if not self.reserved_items:
                return self.pop(self.items)
            item, error = self.reserved_items.pop(0)
        if error is not None:
            raise error
        return item

    cdef ccr_status try_put(self, ccr_port* port, object item) except? CCR_NO_MEMORY:
        cdef int64_t length
        with self.lock:
            if ccr_queue_is_closed(&port.queue):
                return CCR_CLOSED
            if len(self.items) >= port.queue.capacity:
                length = ccr_queue_length(&port.queue)
                if length >= port.queue.capacity:
                    return CCR_AGAIN
                reserve_items(self, length)  # an earlier token must not yield `item`
            length = len(self.items)
            try:
                self.push(self.items, item)
            finally:
                if len(self.items) > length:  # a heap keeps an item that it failed to compare
                    add_token(self, port, item)
        return CCR_OK

    cdef ccr_status try_get(self, ccr_port* port, PyObject** item) except? CCR_NO_MEMORY:
        cdef ccr_word token
        cdef ccr_status status
        with self.lock:
            status = ccr_port_take(port, &token)
            if status != CCR_OK:
                return status
            Py_XDECREF(ccr_word_to_object(token))
            popped_item = self.pop(self.items)
        Py_INCREF(popped_item)
        item[0] = <PyObject*>popped_item
        return CCR_OK

    cdef int close(self, ccr_port* port) except -1:
        with self.lock:
            ccr_port_close(port)
        return 0

    cdef list close_and_drain(self, ccr_port* port):
        """Closes `port`, and returns the items whose tokens no arbiter has taken."""
        cdef list items = []
        with self.lock:
            reserve_items(self, len(close_and_drain(port)))
            items, self.items = self.items, items
        return items


cdef OrderedStorage new_storage(object push, object pop):
    cdef OrderedStorage storage = OrderedStorage.__new__(OrderedStorage)
    storage.items, storage.reserved_items, storage.push, storage.pop = [], [], push, pop
    return storage


cdef int add_token(OrderedStorage storage, ccr_port* port, object item) except -1:
    """On MemoryError, undoes the push of `item`, which is last or was sifted up from there."""
    cdef Py_ssize_t index = len(storage.items) - 1
    try:
        push_entry(port, storage)
    except MemoryError:
        displaced = storage.items.pop()
        while displaced is not item and index > 0:
            index = (index - 1) // 2
            storage.items[index], displaced = displaced, storage.items[index]
        raise
    return 0


cdef int reserve_items(OrderedStorage storage, Py_ssize_t queued_token_count) except -1:
    for _ in range(len(storage.items) - queued_token_count):
        try:
            storage.reserved_items.append((storage.pop(storage.items), None))
        except BaseException as error:  # `open` raises it in the token's holder
            storage.reserved_items.append((None, error))
    return 0


cdef list close_and_drain(ccr_port* port):
    """Holds the queue's lock throughout, so no taker gets an entry newer than a returned one."""
    cdef list entries
    cdef int64_t index, count
    ccr_queue_lock(&port.queue)
    ccr_queue_close(&port.queue)
    count = ccr_locked_get_length(&port.queue)
    cdef ccr_word* words = <ccr_word*>ccr_alloc((count + 1) * sizeof(ccr_word))
    for index in range(count if words != NULL else 0):
        words[index] = ccr_locked_pop(&port.queue)
    ccr_queue_unlock(&port.queue)
    ccr_port_close(port)
    if words == NULL:
        raise MemoryError
    try:
        entries = ccr_new_list_with_retry(count)
        for index in range(count):
            PyList_SET_ITEM(entries, index, <object>ccr_word_to_object(words[index]))
    finally:
        ccr_free(words)
    return entries
