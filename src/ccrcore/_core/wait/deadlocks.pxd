from ..base.csrc cimport *
from ..base.run_state cimport ccr_wait_node_set_task
from .awaiter cimport WaitOwner, Waitable
from .waiter cimport Waiter


cdef object search_for_cycle(WaitOwner task, WaitOwner awaited)
cdef dict runners_by_reader
cdef int check_runner_deadlock(Waitable waitable) except -1


cdef inline object begin_untimed_wait(WaitOwner task, Waiter waiter):
    """Publish a registered, untimed wait. Return the Deadlock to raise in `task`, or None."""
    if waiter.wait.node_count != 1 or waiter.wait.nodes.kind != CCR_NODE_LATCH:
        return None
    cdef PyObject* awaited = (<Waitable>waiter.pattern).get_awaited_task()
    if awaited == NULL:
        return None
    ccr_wait_node_set_task(waiter.wait.nodes, <PyObject*>task)
    if not (<WaitOwner>awaited).may_be_waiting():
        return None
    return search_for_cycle(task, <WaitOwner>awaited)


cdef inline void end_untimed_wait(Waiter waiter) noexcept:
    if waiter.inline_node.kind == CCR_NODE_LATCH:
        ccr_wait_node_set_task(&waiter.inline_node, NULL)
