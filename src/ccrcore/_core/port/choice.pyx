"""Choice, and the arbiters that take no items: after, at, sleep and when_closed.

A choice's wait nodes are those of its branches, contiguous and in branch order. Exactly one branch
fires. A choice is UNSATISFIABLE once every branch that is not a timer is UNSATISFIABLE.
"""

cimport cython
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_GET_ITEM
from libc.math cimport isnan, llround

from ..common.exceptions import Closed

from ..base.arguments cimport to_duration
from ..base.clock cimport VirtualClock, generate_random_below, get_thread_epoch
from ..base.csrc cimport *
from ..wait.arbiter cimport Arbiter
from ..wait.awaiter cimport (
    FAST_PATH_FAILED, FIRED, NO_ARGUMENTS, NO_FAST_PATH, NOT_READY, YIELD_FIRST, FastPathResult,
    Waitable,
)
from ..wait.bodies cimport as_waitable
from ..wait.waiter cimport UNSATISFIABLE, FAILED, PENDING, READY, Pattern, PollResult, Waiter
from .port cimport Port, as_source, register_reader

# Bounds the recursion over nested choices.
cdef int MAX_CHOICE_DEPTH = 200


cdef int init_branch_nodes(tuple branches, Waiter waiter, ccr_wait_node* nodes) except -1:
    cdef Py_ssize_t index
    for index in range(len(branches)):
        (<Pattern>PyTuple_GET_ITEM(branches, index)).init_wait_nodes(waiter, nodes)
        nodes += (<Pattern>PyTuple_GET_ITEM(branches, index)).count_nodes()
    return 0


cdef Py_ssize_t find_branch_index(tuple branches, Py_ssize_t* offset) noexcept:
    """Returns the index of the branch that has node `offset`, and makes `offset` relative to it."""
    cdef Py_ssize_t index = 0, count
    while True:
        count = (<Pattern>PyTuple_GET_ITEM(branches, index)).count_nodes()
        if offset[0] < count:
            return index
        offset[0] -= count
        index += 1


ctypedef struct Candidate:
    PyObject* branch
    ccr_wait_node* nodes


cdef ccr_counter real_random_state = ccr_now()


cdef inline ccr_counter* get_random_state() noexcept:
    cdef PyObject* clock = ccr_this_thread().clock
    return &real_random_state if clock == NULL else &(<VirtualClock>clock).random_counter


@cython.internal
@cython.final
@cython.no_gc_clear
@cython.trashcan(True)
cdef class Choice(Arbiter):
    cdef tuple branches
    cdef int timer_count
    cdef int depth
    cdef ccr_bool fair
    cdef ccr_bool only_ports

    def __repr__(self):
        displayed = () if self.branches is None else self.branches[:8]
        names = ["choice(...)" if type(branch) is Choice else repr(branch) for branch in displayed]
        return f"choice({', '.join(names)})"

    cdef FastPathResult try_fast_path(self, PyObject** value) except FAST_PATH_FAILED:
        cdef Py_ssize_t index
        cdef PyObject* port
        if self.fair or not self.only_ports:
            return NO_FAST_PATH
        for index in range(self.node_count):
            port = PyTuple_GET_ITEM(self.branches, index)
            if (not ccr_queue_is_idle(&(<Port>port).native.queue)
                    and (<Port>port).try_fast_path(value) == FIRED):
                result = ccr_new_pair_with_retry(ccr_new_int_with_retry(index), ccr_steal(value[0]))
                Py_INCREF(result)
                value[0] = <PyObject*>result
                return FIRED
        return NOT_READY

    cdef int init_wait_nodes(self, Waiter waiter, ccr_wait_node* nodes) except -1:
        cdef Py_ssize_t index
        if not self.only_ports:
            return init_branch_nodes(self.branches, waiter, nodes)
        for index in range(self.node_count):
            nodes[index].kind = CCR_NODE_ONE
            register_reader(<Port>PyTuple_GET_ITEM(self.branches, index), waiter, &nodes[index])
        return 0

    cdef PollResult try_fire(self, Waiter waiter, ccr_wait_node* nodes) except FAILED:
        cdef Py_ssize_t index, dead_count = 0
        cdef PollResult poll_result = PENDING
        cdef PyObject* branch
        if self.only_ports and are_all_idle(nodes, self.node_count):
            return PENDING
        if self.fair:
            return try_fire_in_random_order(self, waiter, nodes)
        for index in range(len(self.branches)):
            branch = PyTuple_GET_ITEM(self.branches, index)
            poll_result = try_fire_branch(self, Candidate(branch, nodes), waiter, &dead_count)
            if poll_result != PENDING:
                break
            nodes += (<Pattern>branch).count_nodes()
        return poll_result

    cdef PyObject* get_branch_at(self, Py_ssize_t* offset) noexcept:
        cdef Py_ssize_t index = self.find_branch_index(offset)
        return (<Pattern>PyTuple_GET_ITEM(self.branches, index)).get_branch_at(offset)

    cdef inline Py_ssize_t find_branch_index(self, Py_ssize_t* offset) noexcept:
        cdef Py_ssize_t index = offset[0]
        if self.node_count != len(self.branches):
            return find_branch_index(self.branches, offset)
        offset[0] = 0
        return index

    cdef object add_branch_index(self, Py_ssize_t offset, object value):
        cdef Py_ssize_t index = self.find_branch_index(&offset)
        value = (<Pattern>PyTuple_GET_ITEM(self.branches, index)).add_branch_index(offset, value)
        return ccr_new_pair_with_retry(ccr_new_int_with_retry(index), value)

    cdef bint is_timer(self) noexcept:
        return self.timer_count == len(self.branches)

    cdef object create_closed_error(self):
        return Closed(f"{self!r} can never fire: each branch but the timers needs a closed port")


cdef inline bint are_all_idle(ccr_wait_node* nodes, Py_ssize_t count) noexcept:
    cdef Py_ssize_t index
    for index in range(count):
        if not ccr_queue_is_idle(&(<ccr_port*>nodes[index].source).queue):
            return False
    return True


cdef inline PollResult try_fire_branch(
    Choice self, Candidate candidate, Waiter waiter, Py_ssize_t* dead_count
) except FAILED:
    """Returns UNSATISFIABLE only if all of the choice's remaining branches are timers."""
    cdef PollResult poll_result = (<Pattern>candidate.branch).try_fire(waiter, candidate.nodes)
    if poll_result != UNSATISFIABLE:
        return poll_result
    dead_count[0] += 1
    return UNSATISFIABLE if dead_count[0] + self.timer_count == len(self.branches) else PENDING


cdef PollResult try_fire_in_random_order(
    Choice self, Waiter waiter, ccr_wait_node* nodes
) except FAILED:
    """Shuffles the branches. A random start index would favor those that follow idle branches."""
    cdef Py_ssize_t index, dead_count = 0, untried_count = len(self.branches)
    cdef PollResult poll_result = PENDING
    cdef Candidate* untried = <Candidate*>ccr_alloc(untried_count * sizeof(Candidate))
    if untried == NULL:
        raise MemoryError
    try:
        for index in range(untried_count):
            untried[index] = Candidate(PyTuple_GET_ITEM(self.branches, index), nodes)
            nodes += (<Pattern>untried[index].branch).count_nodes()
        while untried_count > 0 and poll_result == PENDING:
            index = generate_random_below(get_random_state(), untried_count)
            poll_result = try_fire_branch(self, untried[index], waiter, &dead_count)
            untried_count -= 1
            untried[index] = untried[untried_count]
        return poll_result
    finally:
        ccr_free(untried)


def choice(*branches, fair=False):
    """Fires exactly one branch: the first listed that is ready, or any of them if `fair`."""
    cdef Choice arbiter = Choice.__new__(Choice)
    cdef Py_ssize_t index, node_count = 0
    cdef PyObject* branch
    arbiter.only_ports = True
    for index in range(len(branches)):
        branch = PyTuple_GET_ITEM(branches, index)
        if type(<object>branch) is Port and (<Port>branch).native.queue.capacity > 0:
            node_count += 1
            continue
        arbiter.only_ports = False
        if not isinstance(<object>branch, Waitable):
            branches = adapt_branches(branches)
        branch = PyTuple_GET_ITEM(branches, index)
        (<Waitable>branch).claim_for_use(False)
        node_count += (<Waitable>branch).count_nodes()
        arbiter.timer_count += (<Waitable>branch).is_timer()
        if type(<object>branch) is Choice:
            arbiter.depth = max(arbiter.depth, (<Choice>branch).depth + 1)
    if not 0 < node_count <= CCR_MAX_NODES:
        raise ValueError(
            f"a choice needs from 1 to {<int>CCR_MAX_NODES} branches and ports, not {node_count}"
        )
    if arbiter.depth >= MAX_CHOICE_DEPTH:
        raise ValueError(f"choices nest at most {MAX_CHOICE_DEPTH} deep; list the branches in one")
    arbiter.branches = branches
    arbiter.fair = fair
    arbiter.finish_init("choice", node_count, None, NO_ARGUMENTS)
    return arbiter


cdef tuple adapt_branches(tuple branches):
    return tuple([as_waitable(branch) for branch in branches])


@cython.internal
@cython.final
@cython.no_gc_clear
cdef class After(Arbiter):
    """From the first poll on, its node's `argument` holds the deadline."""

    cdef ccr_time delay
    cdef bint is_absolute  # `delay` counts from the clock's epoch, not from the start of the wait

    def __repr__(self):
        seconds = "inf" if self.delay == CCR_NEVER else self.delay / <double>CCR_SECOND
        return f"{'at' if self.is_absolute else 'after'}({seconds})"

    cdef FastPathResult try_fast_path(self, PyObject** value) except FAST_PATH_FAILED:
        return YIELD_FIRST if self.delay == 0 else NO_FAST_PATH

    cdef PollResult try_fire(self, Waiter waiter, ccr_wait_node* nodes) except FAILED:
        if self.delay > 0:
            if nodes.argument == 0:
                start_time = get_thread_epoch() if self.is_absolute else waiter.get_time()
                nodes.argument = ccr_time_add(start_time, self.delay)
            if waiter.get_time() < <ccr_time>nodes.argument:
                waiter.set_poll_deadline(nodes.argument, nodes)
                return PENDING
        waiter.wait.winner = nodes
        return READY

    cdef bint is_timer(self) noexcept:
        return True


cdef After new_after(const char* name, object seconds, object handler):
    cdef After arbiter = After.__new__(After)
    arbiter.delay = to_duration(seconds, "seconds")
    arbiter.finish_init(name, 1, handler, NO_ARGUMENTS)
    return arbiter


def after(seconds, handler=None):
    """Fires `seconds` after the wait for it began."""
    return new_after("after", seconds, handler)


cdef ccr_time to_deadline(object deadline) except -1:
    """Returns the first nanosecond, counted from the epoch, at which `now() >= deadline`."""
    if not hasattr(deadline, "__float__"):
        raise TypeError(
            "deadline must be a number of seconds on the clock of now(), "
            f"not {type(deadline).__name__}"
        )
    cdef double seconds = 0 if deadline < 0 else 1e300 if deadline > 1e300 else deadline
    if isnan(seconds):
        raise ValueError(f"deadline must be a number, not {deadline!r}")
    if seconds * CCR_SECOND >= <double>CCR_NEVER:
        return CCR_NEVER
    cdef ccr_time rounded = llround(seconds * CCR_SECOND)
    return rounded + (rounded / <double>CCR_SECOND < seconds)


def at(deadline, handler=None):
    """Fires once `now()` has reached `deadline`."""
    cdef After arbiter = After.__new__(After)
    arbiter.delay, arbiter.is_absolute = to_deadline(deadline), True
    arbiter.finish_init("at", 1, handler, NO_ARGUMENTS)
    return arbiter


def sleep(seconds):
    """An arbiter that waits for `seconds`. With 0, awaiting it lets other tasks run."""
    return new_after("sleep", seconds, None)


@cython.internal
@cython.final
@cython.no_gc_clear
@cython.trashcan(True)
cdef class WhenClosed(Arbiter):
    cdef Port port

    def __repr__(self):
        return f"when_closed({self.port!r})"

    cdef int init_wait_nodes(self, Waiter waiter, ccr_wait_node* nodes) except -1:
        nodes.kind = CCR_NODE_DRAINED
        nodes.source = &self.port.native
        return 0


def when_closed(port, handler=None):
    """Fires once `port` is closed and drained, for every waiter."""
    cdef WhenClosed arbiter = WhenClosed.__new__(WhenClosed)
    arbiter.port = as_source(port, "port")
    arbiter.finish_init("when_closed", 1, handler, NO_ARGUMENTS)
    return arbiter
