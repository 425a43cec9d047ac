"""The unfinished calls of a process pool: submitting, cancelling and failing them.

`submit` writes a call straight to the channel. Once the queued calls hold MAX_QUEUED_BYTES, later
ones wait unencoded in a backlog, so that many calls with one large argument do not each copy it.
"""

cimport cython

from _collections import deque

from ..common.signals import is_from_signal_handler

from ..base.pool cimport RunQueue
from ..stdlib.future cimport fail_pending_call
from .call_records cimport CALL, STOP, WAKEUP, describe_call, put_notice, put_record
from .item_codec cimport Encoding, encode_item
from .shm_csrc cimport ccr_shm_get_head_count

from ..stdlib.future import REMOTE_WORKER_ID

cdef size_t MAX_QUEUED_BYTES = 32 << 20
cdef Py_ssize_t EXTRA_QUEUED_CALLS = 2  # beyond one for each worker, whatever their size
cdef uint32_t remote_worker_id = REMOTE_WORKER_ID
cdef RunQueue placeholder_queue = RunQueue()  # a future with a run queue belongs to an executor


@cython.internal
@cython.final
@cython.no_gc
cdef class RemoteCall:
    """The `function` of an unfinished future. `NativeFuture` calls the methods."""

    cdef CallTable table
    cdef NativeFuture future
    cdef object description  # kept until the end: a proxy's referent must outlive its pickle
    cdef uint64_t call_id
    cdef ccr_shm_ticket ticket
    cdef size_t size
    cdef CallState state

    def has_started(self):
        return self.state == QUEUED and (
            self.ticket.sequence <= ccr_shm_get_head_count(&self.table.calls.native)
        )

    def withdraw(self):
        """Returns True if the call will not run. The caller then completes the future."""
        cdef CallState state
        if not is_local(self.table):
            return False
        with cython.critical_section(self.table):
            state = self.state
            if state == DEFERRED:
                self.state = REMOVED
        if state != DEFERRED and not (state == QUEUED and self.table.calls.withdraw(self.ticket)):
            return False
        self.table.remove_call(self.call_id)
        if state == QUEUED and self.table.backlog:
            self.table.wake_manager()
        return True

    def poll_results(self):
        if is_local(self.table):
            with cython.critical_section(self.table):
                future = self.future
            if future is not None:
                self.table.poll_results(future)

    def expect_waiter(self):
        if is_local(self.table):
            self.table.end_standby()


cdef inline bint is_local(CallTable table) noexcept:
    """Returns False for a table that was inherited through fork."""
    return table is not None and table.generation == ccr_generation


cdef inline bint has_capacity(CallTable table) noexcept:
    return (
        table.queued_bytes < MAX_QUEUED_BYTES
        or table.queued_count - EXTRA_QUEUED_CALLS < table.max_workers
    )


@cython.no_gc_clear
cdef class CallTable:
    def __cinit__(self, type future_class not None, Py_ssize_t max_workers):
        if not issubclass(future_class, NativeFuture):
            raise TypeError(f"future_class must derive from NativeFuture, not {future_class!r}")
        self.future_class, self.max_workers = future_class, max_workers
        self.unfinished, self.backlog = {}, deque()
        self.calls, self.results = Channel(), Channel()
        self.generation = ccr_generation

    def __len__(self):
        return len(self.unfinished)

    def submit(self, function, tuple args not None, dict kwargs not None):
        """Returns the call's future. Returns None if the table is closed or inherited, or if
        another worker must be started first."""
        if not is_local(self):
            return None
        cdef RemoteCall call = RemoteCall.__new__(RemoteCall)
        cdef NativeFuture future = <NativeFuture?>self.future_class.__new__(self.future_class)
        cdef Py_ssize_t backlog_length
        cdef bint is_deferred
        call.table, call.description = self, describe_call(function, args, kwargs)
        future.job.run_queue, future.generation = &placeholder_queue.native, ccr_generation
        future.worker_id = remote_worker_id
        with cython.critical_section(self):
            if self.is_closed or len(self.unfinished) >= self.worker_count < self.max_workers:
                return None
            self.last_call_id += 1
            call.call_id = self.last_call_id
            self.unfinished[call.call_id] = call
            call.future, future.function = future, call
            backlog_length = len(self.backlog)
            is_deferred = backlog_length > 0 or not has_capacity(self)
            call.state = DEFERRED if is_deferred else ENCODING
            if is_deferred:
                self.backlog.append(call)
        if is_deferred:
            if backlog_length == 0:
                self.wake_manager()
            return future
        error = queue_call(self, call)
        if error is not None and is_from_signal_handler(error):
            raise error
        return future

    def close(self):
        """Rejects further calls."""
        with cython.critical_section(self):
            self.is_closed = True
        self.wake_manager()

    def list_futures(self):
        """Returns the futures of the unfinished calls, oldest first."""
        with cython.critical_section(self):
            return [(<RemoteCall>call).future for call in self.unfinished.values()]

    def fail_calls(self, create_error, uint64_t sequence=0):
        """Fails the call whose record has `sequence`, or by default every call."""
        cdef RemoteCall call
        with cython.critical_section(self):
            calls = list(self.unfinished.values())
        for call in calls:
            if sequence == 0 or call.ticket.sequence == sequence:
                with cython.critical_section(self):
                    future = call.future
                if call.withdraw() or self.remove_call(call.call_id) is not None:
                    fail_call(future, create_error())

    def stop_workers(self, Py_ssize_t count):
        for _ in range(min(count, self.worker_count)):
            put_notice(self.calls, STOP, 0)

    cdef int poll_results(self, NativeFuture future) except -1:
        return 0

    cdef int wake_manager(self) except -1:
        if is_local(self):
            self.end_standby()
            put_notice(self.results, WAKEUP, 0)
        return 0

    cdef void end_standby(self) noexcept:
        ccr_flag_set(&self.has_polling_caller, False)
        ccr_unpark(&self.standby_parker)

    cdef NativeFuture remove_call(self, uint64_t call_id):
        """Returns the future, or None if it was removed before. The caller completes it, and
        clears its `arguments`, whose finalizers cannot run here."""
        cdef RemoteCall call
        cdef NativeFuture future
        cdef bint is_drained
        with cython.critical_section(self):
            call = self.unfinished.pop(call_id, None)
            if call is None:
                return None
            if call.state == QUEUED:
                self.queued_bytes -= call.size
                self.queued_count -= 1
            call.state = REMOVED
            future, call.future = call.future, None
            description, call.description = call.description, None
            is_drained = self.is_closed and not self.unfinished
        with cython.critical_section(future):
            future.function, future.arguments = None, description
        if is_drained:
            self.wake_manager()
        return future

    cdef int queue_backlog(self) except -1:
        """Only for the manager thread. A call stays in the backlog until it is queued, so that no
        later call overtakes it."""
        cdef RemoteCall call
        cdef bint is_claimed
        while self.backlog and has_capacity(self):
            call = self.backlog[0]
            with cython.critical_section(self):
                is_claimed = call.state == DEFERRED
                if is_claimed:
                    call.state = ENCODING
            if is_claimed:
                queue_call(self, call)
            self.backlog.popleft()
        return 0


cdef object queue_call(CallTable table, RemoteCall call):
    """Writes `call` to the channel. If that raises, fails the call and returns the exception."""
    cdef Encoding encoding
    with cython.critical_section(table):
        description = call.description
    try:
        _owner = encode_item(description, &encoding)
        # The ticket is stored before the record is visible, so `fail_calls` always finds it.
        put_record(table.calls, &encoding, CALL, call.call_id, &call.ticket)
    except BaseException as error:
        fail_call(table.remove_call(call.call_id), error)
        return error
    with cython.critical_section(table):
        if call.state == ENCODING:
            call.state, call.size = QUEUED, encoding.size
            table.queued_bytes += call.size
            table.queued_count += 1
    return None


cdef int fail_call(NativeFuture future, object error) except -1:
    try:
        if future is not None:
            fail_pending_call(future, error)
    except BaseException:
        log_callback_error(future)
    return 0


cdef int log_callback_error(NativeFuture future) except -1:
    """Logs what escaped from a done callback, such as SystemExit. The pool continues."""
    from concurrent.futures._base import LOGGER
    LOGGER.critical("exception completing %r", future, exc_info=True)
    return 0
