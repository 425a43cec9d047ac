"""Shared by the drop-in `threading` classes: the blocking wait, timeouts and `_cond`.

After `install()` these classes run below code that expects only a signal handler's exception from a
wait. So their blocking methods ignore cancellation, and detect no deadlock outside a simulation.
"""

import threading

from ..base.clock cimport get_thread_time
from ..wait.awaiter cimport Awaiter, WaitOwner
from ..wait.blocking cimport park_thread
from ..wait.waiter cimport PENDING, Waiter, init_wait, poll_or_register, reset_wait
from .queue_wait cimport check_not_finalizing, compute_deadline

from .methods import define_method


cdef class Primitive(Waitable):
    """An event or a semaphore. Once `_cond` exists, it changes only under that condition's lock.

    The standard methods, which a patch or a subclass may call, then work beside the native ones.
    """

    cdef Py_ssize_t count_nodes(self) except -1:
        return 1

    cdef object build_result(self, Waiter waiter, ccr_wait_node* nodes):
        return True

    cdef object ensure_condition(self):
        created = threading.Condition(threading.Lock()) if self.condition is None else None
        ccr_lock_acquire_unless_gil(&self.lock)
        if self.condition is None:
            self.condition = created
        condition = self.condition
        ccr_lock_release(&self.lock)
        return condition

    cdef str format_repr(self, str state):
        """Returns the standard class's repr, which programs log and match."""
        cls = type(self)
        module_name = "threading" if cls.__module__ == "ccrcore.threading" else cls.__module__
        return f"<{module_name}.{cls.__qualname__} at 0x{<size_t><PyObject*>self:x}: {state}>"

    @property
    def _cond(self):
        return self.ensure_condition()

    @_cond.setter
    def _cond(self, condition not None):
        ccr_lock_acquire_unless_gil(&self.lock)
        condition, self.condition = self.condition, condition
        ccr_lock_release(&self.lock)


cdef ccr_time compute_wait_deadline(object timeout) except -1:
    """Returns 0 for a `timeout` of zero or less, which the standard classes accept."""
    return 0 if timeout is not None and timeout <= 0 else compute_deadline(timeout)


cdef bint block_uncancellable(
    Waitable waitable, ccr_time deadline, bint should_spin=True
) except -1:
    """Returns False if `deadline` passes before `waitable` fires."""
    cdef ccr_thread* thread = ccr_this_thread()
    if deadline == 0:
        return False
    cdef Awaiter awaiter = Awaiter.__new__(Awaiter)
    ccr_flag_mark(&awaiter.in_use)  # never released: only this function drives the awaiter
    awaiter.pattern = waitable
    try:
        init_wait(awaiter)
        if (ccr_this_worker != NULL or thread.clock != NULL) and is_starting_thread():
            return park_as_plain_thread(awaiter, deadline)
        if thread.running_task != NULL:
            return park_as_task(<WaitOwner>thread.running_task, awaiter, deadline, should_spin)
        return park_until_fired(awaiter, deadline, should_spin)
    finally:
        reset_wait(awaiter)


cdef bint park_until_fired(Awaiter awaiter, ccr_time deadline, bint should_spin) except -1:
    while poll_or_register(awaiter) == PENDING:
        if deadline != CCR_NEVER and get_thread_time() >= deadline:
            return False
        if deadline == CCR_NEVER:
            check_not_finalizing()
        park_thread(awaiter, deadline, should_spin, False)
        should_spin = awaiter.wait.notified_demand > 0  # another thread may take that permit first
        if awaiter.wait.winner == NULL:
            PyErr_CheckSignals()
    return True


cdef bint park_as_task(
    WaitOwner task, Awaiter awaiter, ccr_time deadline, bint should_spin
) except -1:
    """Publishes the wait for `debug.dump`. A cancellation only causes another poll."""
    if task.task_node.task_list == NULL:
        try:
            task.register_task()
        except RuntimeError:  # the dispatcher has stopped, so no dump lists its tasks
            pass
    awaiter.ensure_storage().blocking_site = current_frame()
    cdef Waiter outer = task.swap_waiter(awaiter)
    try:
        return park_until_fired(awaiter, deadline, should_spin)
    finally:
        task.swap_waiter(outer)
        awaiter.storage.blocking_site = NULL


cdef bint is_starting_thread() except -1:
    """Returns True if the caller is `Thread.start`, which waits for its thread's `_started`."""
    cdef PyObject* frame = current_frame()
    return (
        frame != NULL and (<object>frame).f_code.co_qualname == "Thread.start"
        and (<object>frame).f_globals is vars(threading)
    )


cdef bint park_as_plain_thread(Awaiter awaiter, ccr_time deadline) except -1:
    """Waits in real time, and with no spare thread.

    Pools and simulations start their own threads, and a simulation does not schedule a new one.
    """
    global ccr_this_worker
    cdef ccr_thread* thread = ccr_this_thread()
    cdef ccr_worker* worker = ccr_this_worker
    cdef PyObject* clock = thread.clock
    ccr_this_worker, thread.clock = NULL, NULL
    try:
        return park_until_fired(awaiter, deadline, True)
    finally:
        ccr_this_worker, thread.clock = worker, clock


cdef int define_methods(type cls, type standard_class, tuple names) except -1:
    """Makes Methods of `names`, and of `_initialize` as `__init__`.

    Cython would make `__init__` and `__repr__` slots, which are slow to call through a Method.
    """
    setattr(cls, "__init__", getattr(cls, "_initialize"))
    if "__repr__" in names:
        setattr(cls, "__repr__", getattr(cls, "_describe"))
    for name in ("__init__", *names):
        define_method(cls, name, standard_class)
    return 0
