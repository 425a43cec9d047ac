"""Detection of tasks that wait for each other, and of a thread that waits for its own jobs.

A task publishes its wait and then searches, so the last wait to close a cycle finds it.
"""

from ..common.exceptions import Deadlock

from ..base.pool cimport JobRunner

# Bounds the cost of a wait, however many tasks depend on the waiting task.
cdef int MAX_SEARCHED_TASKS = 64

# By address: the JobRunner of each persistent activation, or deferred ask's reply, that has one.
runners_by_reader = {}


cdef int check_runner_deadlock(Waitable waitable) except -1:
    """Call this before blocking on `waitable` without a timeout."""
    cdef JobRunner runner = waitable.get_required_runner()
    if runner is not None and runner.needs_current_thread():
        raise Deadlock(
            f"blocking on {waitable!r} would stop the thread that runs its dispatcher's work; "
            "use await, add_done_callback() or try_post()"
        )
    return 0


cdef object search_for_cycle(WaitOwner task, WaitOwner awaited):
    cdef list dependents = []
    cdef Py_ssize_t index = 0
    try:
        task.list_dependents(dependents, MAX_SEARCHED_TASKS)
        while index < len(dependents):
            dependent = <WaitOwner>dependents[index]
            index += 1
            if dependent.cancel_requested or dependent.run_queue.pool.is_cancelling:
                continue  # its wait is about to be interrupted
            if dependent is awaited:
                return Deadlock(
                    "this task is waiting, with no timeout, for a task that cannot end before it "
                    "does: its parent, its own activation, or one that waits for it"
                )
            if len(dependents) < MAX_SEARCHED_TASKS:
                dependent.list_dependents(dependents, MAX_SEARCHED_TASKS - len(dependents))
    except MemoryError:
        pass
    return None
