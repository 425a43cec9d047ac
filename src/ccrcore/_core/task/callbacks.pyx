"""Running a task's done callbacks.

Callbacks that end further tasks nest at most MAX_CALLBACK_DEPTH deep; deeper ones are queued and
run iteratively. An exception in one callback is reported, and does not skip the others.
"""

from ..base.failures import report_failure

from ..base.csrc cimport *
from ..base.interrupts cimport begin_deferring, end_deferring, run_signal_handlers

cdef unsigned MAX_CALLBACK_DEPTH = 16
cdef object list_pop = list.pop


cdef int run_done_callbacks(WaitOwner task, list callbacks) except -1:
    """Run `callbacks` outside any task, so that they cannot consume its cancellation or attach.

    The caller has exclusive access to the list.
    """
    cdef ccr_thread* thread = ccr_this_thread()
    cdef PyObject* running_task = thread.running_task
    if not callbacks:
        return 0
    if thread.callback_depth >= MAX_CALLBACK_DEPTH:  # the enclosing call runs them
        ccr_append_with_retry(
            <list>thread.deferred_callbacks, ccr_new_pair_with_retry(task, callbacks)
        )
        return 0
    cdef list deferred = ccr_new_list_with_retry(0)
    cdef PyObject* outer_deferred = thread.deferred_callbacks
    thread.running_task, thread.deferred_callbacks = NULL, <PyObject*>deferred
    thread.callback_depth += 1
    cdef bint is_deferring = begin_deferring()
    try:
        invoke_callbacks(task, callbacks)
        while deferred:
            task, callbacks = ccr_call_with_retry(list_pop, <PyObject*>deferred, NULL, NULL)
            invoke_callbacks(task, callbacks)
    finally:
        end_deferring(is_deferring)
        thread.callback_depth -= 1
        thread.running_task, thread.deferred_callbacks = running_task, outer_deferred
    return 0


cdef int invoke_callbacks(WaitOwner task, list callbacks) except -1:
    for callback in callbacks:
        run_signal_handlers()
        try:
            callback(task)
        except BaseException as error:
            report_failure(error, task.run_queue)
    return 0
