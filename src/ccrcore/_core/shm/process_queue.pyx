"""The native base of the drop-in `multiprocessing` queues."""

cimport cython
from cpython.ref cimport Py_INCREF

from queue import Empty, Full

from ..base.arguments cimport create_uninitialized_error
from ..base.csrc cimport *
from ..stdlib.primitive cimport compute_wait_deadline
from ..wait.awaiter cimport FAST_PATH_FAILED, FIRED, NOT_READY, FastPathResult, Waitable
from ..wait.waiter cimport FAILED, PENDING, READY, PollResult, Waiter, open_item
from .channel cimport Channel, Record, decode_record
from .channel_watcher cimport ChannelWatcher, new_watcher
from .item_codec cimport Encoding, encode_item
from .shm_csrc cimport *


@cython.internal
@cython.final
cdef class TakenRecord:
    """A record between a wait's poll, which takes it, and `build_result`, which decodes it."""

    cdef Record record
    cdef object taken


# Wait nodes point into the watchers, so the collector must not clear them.
@cython.no_gc_clear
cdef class NativeProcessQueue(Waitable):
    # `_attach` sets these four fields once, and then `is_attached`.
    cdef Channel channel
    cdef ChannelWatcher item_watcher, slot_watcher, done_watcher
    cdef ccr_flag is_claimed, is_attached
    cdef ccr_flag has_put
    cdef int closed_generation  # 1 + `ccr_generation` once closed, so a fork's copy is open

    def _attach(self, Channel channel not None):
        if not ccr_flag_acquire(&self.is_claimed):
            raise RuntimeError(f"this {type(self).__name__} is already initialized")
        self.channel = channel
        self.item_watcher = new_watcher(channel, CCR_SHM_HAS_WATCHED_ITEM)
        self.slot_watcher = new_watcher(channel, CCR_SHM_HAS_FREE_SLOT)
        self.done_watcher = new_watcher(channel, CCR_SHM_IS_ALL_DONE)
        ccr_flag_set(&self.is_attached, True)

    @property
    def _channel(self):
        check_attached(self)
        return self.channel

    @property
    def _closed(self):
        return is_closed(self)

    @property
    def _has_put(self):
        return self.has_put

    def put(self, obj, block=True, timeout=None):
        """Pickles and appends `obj`. Raises Full if there is no free slot within `timeout`."""
        cdef Encoding encoding
        cdef ccr_shm_ticket ticket
        check_open(self)
        cdef ccr_time deadline = to_deadline(block, timeout)
        if deadline == 0 and not is_met(self, CCR_SHM_HAS_FREE_SLOT):
            raise Full  # a producer that drops items on Full does not pay for pickling them
        _owner = encode_item(obj, &encoding)
        while not self.channel.try_put(&encoding, CCR_NEVER, &ticket):
            if not self.slot_watcher.wait(deadline):
                raise Full
        if not self.has_put:
            ccr_flag_mark(&self.has_put)

    def get(self, block=True, timeout=None):
        """Removes and returns the oldest item. Raises Empty if there is none within `timeout`."""
        cdef Record record
        check_open(self)
        cdef ccr_time deadline = to_deadline(block, timeout)
        while (taken := self.channel.try_take(&record, 0, 0)) is None:
            if not self.item_watcher.wait(deadline):
                raise Empty
        return decode_record(&record, taken)

    def close(self):
        """Makes this process's later calls of `put` and `get` raise ValueError."""
        self.closed_generation = 1 + ccr_generation

    def _mark_done(self):
        check_attached(self)
        return ccr_shm_mark_done(&self.channel.native)

    def _wait_until_done(self):
        check_attached(self)
        while not is_met(self, CCR_SHM_IS_ALL_DONE):
            self.done_watcher.wait(CCR_NEVER)

    cdef FastPathResult try_fast_path(self, PyObject** value) except FAST_PATH_FAILED:
        cdef Record record
        check_open(self)
        taken = self.channel.try_take(&record, 0, 0)
        if taken is None:
            return NOT_READY
        item = decode_record(&record, taken)
        Py_INCREF(item)
        value[0] = <PyObject*>item
        return FIRED

    cdef Py_ssize_t count_nodes(self) except -1:
        check_attached(self)
        return 1

    cdef int init_wait_nodes(self, Waiter waiter, ccr_wait_node* nodes) except -1:
        check_open(self)
        return self.item_watcher.init_wait_nodes(waiter, nodes)

    cdef PollResult try_fire(self, Waiter waiter, ccr_wait_node* nodes) except FAILED:
        cdef TakenRecord holder
        if is_met(self, CCR_SHM_HAS_ITEM):
            holder = TakenRecord.__new__(TakenRecord)  # first: nothing may fail after the take
            holder.taken = self.channel.try_take(&holder.record, 0, 0)
            if holder.taken is not None:
                Py_INCREF(holder)
                waiter.wait.items[0] = ccr_object_to_word(holder)
                waiter.wait.item_count = 1
                waiter.wait.winner = nodes
                return READY
        self.item_watcher.update_after_poll()
        return PENDING

    cdef object build_result(self, Waiter waiter, ccr_wait_node* nodes):
        cdef TakenRecord holder = <TakenRecord>open_item(waiter, 0)
        return decode_record(&holder.record, holder.taken)


cdef inline ccr_time to_deadline(object block, object timeout) except -1:
    if not block:
        return 0
    return CCR_NEVER if timeout is None else compute_wait_deadline(timeout)


cdef inline bint is_met(NativeProcessQueue self, ccr_shm_condition condition) noexcept:
    return ccr_shm_is_met(&self.channel.native, condition)


cdef inline bint is_closed(NativeProcessQueue self) noexcept:
    return self.closed_generation == 1 + ccr_generation


cdef inline int check_attached(NativeProcessQueue self) except -1:
    if not self.is_attached:
        raise create_uninitialized_error(self)
    return 0


cdef inline int check_open(NativeProcessQueue self) except -1:
    if is_closed(self):
        raise ValueError(f"Queue {self!r} is closed")
    return check_attached(self)
