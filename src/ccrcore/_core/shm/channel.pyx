"""One process's handle to a shared queue: its descriptor, and calls that manage the GIL.

A short copy under a free lock keeps the GIL. No Python code runs under a shared lock, and no thread
waits for the GIL under one. The mappings last until the object is freed, so no call can outlive
them. A deadline is on the monotonic clock, and 0 does not wait for an item or a free slot.
"""

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_FromStringAndSize
from cpython.exc cimport PyErr_SetFromErrno
from libc.errno cimport ENOMEM, errno
from posix.uio cimport iovec
from posix.unistd cimport close

import os
import time
import weakref

from ..base.signal_safety import call_uninterrupted
from ..base.threads import create_thread, start_thread

from ..base.arguments cimport to_timeout
from ..base.clock cimport SIGNAL_CHECK_INTERVAL_NS
from ..base.csrc cimport *
from ..base.pool cimport enter_blocking, is_main_thread
from .item_codec cimport decode_item, encode_item


# Not from `os` and `fcntl`, which lack these in some builds of Python.
cdef extern from "<sys/mman.h>":
    int MFD_CLOEXEC, MFD_ALLOW_SEALING
    int memfd_create(const char* name, unsigned flags)

cdef extern from "<fcntl.h>":
    int F_ADD_SEALS, F_GET_SEALS, F_SEAL_SEAL, F_SEAL_SHRINK
    int fcntl(int fd, int command, ...)

cdef size_t MAX_ATTACHED_COPY_SIZE = 1 << 17
# A call whose deadline has passed still waits this long for a lock, which is usually held briefly.
cdef ccr_time MIN_LOCK_WAIT = 20 * CCR_MILLISECOND
# A drained queue keeps memory for a burst that may follow: up to this much, or a few records.
cdef uint64_t MAX_RETAINED_BYTES = 16 << 20
cdef uint64_t MAX_RETAINED_RECORDS = 32
TRIM_DELAY_SECONDS = 0.2

MAX_TAKERS = CCR_SHM_MAX_TAKERS - 1


cdef int raise_from_errno() except -1:
    if errno == ENOMEM:
        raise MemoryError("no memory for a process queue or its item")
    PyErr_SetFromErrno(OSError)
    return 0


cdef inline ccr_time get_lock_deadline() noexcept:
    """Short, so that signal handlers run even if a stopped process holds the lock."""
    return ccr_now() + MIN_LOCK_WAIT


cdef inline bint should_retry_lock(ccr_time deadline) except -1:
    PyErr_CheckSignals()
    return ccr_now() < deadline


@cython.final
cdef class Channel:
    """`Channel(max_length)` creates a queue. `Channel(fd=fd)` attaches to one, and owns `fd`."""

    def __cinit__(self, uint64_t max_length=<uint64_t>-1, *, int fd=-1):
        cdef int seals = F_SEAL_SHRINK | F_SEAL_SEAL  # truncation would cause SIGBUS
        if fd >= 0:
            if fcntl(fd, F_GET_SEALS) < 0 or fcntl(fd, F_GET_SEALS) & seals != seals or (
                    os.fstat(fd).st_size < sizeof(ccr_shm_shared)):
                raise ValueError(f"fd {fd} is not the descriptor of a process queue")
            if not ccr_shm_attach(&self.native, fd):
                raise_from_errno()
            self.owns_fd = True
            os.set_inheritable(fd, False)
            return
        self.native.fd = memfd_create(b"ccrcore-queue", MFD_CLOEXEC | MFD_ALLOW_SEALING)
        if self.native.fd < 0:
            raise_from_errno()
        self.owns_fd = True
        os.fchmod(self.native.fd, 0)  # so that it cannot be opened through /proc
        if not ccr_shm_create(&self.native, self.native.fd, max_length) or (
                fcntl(self.native.fd, F_ADD_SEALS, seals) < 0):
            raise_from_errno()

    def __dealloc__(self):
        if self.trim_generation != 0:  # the trim thread holds only a weak reference
            ccr_shm_trim(&self.native)
        ccr_shm_detach(&self.native)
        if self.owns_fd:
            close(self.native.fd)

    def fileno(self):
        return self.native.fd

    def __len__(self):
        return ccr_shm_get_length(&self.native)

    def put_item(self, item, timeout=None):
        """Returns False if the queue is still full after `timeout`."""
        cdef Encoding encoding
        cdef ccr_shm_ticket ticket
        cdef ccr_time deadline = ccr_time_add(ccr_now(), to_timeout(timeout))
        _owner = encode_item(item, &encoding)
        return self.put(&encoding, deadline, &ticket)

    def take_item(self, timeout=None, default=None):
        """Returns `default` if the queue is still empty after `timeout`."""
        cdef Record record
        taken = self.take(&record, 0, ccr_time_add(ccr_now(), to_timeout(timeout)))
        return default if taken is None else decode_record(&record, taken)

    def get_receipt(self, uint32_t taker):
        """Returns the sequence of the last record that `taker` took, or 0."""
        cdef uint64_t sequence = 0
        cdef ccr_shm_status status = CCR_SHM_BUSY
        cdef PyThreadState* state
        if not 0 < taker < CCR_SHM_MAX_TAKERS:
            raise ValueError(f"taker must be from 1 to {MAX_TAKERS}, not {taker}")
        while status == CCR_SHM_BUSY and should_retry_lock(CCR_NEVER):
            state = ccr_detach()
            status = ccr_shm_get_receipt(&self.native, taker, get_lock_deadline(), &sequence)
            ccr_attach(state)
        return sequence

    def _trim_if_idle(self, head_count):
        """Returns None once no trim is due, or else the argument for the next call."""
        cdef uint64_t current_count = ccr_shm_get_head_count(&self.native)
        if current_count != head_count:
            return current_count
        self.trim_generation = 0  # first, so that a later drain schedules another trim
        trim_memory(self)
        return None

    cdef bint try_put(
        self, Encoding* encoding, ccr_time deadline, ccr_shm_ticket* ticket
    ) except -1:
        """Returns False if the queue is full, or if its lock is held until `deadline`."""
        cdef ccr_shm_status status = CCR_SHM_BUSY
        cdef PyThreadState* state
        if encoding.size <= MAX_ATTACHED_COPY_SIZE:
            status = ccr_shm_put(&self.native, encoding.parts, encoding.part_count, 0, ticket)
        while status == CCR_SHM_BUSY:
            state = ccr_detach()
            status = ccr_shm_put(
                &self.native, encoding.parts, encoding.part_count, get_lock_deadline(), ticket
            )
            ccr_attach(state)  # it preserves errno
            if status == CCR_SHM_BUSY and not should_retry_lock(deadline):
                break
        if status == CCR_SHM_FAILED:
            raise_from_errno()
        return status == CCR_SHM_OK

    cdef bint put(self, Encoding* encoding, ccr_time deadline, ccr_shm_ticket* ticket) except -1:
        """Only a full queue can time out: a busy lock is waited for."""
        while not self.try_put(encoding, CCR_NEVER, ticket):
            if not self.wait(CCR_SHM_HAS_FREE_SLOT, deadline):
                return False
        return True

    cdef object try_take(self, Record* record, uint32_t taker, ccr_time deadline):
        """Returns the argument for `decode_record`. Returns None if the queue is empty, or if its
        lock is held until `deadline`."""
        cdef iovec buffer
        cdef size_t capacity = INLINE_CAPACITY
        cdef ccr_shm_status status = CCR_SHM_AGAIN
        cdef PyThreadState* state
        taken, buffer.iov_base = True, record.inline_bytes
        while True:
            buffer.iov_len = capacity
            if capacity <= MAX_ATTACHED_COPY_SIZE and status != CCR_SHM_BUSY:
                status = ccr_shm_take(&self.native, &buffer, taker, 0, &record.sequence)
            else:
                state = ccr_detach()
                status = ccr_shm_take(
                    &self.native, &buffer, taker, get_lock_deadline(), &record.sequence
                )
                ccr_attach(state)
                if status == CCR_SHM_BUSY and not should_retry_lock(deadline):
                    return None
            if status == CCR_SHM_OK:
                record.size = buffer.iov_len
                release_if_drained(self, record.size)
                return taken
            if status == CCR_SHM_AGAIN:
                return None
            if status == CCR_SHM_FAILED:
                raise_from_errno()
            if status == CCR_SHM_TOO_LARGE:
                capacity = buffer.iov_len
                taken = PyByteArray_FromStringAndSize(NULL, capacity)
                buffer.iov_base = PyByteArray_AS_STRING(taken)

    cdef object take(self, Record* record, uint32_t taker, ccr_time deadline):
        """Like `try_take`, but waits for an item until `deadline`."""
        while True:
            taken = self.try_take(record, taker, deadline)
            if taken is not None:
                return taken
            if not self.wait(CCR_SHM_HAS_ITEM, deadline):
                return None

    cdef bint withdraw(self, ccr_shm_ticket ticket) except -1:
        """`ticket` must be from a `put` on this queue. Returns False if its record was taken."""
        cdef ccr_shm_status status = ccr_shm_withdraw(&self.native, ticket, 0)
        cdef PyThreadState* state
        while status == CCR_SHM_BUSY and should_retry_lock(CCR_NEVER):
            state = ccr_detach()
            status = ccr_shm_withdraw(&self.native, ticket, get_lock_deadline())
            ccr_attach(state)
        if status == CCR_SHM_FAILED:
            raise_from_errno()
        return status == CCR_SHM_OK

    cdef bint wait(self, ccr_shm_condition condition, ccr_time deadline) except -1:
        """Waits briefly for `condition`, and runs signal handlers. False if `deadline` passed."""
        cdef ccr_time now = ccr_now()
        if now >= deadline:
            return False
        if is_main_thread():
            deadline = min(deadline, now + SIGNAL_CHECK_INTERVAL_NS)
        cdef ccr_worker* worker = enter_blocking()
        cdef PyThreadState* state = ccr_detach()
        ccr_shm_wait(&self.native, condition, deadline)
        ccr_attach(state)
        if worker != NULL:
            ccr_idle_unblock(worker)
        PyErr_CheckSignals()
        return True


cdef object decode_record(Record* record, object taken):
    if taken is True:
        return decode_item(record.inline_bytes, record.size, None)
    return decode_item(PyByteArray_AS_STRING(taken), record.size, <bytearray>taken)


cdef void trim_memory(Channel self) noexcept:
    self.max_record_size = 0
    cdef PyThreadState* state = ccr_detach()
    ccr_shm_trim(&self.native)
    ccr_attach(state)


cdef void release_if_drained(Channel self, size_t record_size) noexcept:
    """Returns a burst's memory: at once if it is large, and else once the queue is idle."""
    cdef uint64_t excess = ccr_shm_count_excess_bytes(&self.native)
    if record_size > self.max_record_size:
        self.max_record_size = record_size
    if excess == 0 or ccr_shm_get_length(&self.native) > 0:
        return
    if excess > max(MAX_RETAINED_BYTES, MAX_RETAINED_RECORDS * self.max_record_size):
        trim_memory(self)
    elif self.trim_generation != <uint16_t>(1 + ccr_generation):
        self.trim_generation = 1 + ccr_generation
        schedule_trim(self)


cdef void schedule_trim(Channel self) noexcept:
    """The caller holds a taken record, so no signal handler may run and no exception may escape."""
    try:
        call_uninterrupted(_start_trim_thread, self)
    except (RuntimeError, MemoryError):
        self.trim_generation = 0
        trim_memory(self)


def _start_trim_thread(Channel subject not None):
    reference = weakref.ref(subject)

    def trim_when_idle():
        head_count = -1
        while (channel := reference()) is not None:
            head_count, channel = channel._trim_if_idle(head_count), None
            if head_count is None:
                return
            time.sleep(TRIM_DELAY_SECONDS)

    start_thread(create_thread(trim_when_idle, "ccr-queue-trim"))
