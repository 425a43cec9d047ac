"""The semaphore behind a queue's `max_depth`. It is native because it runs for every task.

A task holds a permit exactly while its `substate` is HOLDS_PERMIT. A producer that runs on the same
queue, an event loop or the thread that runs the queue never blocks, so the queue may exceed its
depth.
"""

from ..base.arguments cimport create_uninitialized_error
from ..base.csrc cimport *
from ..base.pool cimport RunQueue, is_event_loop_running
from ..port.port cimport ADDED, Port, new_send, try_post_entry
from ..task.lifecycle cimport DEFAULT, HOLDS_PERMIT, WAITING_TO_RUN
from ..task.task cimport Task
from ..wait.blocking cimport block_on


cpdef bint may_block_producer(RunQueue run_queue) except -1:
    if run_queue is None or run_queue.pool is None:
        raise create_uninitialized_error(run_queue)
    cdef object runner = run_queue.pool.runner
    return not (is_event_loop_running() or (runner is not None and runner.is_current_thread()))


cdef class DepthSemaphore:
    cdef Port held_permits  # one item for each permit that a task holds
    cdef readonly ccr_counter wait_count

    def __cinit__(self, depth, name):
        self.held_permits = Port(depth, name=name)

    def acquire_permit(self, Task task not None):
        """Acquires a permit for `task`. The producer calls this just before queuing the task."""
        cdef PyObject* producer = ccr_this_thread().running_task
        if task.run_queue is None:
            raise create_uninitialized_error(task)
        if try_post_entry(self.held_permits, None) != ADDED:
            if producer != NULL and (<Task>producer).run_queue is task.run_queue:
                return  # blocking could deadlock: every task of the queue may be a producer
            if not may_block_producer(task.run_queue):
                return
            ccr_counter_add(&self.wait_count, 1)
            block_on(new_send(self.held_permits, None), CCR_NEVER)
        ccr_lock_acquire_unless_gil(&task.lock)
        cdef bint is_unstarted = task.state == WAITING_TO_RUN  # False if cancelled while blocked
        if is_unstarted:
            task.substate = HOLDS_PERMIT
        ccr_lock_release(&task.lock)
        if not is_unstarted:
            self.held_permits.try_take()

    def release_permit(self, Task task not None):
        """Called once `task` has started or been cancelled."""
        if task.substate == HOLDS_PERMIT:
            task.substate = DEFAULT
            self.held_permits.try_take()
