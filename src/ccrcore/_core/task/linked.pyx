"""`Task.linked`: a wait that, when interrupted, cancels its task and waits for the task to end.

It has the coroutine protocol, so that asyncio runs it directly. A wrapping coroutine that asyncio
cancels before its first step would never start the wait, and the task would keep running.
"""

cimport cython

from ..base.arguments cimport create_uninitialized_error, to_timeout
from ..base.csrc cimport *
from ..wait.awaiter cimport normalize_exception, step_body
from ..wait.blocking cimport run_blocking
from .cancellation cimport EXPLICIT, FIRST_ONLY, cancel_tree
from .lifecycle cimport COMPLETED, FAULTED


@cython.final
cdef class LinkedWait:
    """The wait that `Task.linked` returns. Only the holder of `in_use` changes its fields."""

    cdef TaskBase task
    cdef object inner  # the wait in progress: for the outcome, or after `interruption` for the end
    cdef object interruption  # to raise once the task has ended
    cdef ccr_flag in_use

    def __init__(self, *args, **kwargs):
        raise TypeError("a LinkedWait cannot be instantiated; call Task.linked()")

    def __repr__(self):
        return f"{self.task!r}.linked()"

    @classmethod
    def __class_getitem__(cls, parameters):
        return type(list[int])(cls, parameters)

    def wait(self, timeout=None):
        """Block until the task has ended, and return its value or raise its exception.

        If `timeout` expires first, cancel the task, wait for it to end, and raise TimeoutError.
        """
        to_timeout(timeout)
        cdef LinkedWait body = new_linked_wait(get_task(self))
        cdef bint has_timed_out = False
        try:
            has_timed_out = not self.task.wait(timeout)
        except BaseException as error:
            if not begin_cancelling(body, error):
                raise
        if has_timed_out:
            body.interruption = TimeoutError(f"timed out waiting for {self.task!r}")
            cancel_tree(self.task, FIRST_ONLY)
        return run_blocking(body)

    def __await__(self):
        return new_linked_wait(get_task(self))

    def __iter__(self):
        return self

    def __next__(self):
        return step_for_python(self, None)

    def send(self, value):
        return step_for_python(self, None)

    def throw(self, error, value=None, traceback=None):
        return step_for_python(self, normalize_exception(error, value, traceback))

    def close(self):
        if not ccr_flag_acquire(&self.in_use):
            raise RuntimeError("this wait is already running")
        inner, self.inner, self.interruption = self.inner, None, None
        ccr_flag_release(&self.in_use)
        if inner is not None:
            inner.close()


cdef object new_linked_wait(TaskBase task):
    cdef LinkedWait linked = LinkedWait.__new__(LinkedWait)
    linked.task = task
    return linked


cdef TaskBase get_task(LinkedWait self):
    if self.task is None:
        raise create_uninitialized_error(self)
    return self.task


cdef bint begin_cancelling(LinkedWait self, object error) except -1:
    """Handle an exception from a wait. Return False if it must propagate at once."""
    cdef bint is_repeated = self.interruption is not None
    if isinstance(error, (Exception, GeneratorExit)):  # such as Deadlock; not an interruption
        return False
    if not is_repeated and ccr_latch_is_open(&self.task.latch):
        return False
    cancel_tree(self.task, EXPLICIT if is_repeated else FIRST_ONLY)
    if is_repeated and isinstance(error, (KeyboardInterrupt, SystemExit)):
        return False  # the task may be ignoring its cancellation
    # A request to exit takes precedence over a later cancellation.
    if not isinstance(self.interruption, (KeyboardInterrupt, SystemExit)):
        self.interruption = error
    return True


cdef object step_linked_wait(LinkedWait self, object thrown, bint* done):
    while True:
        if self.inner is None:
            waitable = self.task if self.interruption is None else self.task.ended()
            self.inner = waitable.__await__()
        try:
            result = step_body(self.inner, thrown, done)
            break
        except BaseException as error:
            self.inner = thrown = None
            if not begin_cancelling(self, error):
                self.interruption = None
                raise
    if not done[0]:
        return result
    interruption, self.interruption, self.inner = self.interruption, None, None
    if interruption is None:
        return result
    if isinstance(interruption, (KeyboardInterrupt, SystemExit)):
        raise interruption  # a failure of the task stays unretrieved, and so is reported
    if self.task.state == FAULTED or (
            self.task.state == COMPLETED and isinstance(interruption, TimeoutError)):
        return self.task.value()
    raise interruption


cdef object step_for_python(LinkedWait self, object thrown):
    cdef bint done = False
    get_task(self)
    if not ccr_flag_acquire(&self.in_use):
        raise RuntimeError("this wait is already running")
    try:
        result = step_linked_wait(self, thrown, &done)
    except StopIteration as error:  # `await` would treat it as a return value
        raise RuntimeError("a task raised StopIteration") from error
    finally:
        ccr_flag_release(&self.in_use)
    if done:
        raise ccr_call_with_retry(StopIteration, <PyObject*>result, NULL, NULL)
    return result
