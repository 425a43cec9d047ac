"""The native base of the drop-in ThreadPoolExecutor: queues calls and decides when to add threads.

A NativePool is a scheduler with one FIFO run queue. A queued job holds a reference to its future.
Each thread holds one to the pool but none to the executor, which can therefore be collected.
"""

cimport cython
from cpython.dict cimport PyDict_GetItem
from cpython.ref cimport Py_DECREF

from ..base.arguments cimport create_uninitialized_error
from ..base.csrc cimport *
from ..base.pool cimport RunQueue, Pool
from ..base.signal_safety cimport handles_signals
from .future cimport RUNNING, NativeFuture, fail_pending_call, get_worker_id, run_call

from ..common.exceptions import Closed
from ..base.signal_safety import call_to_completion, call_uninterrupted

cdef extern from "Python.h":
    """
    #define ccr_new_instance(type, no_arguments) \\
        (((PyTypeObject *)(type))->tp_new((PyTypeObject *)(type), no_arguments, NULL))
    """
    object ccr_new_instance(PyObject* cls, object no_arguments)

# The scheduler's `parallelism`. It is independent of `max_workers`, which may be raised later.
MAX_THREADS = 0xFFFF


@cython.no_gc_clear
cdef class NativePool(RunQueue):
    cdef ccr_job shutdown_job  # queued by `close`; stops the workers
    cdef type future_class
    cdef type standard_class  # the standard ThreadPoolExecutor
    cdef object original_submit  # its `submit`, or None if that was patched before the import
    cdef ccr_counter started_count
    cdef ccr_counter max_threads
    cdef ccr_flag has_reached_max  # if set, `unfinished_count` is not maintained
    cdef ccr_flag closed  # set in the critical section that also covers queueing a job
    cdef char padding[64]
    cdef ccr_counter unfinished_count  # calls that are queued or running

    def __cinit__(self, type future_class not None, type standard_class not None, original_submit):
        if not issubclass(future_class, NativeFuture):
            raise TypeError(f"future_class must derive from NativeFuture, not {future_class!r}")
        self.future_class, self.standard_class = future_class, standard_class
        self.original_submit = original_submit
        self.pool = Pool(MAX_THREADS, "executor", None, allows_spare_threads=False)
        self.native.sched = self.pool.sched
        ccr_flag_set(&self.native.fifo_only, True)
        self.shutdown_job.run_queue = &self.native
        self.shutdown_job.run = run_shutdown_job

    def is_standard_submit_patched(self):
        return is_standard_submit_patched(self)

    def set_thread_limit(self, Py_ssize_t count):
        self.max_threads = count

    def push_future(self, NativeFuture future not None):
        """Queues a future that `submit` created and counted. Returns False if closed."""
        if future.job.run_queue != &self.native or future.job.run != NULL:
            raise ValueError("future belongs to another pool, or has already been queued")
        return push_future(self, future)

    def push_call(self, function):
        """Queues a call without starting a thread. Returns its future, or None if closed."""
        cdef PyObject* argument = <PyObject*>function
        cdef NativeFuture future = new_future(self, &argument, 1, NULL)
        count_call(self)
        return future if push_future(self, future) else None

    def start_worker_if_needed(self, start_thread, bint is_needed):
        """Calls `start_thread(index, worker_main)` if calls outnumber threads, or if `is_needed`.

        Callers must be serialized.
        """
        if self.started_count >= self.max_threads:
            return
        try:
            if is_needed or self.has_reached_max or self.unfinished_count > self.started_count:
                self.pool.start_worker(start_thread)
        finally:
            self.started_count = self.native.sched.thread_count
            if self.started_count >= self.max_threads:
                ccr_flag_set(&self.has_reached_max, True)

    def close(self):
        """Rejects further calls, and stops the workers once the queued calls have run."""
        with cython.critical_section(self):
            if not self.closed:
                ccr_flag_set(&self.closed, True)
                ccr_sched_submit(&self.shutdown_job)

    def pop_queued(self):
        """Removes the oldest queued future, or returns None."""
        cdef ccr_sched* sched = self.native.sched
        cdef ccr_job* job
        ccr_lock_acquire(&sched.lock)
        job = ccr_ready_list_pop(&sched.ready)
        ccr_lock_release(&sched.lock)
        if job == &self.shutdown_job:
            ccr_sched_submit(job)
        if job == NULL or job == &self.shutdown_job:
            return None
        ccr_counter_add(&self.unfinished_count, -1)
        return ccr_steal(ccr_container(job, job_offset))

    def cancel_queued(self):
        """Cancels every queued call, even if a callback or a signal handler raises."""
        first_error = None
        while (future := self.pop_queued()) is not None:
            try:
                call_to_completion(future.cancel)
            except BaseException as error:
                if first_error is None:
                    first_error = error
                else:
                    self.log_worker_error(error)
        if first_error is not None:
            raise first_error

    def get_current_worker_id(self):
        return get_worker_id()

    def get_running_worker_id(self, NativeFuture future not None):
        """Returns the id of the worker that is running the call of `future`, or 0."""
        return future.worker_id if future.state == RUNNING else 0

    def owns_future(self, future):
        """Meaningful only for a future that is not done."""
        if not isinstance(future, NativeFuture):
            return False
        return (<NativeFuture>future).job.run_queue == &self.native

    def run_inline(self, NativeFuture future not None):
        """Runs a queued call on this thread. Its job stays queued, and becomes a no-op."""
        if future.job.run_queue == &self.native:
            run_call(future, NULL)

    def fail_future(self, NativeFuture future not None, error not None):
        """Sets `error` on a dequeued future, if it is still pending."""
        fail_pending_call(future, error)

    @property
    def thread_count(self):
        """Includes threads that are starting."""
        return self.native.sched.thread_count


# The prototypes exist only to compute field offsets.
cdef NativeFuture prototype_future = NativeFuture()
cdef Py_ssize_t job_offset = <char*>&prototype_future.job - <char*><PyObject*>prototype_future
cdef RunQueue prototype_queue = RunQueue()
cdef Py_ssize_t queue_offset = <char*>&prototype_queue.native - <char*><PyObject*>prototype_queue


cdef inline bint is_standard_submit_patched(NativePool pool) noexcept:
    cdef PyObject* attributes = ccr_get_type_dict(<PyObject*>pool.standard_class)
    return PyDict_GetItem(<object>attributes, "submit") != <PyObject*>pool.original_submit


cdef void run_shutdown_job(ccr_job* job) noexcept:
    ccr_idle_try_shutdown(job.run_queue.sched, True)


# Calling through this type skips Cython's check for an error, and so the cost of a `try`.
ctypedef int (*UncheckedRun)(NativeFuture, ccr_counter*) noexcept


cdef void run_future_job(ccr_job* job) noexcept:
    cdef PyObject* pool = ccr_container(job.run_queue, queue_offset)
    cdef bint is_counted = not (<NativePool>pool).has_reached_max
    cdef NativeFuture future = <NativeFuture>ccr_steal(ccr_container(job, job_offset))
    cdef ccr_counter* counter = &(<NativePool>pool).unfinished_count if is_counted else NULL
    if (<UncheckedRun>run_call)(future, counter) < 0:
        error = ccr_take_error()
        (<object>pool).log_worker_error(error)


cdef inline object new_shared_ref(PyObject* pointer):
    """Returns a new reference in the shared count, for a worker to release."""
    ccr_incref_shared(<object>pointer)
    return ccr_steal(pointer)


cdef inline NativeFuture new_future(
    NativePool pool, PyObject** args, Py_ssize_t count, PyObject* names
):
    cdef NativeFuture future = <NativeFuture>ccr_new_instance(<PyObject*>pool.future_class, ())
    future.function = new_shared_ref(args[0])
    if count == 2 and names == NULL:
        future.has_one_argument = True
        future.arguments = new_shared_ref(args[1])
    else:
        if names != NULL:
            future.keyword_names = <object>names
            count += len(<tuple>names)
        arguments = ccr_new_tuple(args + 1, count - 1)
        future.arguments = new_shared_ref(<PyObject*>arguments)
    future.job.run_queue = &pool.native
    future.generation = ccr_generation
    return future


cdef inline bint count_call(NativePool pool) noexcept:
    """Counts a call that is about to be queued. Returns True if it may need a new thread."""
    if not pool.has_reached_max:
        if ccr_counter_add(&pool.unfinished_count, 1) <= pool.started_count:
            return False
    return pool.started_count < pool.max_threads


cdef inline bint push_future(NativePool pool, NativeFuture future) except -1:
    cdef bint is_queued = False
    ccr_incref_shared(future)
    with cython.critical_section(pool):
        if not pool.closed and future.job.run == NULL:
            future.job.run = run_future_job
            is_queued = ccr_sched_submit(&future.job)
    if not is_queued:
        Py_DECREF(future)
    return is_queued


@cython.no_gc_clear
cdef class NativeExecutor:
    cdef NativePool pool
    cdef list pools  # every pool ever assigned: other threads may hold borrowed references
    cdef public bint _has_options  # `submit` must go through `_submit_with_options`

    def __cinit__(self):
        self.pools = []

    def __dealloc__(self):
        if self.pool is not None:
            NativePool.close(self.pool)

    @property
    def _native_pool(self):
        return self.pool

    @_native_pool.setter
    def _native_pool(self, NativePool pool):
        self.pools.append(pool)
        with cython.critical_section(self):
            self.pool = pool


cdef object submit_without_options(object self, PyObject** args, Py_ssize_t count, PyObject* names):
    cdef PyObject* pool = <PyObject*>(<NativeExecutor>self).pool
    if count == 0:
        raise TypeError("submit() missing 1 required positional argument: 'fn'")
    if pool == <PyObject*>None:
        raise create_uninitialized_error(self)
    cdef NativeFuture future = new_future(<NativePool>pool, args, count, names)
    if count_call(<NativePool>pool) and not (<NativePool>pool).closed:
        call_uninterrupted(self._push_and_add_thread, future, handles_signals())
    elif not push_future(<NativePool>pool, future):
        raise self._create_submit_error()
    return future


cdef object submit(object self, PyObject** args, Py_ssize_t count, PyObject* names):
    cdef PyObject* pool = <PyObject*>(<NativeExecutor>self).pool
    if not (<NativeExecutor>self)._has_options and (
        pool == <PyObject*>None or not is_standard_submit_patched(<NativePool>pool)
    ):
        return submit_without_options(self, args, count, names)
    method = self._submit_with_options
    return PyObject_Vectorcall(<PyObject*>method, args, count, names)


@cython.internal
@cython.final
cdef class PermitRelease:
    """A done callback that returns one `max_pending` permit."""

    cdef object permits

    def __call__(self, future):
        try:
            self.permits.try_take()
        except Closed:
            pass


def submit_with_permit(executor, permits, submit_call):
    """Acquires a permit that the future releases. No signal handler runs between the steps."""
    cdef PermitRelease release = PermitRelease()
    release.permits = permits
    try:
        permits.post(None)
    except Closed:
        raise executor._create_submit_error() from None
    try:
        future = submit_call()
        future.add_done_callback(release)
    except BaseException:
        release(None)
        raise
    return future


# Cython would pack `*args` into a tuple and `**kwargs` into a dict.
ccr_new_vector_function(
    <PyTypeObject*>NativeExecutor, "submit", <void*>submit,
    "submit($self, fn, /, *args, **kwargs)\n--\n\n"
    "Queues `fn(*args, **kwargs)`, and returns its future.",
)
ccr_new_vector_function(
    <PyTypeObject*>NativeExecutor, "_submit_without_options", <void*>submit_without_options, NULL
)
