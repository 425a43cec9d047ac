"""Tasks and ports that work without the GIL, and the reaper thread.

Code without the GIL never changes a reference count: it queues a `ccr_deferred_release` for the
reaper. A Binding keeps its function and data alive until the task ends. Importing this module
permanently clears `ccr_gil_protected`.
"""

cimport cython
from cpython.buffer cimport PyBUF_ANY_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from cpython.ref cimport Py_DECREF

import os
import weakref

from ..common.task_status import TaskStatus
from ..base.threads import create_thread, start_thread
from ..common.exceptions import Cancelled, NativeError

from ..base.arguments cimport create_uninitialized_error
from ..base.csrc cimport *
from ..base.pool cimport Pool, RunQueue, list_started_pools
from ..port.port cimport MULTIPLE_READERS, Port
from ..task.children cimport attach_child
from ..task.lifecycle cimport RUNNING
from ..task.scope cimport capture_context, get_current_queue
from ..task.task cimport Task


# The ports that threads without the GIL may be using, by id: a subclass need not be hashable.
cdef object opened_ports = weakref.WeakValueDictionary()


cdef class WordPort(Port):
    """A port of unsigned 64-bit words, which C threads can use too."""

    def __cinit__(self):
        self.native.queue.holds_words = True

    def ask(self, item, timeout=None):
        raise TypeError("a WordPort holds bare words, so it cannot carry an ask")


cdef int register_port(object port) except -1:
    start_reaper()
    opened_ports[id(port)] = port
    return 0


cdef ccrcore_port* open_port(object port) except NULL:
    if not isinstance(port, WordPort):
        raise TypeError(f"port must be a ccrcore.native.WordPort, not {type(port).__name__}")
    (<Port>port).count_nodes()
    register_port(port)
    (<Port>port).sole_reader = <void*>MULTIPLE_READERS  # C readers do not register
    cdef ccrcore_port* handle = ccr_handle_new(port, &(<Port>port).native, &(<Port>port).drop_count)
    if handle == NULL:
        raise MemoryError
    return handle


C_API = ccr_new_api_capsule(open_port)


# From here on, threads without the GIL may touch ports and deques.
ccr_gil_protected = False


def finalize():
    """Called at exit: wakes the C threads that wait on ports, and rejects their later calls."""
    ccr_api_finalize()
    for port in list(opened_ports.values()):
        ccr_port_close(&(<Port>port).native)


def open_capsule(capsule):
    """Returns the capsule's address and name."""
    cdef const char* name = PyCapsule_GetName(capsule)
    return <size_t>PyCapsule_GetPointer(capsule, name), "" if name == NULL else name.decode()


@cython.final
@cython.no_gc_clear
cdef class Binding:
    """A C function and its data, both kept alive and at a fixed address."""

    def __dealloc__(self):
        if self.has_view:
            PyBuffer_Release(&self.view)
        if self.handle != NULL:
            ccr_handle_release(self.handle)


def create_binding(size_t function, data, address, owners):
    """`address` is where `data` points, or None if it is a buffer or a WordPort."""
    cdef Binding binding = Binding()
    binding.function = <void*>function
    binding.owners = owners
    if address is not None:
        binding.data = <void*><size_t>address
    elif isinstance(data, WordPort):
        binding.data = binding.handle = open_port(data)
    else:
        PyObject_GetBuffer(data, &binding.view, PyBUF_ANY_CONTIGUOUS)
        binding.has_view = True
        binding.data = binding.view.buf
    return binding


cdef Binding validate_binding(Binding binding):
    if binding is None or binding.function == NULL:
        raise create_uninitialized_error(binding)
    return binding


@cython.internal
@cython.final
cdef class NativeTask(Task):
    """Registered at creation. Its `deferred_release` owns a reference, which the reaper drops."""

    cdef ccr_reaped_task work
    cdef Binding binding
    cdef ccr_flag is_queued

    @property
    def status(self):
        status = Task.status.__get__(self)
        is_unstarted = status is TaskStatus.RUNNING and not self.work.task.started
        return TaskStatus.WAITING_TO_RUN if is_unstarted else status

    cdef bint is_constructible(self) noexcept:
        return False

    cdef bint is_blocked_natively(self) noexcept:
        return ccr_native_is_blocked(&self.work.task)

    cdef int request_cancel(self) except -1:
        if self.run_queue.pool.generation != ccr_generation:
            return 0  # a thread that did not survive the fork may have held its lock
        ccr_native_cancel(&self.work.task)
        if self.is_queued and ccr_native_cancel_if_unstarted(&self.work.task):
            self.binding = None
            return self.end_body(None, Cancelled())
        return 0

    cdef int resume(self) except -1:
        self.binding = None
        if is_failure(self.work.task.code, &self.work.task):
            return self.end_body(None, NativeError(self.work.task.code))
        return self.end_body(None, Cancelled() if self.work.task.work_skipped else None)


def start_native_task(
    Binding binding, RunQueue run_queue, bint attached, count=None, size_t grain=0
):
    """Starts a native task: one call, or with `count`, a parallel loop over that many indices."""
    cdef NativeTask task = NativeTask.__new__(NativeTask)
    cdef ccr_native_task* native = &task.work.task
    run_queue = get_current_queue() if run_queue is None else run_queue
    run_queue._pool.check_open()
    if run_queue.pool.clock is not None:
        raise RuntimeError("a native task needs real workers, so it cannot run in a Simulation")
    if run_queue.pool.runner is not None:
        raise RuntimeError(f"a native task needs worker threads, and {run_queue!r} has none")
    native.data = validate_binding(binding).data
    native.ended = ccr_reap_task
    if count is None:
        native.function = <ccr_task_function>binding.function
    else:
        native.range_function = <ccr_range_function>binding.function
        native.count = count
        # Enough chunks for work stealing to balance uneven costs.
        native.grain = grain or max(
            1, native.count // (16 * <size_t>run_queue.native.sched.parallelism)
        )
    start_reaper()
    task.binding = binding
    task.prepare(run_queue, capture_context(), RUNNING)
    try:
        if run_queue.limiter is not None:
            run_queue.limiter.wait_for_rate()
        if attached:
            attach_child(task)
        task.register_task()
    except BaseException:
        task.mark_cancelled()
        task.end_body(None, Cancelled())
        raise
    ccr_incref_shared(task)
    task.work.deferred_release.object = <PyObject*>task
    if not ccr_native_start(native, &run_queue.native):
        Py_DECREF(task)
        task.mark_cancelled()
        task.end_body(None, Cancelled())
        raise run_queue.pool.create_closed_error()
    ccr_flag_set(&task.is_queued, True)
    return task


# The reaper is a thread of its own, so that no worker waits for the GIL just to finish a task.

cdef ccr_flag reaper_started = False


cdef int start_reaper() except -1:
    if not reaper_started and ccr_flag_acquire(&reaper_started):
        try:
            start_thread(create_thread(lambda: run_reaper(), "ccr-reaper"))
        except BaseException:
            ccr_flag_release(&reaper_started)
            raise
    return 0


cdef object run_reaper():
    cdef PyThreadState* state
    cdef ccr_deferred_release* deferred_release
    cdef ccr_deferred_release* next_release
    cdef c_bool needs_spare
    ccr_os_name_thread("ccr-reaper")
    while True:
        state = ccr_detach()
        deferred_release = ccr_deferred_releases_wait(&needs_spare)
        ccr_attach(state)
        if needs_spare:
            start_spare_workers()
        while deferred_release != NULL:
            next_release = deferred_release.next
            run_deferred_release(deferred_release)
            deferred_release = next_release


cdef void start_spare_workers() noexcept:
    """Starts spare workers to replace those that are blocked in C."""
    for pool in list_started_pools():
        try:
            while (<Pool?>pool).start_worker():
                pass
        except RuntimeError:  # cannot start a thread; a worker resumes when its wait ends
            pass


cdef void run_deferred_release(ccr_deferred_release* deferred_release) noexcept:
    released = ccr_steal(deferred_release.object)
    ccr_free(deferred_release.memory)
    if type(released) is not NativeTask or (<NativeTask>released).work.task.cancelled_before_start:
        return
    cdef NativeTask task = <NativeTask>released
    if task.extension is None and not is_failure(task.work.task.code, &task.work.task):
        task.resume()
    else:  # callbacks and on_error are user code, which must not block the reaper
        ccr_sched_submit(&task.resume_job)


def reset_after_fork():
    ccr_deferred_releases_reset()
    ccr_flag_release(&reaper_started)
    for port in list(opened_ports.values()):
        ccr_word_port_reset_after_fork(&(<Port>port).native)


os.register_at_fork(after_in_child=reset_after_fork)
