"""The queue and the context that new work inherits from the code that starts it.

In a task, the task stores the scoped queue. Outside tasks and in asyncio tasks, a context variable
does.
"""

from cpython.contextvars cimport get_value

from contextvars import ContextVar

from ..common import providers

from ..base.arguments cimport create_uninitialized_error
from ..base.csrc cimport *
from ..wait.awaiter cimport WaitOwner

# The dispatcher of the innermost `with` block outside tasks.
cdef object scoped_run_queue = ContextVar("ccrcore.dispatcher", default=None)


cdef RunQueue find_current_queue():
    """Return the enclosing block's dispatcher, the current task's queue, or None."""
    cdef PyObject* running_task = ccr_this_thread().running_task
    if running_task != NULL:
        return <RunQueue>(<WaitOwner>running_task).get_scoped_queue()
    return find_context_queue()


cdef RunQueue find_context_queue():
    cdef RunQueue run_queue = get_value(scoped_run_queue)
    # A copied context, or a forked child, can outlive the block.
    if run_queue is None or run_queue.pool is None or run_queue.native.sched.stopped:
        return None
    return run_queue


cdef RunQueue get_current_queue():
    cdef RunQueue run_queue = find_current_queue()
    if run_queue is None:
        run_queue = <RunQueue?>providers.get_default_queue()
        if run_queue.pool is None:
            raise create_uninitialized_error(run_queue)
    return run_queue


cdef RunQueue swap_context_queue(RunQueue run_queue):
    cdef RunQueue previous = get_value(scoped_run_queue)
    if previous is not run_queue:
        scoped_run_queue.set(run_queue)
    return previous


cdef object capture_context():
    """Return a copy of the current context, for a task to run in."""
    context = PyContext_CopyCurrent()
    if ccr_is_external_thread():
        ccr_make_ref_shared(<PyObject*>context)
    return context


def swap_scope(RunQueue run_queue):
    """Make `run_queue` the dispatcher of the enclosing block, and return the previous one."""
    cdef PyObject* running_task = ccr_this_thread().running_task
    if run_queue is not None and run_queue.pool is None:
        raise create_uninitialized_error(run_queue)
    if running_task != NULL:
        return (<WaitOwner>running_task).swap_scope(run_queue)
    return swap_context_queue(run_queue)


def get_scope():
    """Return the dispatcher of the enclosing block, or None."""
    previous = swap_scope(None)
    swap_scope(previous)
    return previous


def find_scoped_queue():
    return find_current_queue()
