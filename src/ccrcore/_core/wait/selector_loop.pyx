"""Runs iterations of asyncio's own loop from inside one of its callbacks.

An iteration in which no I/O event or timer is due only runs the ready handles. Doing that here
keeps the order of all callbacks, and saves the selector's Python code and its release of the GIL.
"""

cimport cython
from cpython.function cimport PyFunction_Check, PyFunction_GetGlobals
from cpython.method cimport PyMethod_Check, PyMethod_GET_FUNCTION

cdef extern from "_core/wait/epoll_events.h":
    bint ccr_may_have_io_events(int epoll_fd, int ignored_fd)


@cython.final
cdef class SelectorLoop:
    """The internals of an instance of exactly `asyncio.SelectorEventLoop`."""


cdef SelectorLoop create_selector_loop(object loop):
    """Return None for any other class of loop, including a subclass."""
    import asyncio
    import selectors

    if type(loop) is not asyncio.unix_events._UnixSelectorEventLoop:
        return None
    cdef SelectorLoop selector_loop = SelectorLoop.__new__(SelectorLoop)
    selector_loop.loop, selector_loop.handle_class = loop, asyncio.Handle
    uses_epoll = type(loop._selector) is getattr(selectors, "EpollSelector", None)
    selector_loop.epoll_fd = loop._selector.fileno() if uses_epoll else -1
    return selector_loop


cdef bint is_standard_method(object owner, str name) except -1:
    """Return False if the method `name` of a loop or a class has been patched, even by `wraps`."""
    function = getattr(owner, name)
    if PyMethod_Check(function):
        function = <object>PyMethod_GET_FUNCTION(function)
    if not PyFunction_Check(function):
        return False
    module_name = (<dict>PyFunction_GetGlobals(function)).get("__name__")
    return module_name == "asyncio.base_events" or module_name == "asyncio.events"


cdef bint may_run_iterations(SelectorLoop selector_loop) except -1:
    """Return True if the caller is the iteration's last handle, and no patch would be bypassed."""
    return (not selector_loop.loop._ready
            and is_standard_method(selector_loop.loop, "_run_once")
            and is_standard_method(selector_loop.handle_class, "_run"))


cdef bint has_due_timer(object loop) except -1:
    timers = loop._scheduled
    return bool(timers) and timers[0]._when <= loop.time() + loop._clock_resolution


cdef bint run_iteration(SelectorLoop selector_loop, int ignored_fd) except -1:
    """Run the ready handles. Return False instead if the loop must run the iteration itself.

    `may_run_iterations` must have been true when the calling handle started.
    """
    loop, ready = selector_loop.loop, selector_loop.loop._ready
    # Counted before the poll, so that each handle follows the I/O that preceded it.
    cdef Py_ssize_t handle_count = len(ready)
    if (loop._stopping or loop._debug or has_due_timer(loop)
            or ccr_may_have_io_events(selector_loop.epoll_fd, ignored_fd)):
        return False
    while handle_count > 0 and ready:  # a nested run of the loop may have taken the others
        handle_count -= 1
        handle = ready.popleft()
        if not handle._cancelled:
            handle._run()
    return True
