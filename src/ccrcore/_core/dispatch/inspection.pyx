"""Reads the state of suspended tasks and of activations, for dumps, wait reports and closing.

Inspection adds no cost to message handling. A task's fields are read only while its wait is
reclaimed, and an activation's only while no other thread runs Python code.
"""

from cpython.ref cimport Py_XINCREF

from ..base.csrc cimport *
from ..base.pool cimport Pool
from ..port.port cimport Port
from ..port.receivers cimport Receiver
from ..task.lifecycle cimport (
    RUNNING, RUNNING_INLINE, WAITING_FOR_ACTIVATION, WAITING_FOR_CHILDREN, get_task_of_node,
    list_attached_tasks,
)
from ..task.task cimport Task
from ..wait.bodies cimport get_inner_body
from ..wait.waiter cimport Waiter
from .activation cimport Activation
from .persistent cimport Call, Persistent

from .spawn import run_to_completion
from ..base.tracing import get_callable_name


cdef extern from "Python.h":
    bint PyFrame_Check(object)

cdef Port sample_port = Port.__new__(Port)
cdef Py_ssize_t port_offset = <char*>&sample_port.native - <char*><PyObject*>sample_port


def get_latch_address(Task task not None):
    """Returns the address that `describe_wait` lists for a wait on `task`."""
    return <size_t>&task.latch


def get_task_queue(Task task not None):
    return task.run_queue


def list_children(Task task not None):
    return list_attached_tasks(task)


def describe_wait(Task task not None):
    """Returns (name, (file, line) or None, pattern, ports, latches); None unless suspended."""
    ccr_lock_acquire_unless_gil(&task.lock)
    cdef Waiter waiter = task.waiter
    # A reclaimed wait cannot resume its task, so the task's fields and frames are stable.
    cdef bint is_reclaimed = waiter is not None and ccr_wait_reclaim(&waiter.wait)
    ccr_lock_release(&task.lock)
    if not is_reclaimed:
        return None
    try:
        body = task.body
        site = body
        if waiter.storage != NULL and waiter.storage.blocking_site != NULL:
            site = <object>waiter.storage.blocking_site
        location = get_source_location(site)
        if body is run_to_completion:
            body = site.f_code.co_qualname if PyFrame_Check(site) else site
        pattern = waiter.pattern
        ports, latches = list_sources(waiter)
    finally:
        if not ccr_wait_arm(&waiter.wait):  # notified while reclaimed
            waiter.wait.wake(&waiter.wait)
    name = body if body is None or type(body) is str else get_callable_name(body)
    return name, location, pattern, ports, latches


cdef object get_source_location(object site):
    """Returns (file, line) of a frame or of a body's innermost frame, or None."""
    frame = site if PyFrame_Check(site) else None
    while site is not None:
        if PyCoro_CheckExact(site):
            frame, site = site.cr_frame, site.cr_await
        elif PyGen_CheckExact(site):
            frame, site = site.gi_frame, site.gi_yieldfrom
        else:
            site = get_inner_body(site)
    return None if frame is None else (frame.f_code.co_filename, frame.f_lineno)


cdef tuple list_sources(Waiter waiter):
    cdef ccr_wait* wait = &waiter.wait
    cdef bint has_group = waiter.storage != NULL and waiter.storage.group != NULL
    cdef dict ports = {}
    cdef list latches = []
    cdef ccr_wait_node* node
    for index in range(waiter.storage.group.full_node_count if has_group else wait.node_count):
        node = &wait.nodes[index]
        if node.kind == CCR_NODE_LATCH:
            latches.append(<size_t>node.source)
        elif node.source != NULL and not (<ccr_port*>node.source).queue.is_counter:
            ports[<size_t>node.source] = <object>ccr_container(node.source, port_offset)
    return [port for port in ports.values()], latches


cdef class ActivationState:
    cdef readonly object pattern  # None once it has stopped listening
    cdef readonly list ports
    cdef readonly Py_ssize_t handler_count
    cdef readonly bint listening
    cdef readonly bint saturated
    cdef readonly bint suspended
    cdef readonly bint throttled
    cdef readonly bint stopping


cdef class ActivationScan:
    cdef list activations
    cdef dict states  # by the address of each activation
    cdef bint has_started
    cdef object error


def describe_activations(list activations not None):
    """Returns an ActivationState for each activation.

    A running activation changes its fields without a lock, and does not count a handler that it
    calls inline, since either would slow every message. So the fields are read during a visit of
    the garbage collector's objects, when no other thread runs Python code, with or without a GIL.
    """
    cdef ActivationScan scan = ActivationScan()
    scan.activations = activations = activations.copy()
    for activation in activations:
        if not isinstance(activation, Activation):
            raise TypeError(f"each of activations must be an Activation, not {activation!r}")
        (<Activation>activation).count_nodes()
    states = [ActivationState() for _ in activations]
    scan.states = dict(zip(map(id, activations), states))
    if activations:
        ccr_visit_gc_objects(visit_object, <void*>scan)
    if scan.error is not None:
        raise scan.error
    return states


cdef int visit_object(PyObject* visited, void* argument) noexcept:
    """Returns 0 to end the visit."""
    try:
        if not (<ActivationScan>argument).has_started:
            (<ActivationScan>argument).has_started = True
            if not read_activations(<ActivationScan>argument):
                return 0
        if type(<object>visited) is Call:
            count_handler(<ActivationScan>argument, <Call>visited)
    except BaseException as error:
        (<ActivationScan>argument).error = error
        return 0
    return 1


cdef bint read_activations(ActivationScan scan) except -1:
    """Fills `scan.states`. Returns True if handlers may be running, and so must be counted."""
    cdef Activation activation
    cdef ActivationState state
    cdef ccr_wait* wait
    cdef bint may_have_handlers = False
    for activation in scan.activations:
        state = scan.states[<size_t><PyObject*>activation]
        wait = &activation.listener.wait
        state.ports = []
        if wait.node_count > 0:  # the nodes are released before the pattern
            state.pattern = activation.listener.pattern
            state.ports = list_sources(activation.listener)[0]
        elif activation.state == RUNNING and activation.body is not None:
            state.pattern = activation.fired_pattern  # valid until the task ends
            state.handler_count = 1
            if isinstance(state.pattern, Receiver):
                state.ports = list((<Receiver>state.pattern).ports)
        if activation.state != WAITING_FOR_ACTIVATION:
            continue
        state.suspended = activation.run_queue.native.suspended
        state.throttled = activation.throttled
        state.stopping = activation.stopping or activation.cancel_requested
        state.listening = wait.state == CCR_ARMED and not (
            state.suspended or state.throttled or state.stopping
        )
        if activation.is_in_native_handler():
            state.handler_count, state.saturated = 1, True
        elif isinstance(activation, Persistent):
            may_have_handlers |= (
                wait.state != CCR_ARMED or (<Persistent>activation).running_count > 0
            )
    return may_have_handlers


cdef int count_handler(ActivationScan scan, Call call) except -1:
    cdef ActivationState state = scan.states.get(<size_t><PyObject*>call.owner)
    if state is None or call is call.owner.cached_call or ccr_latch_is_open(&call.latch):
        return 0
    state.handler_count += 1
    state.saturated |= call.is_exclusive or state.handler_count >= call.owner.limit
    state.listening &= not state.saturated
    return 0


cdef int append_registered_tasks(ccr_task_list* task_list, list tasks) except -1:
    cdef Py_ssize_t index, count = 0
    cdef ccr_task_node* task_node
    ccr_lock_acquire_unless_gil(&task_list.lock)
    cdef PyObject** found = <PyObject**>ccr_alloc((task_list.count + 1) * sizeof(PyObject*))
    task_node = task_list.first if found != NULL else NULL
    while task_node != NULL:
        found[count] = get_task_of_node(task_node)
        Py_XINCREF(found[count])
        count += 1
        task_node = task_node.next
    ccr_lock_release(&task_list.lock)
    if found == NULL:
        raise MemoryError
    try:
        for index in reversed(range(count)):
            tasks.append(ccr_steal(found[index]))
    finally:
        ccr_free(found)
    return 0


def list_registered_tasks(Pool pool not None):
    """Returns the pool's activations, and its tasks that have waited and not yet ended."""
    cdef list tasks = []
    cdef int index
    append_registered_tasks(&pool.sched.task_list, tasks)
    for index in range(pool.sched.worker_count):
        append_registered_tasks(&pool.sched.workers[index].task_list, tasks)
    return tasks


def is_listening(Task task not None):
    """Returns True for an activation that is waiting for its arbiter and is not throttled."""
    return (
        isinstance(task, Activation) and task.state == WAITING_FOR_ACTIVATION
        and not (<Activation>task).throttled
    )


def is_suspended(Task task not None):
    """In a quiescent pool: returns True if only a message, timer or task can resume `task`."""
    ccr_lock_acquire_unless_gil(&task.lock)
    cdef bint armed = task.waiter is not None and task.waiter.wait.state == CCR_ARMED
    ccr_lock_release(&task.lock)
    return (
        armed or task.substate == RUNNING_INLINE or task.is_blocked_natively()
        or task.state == WAITING_FOR_ACTIVATION or task.state == WAITING_FOR_CHILDREN
    )
