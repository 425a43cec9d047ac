"""Copies the outcome of a drop-in Future to an asyncio future, and cancellation the other way.

As in asyncio, the completing thread adds one handle to the loop. So the outcome keeps its order
among the callbacks that threads pass to `call_soon_threadsafe`.
"""

cimport cython

import sys

from ..wait.event_loop cimport enable_notifications, get_ready_handles, notify_loop
from ..wait.selector_loop cimport is_standard_method
from .future cimport CANCELLED, FINISHED, NativeFuture


@cython.final
cdef class LoopBridge:
    """The native side of the patches of `asyncio`, for futures of exactly `future_classes`."""

    cdef object asyncio
    cdef tuple future_classes
    cdef object asyncio_future_class
    cdef object handle_class
    cdef object get_running_loop
    cdef object standard_loop_class

    def __cinit__(self, asyncio, tuple future_classes not None):
        self.asyncio, self.future_classes = asyncio, future_classes
        self.asyncio_future_class, self.handle_class = asyncio.Future, asyncio.Handle
        self.get_running_loop = asyncio._get_running_loop
        self.standard_loop_class = asyncio.unix_events._UnixSelectorEventLoop

    def link_futures(self, source, destination):
        """Chain `source` to `destination`. Return False if asyncio's own code must do that."""
        if (type(source) not in self.future_classes
                or type(destination) is not self.asyncio_future_class):
            return False
        loop = destination._loop
        if loop is not self.get_running_loop():
            return False
        if (type(loop) is not self.standard_loop_class
                and type(loop) is not getattr(sys.modules.get("uvloop"), "Loop", None)):
            return False
        if (<NativeFuture?>source).state >= CANCELLED and not is_called_by_run_in_executor():
            return False  # the program may know that `source` is done, and expect the outcome now
        if not enable_notifications(loop):
            return False
        cdef FutureLink link = FutureLink.__new__(FutureLink)
        link.source, link.destination, link.loop = <NativeFuture>source, destination, loop
        link.bridge = self
        destination.add_done_callback(link)
        source.add_done_callback(link)
        link.is_registered = True
        return True

    def enable_wakeups(self, loop):
        """Make `wake_loop` succeed for `loop`, if it is a running standard loop."""
        if type(loop) is self.standard_loop_class and loop is self.get_running_loop():
            enable_notifications(loop)

    def wake_loop(self, loop):
        """Wake `loop` from any thread. Return False if native wake-ups are not enabled for it."""
        return notify_loop(loop)


cdef bint is_called_by_run_in_executor() except -1:
    """uvloop's `run_in_executor` has no frame, so its caller is recognized by the name it uses."""
    try:
        code = sys._getframe(2).f_code  # the caller of `wrap_future`, which calls `_chain_future`
    except ValueError:
        return False
    return code.co_name == "run_in_executor" or "run_in_executor" in code.co_names


@cython.internal
@cython.final
cdef class FutureLink:
    """The done callback of both futures, and the handle that the loop runs."""

    cdef NativeFuture source  # None once the outcome has been copied
    cdef object destination
    cdef object loop
    cdef LoopBridge bridge
    # A call often ends before it is linked. Were its outcome then copied at once, as asyncio does,
    # its caller would not yield, and would overtake the callbacks that the call has scheduled.
    cdef bint is_registered
    # The attributes that the loop reads from a handle. They keep their defaults.
    cdef readonly bint _cancelled
    cdef readonly object _callback
    cdef readonly object _source_traceback

    def __call__(self, future):
        if self.bridge is None:
            return
        if future is self.destination:
            if future.cancelled() and self.source is not None:
                self.source.cancel()
        elif self.bridge.get_running_loop() is self.loop and self.is_registered:
            self._run()
        else:
            schedule_link(self)

    def _run(self):
        cdef NativeFuture source
        with cython.critical_section(self):
            source, self.source = self.source, None  # `source` keeps its callbacks: a cycle
        if source is None:
            return
        destination = self.destination
        if source.state == FINISHED and source.error is None and not destination.done():
            set_result(self, source.value)
        elif not destination.cancelled():
            # A real handle passes any exception to the loop's exception handler.
            copy_state = self.bridge.asyncio.futures._copy_future_state
            self.bridge.handle_class(copy_state, (source, destination), self.loop)._run()


cdef int schedule_link(FutureLink link) except -1:
    loop = link.loop
    ready_handles = get_ready_handles(loop)
    if (ready_handles is not None and not (loop._closed or loop._debug)
            and is_standard_method(loop, "call_soon_threadsafe")):
        ready_handles.append(link)
    elif not loop.is_closed():
        loop.call_soon_threadsafe(link._run)
    notify_loop(loop)
    return 0


cdef int set_result(FutureLink link, object value) except -1:
    """Complete the destination, and schedule its one callback without `call_soon`'s Python code."""
    destination, loop = link.destination, link.loop
    destination.remove_done_callback(link)
    ready_handles = get_ready_handles(loop)
    callbacks = None if ready_handles is None or loop._debug else destination._callbacks
    if not callbacks or len(callbacks) > 1 or not is_standard_method(loop, "call_soon"):
        destination.set_result(value)
        return 0
    callback, context = callbacks[0]
    handle = object.__new__(link.bridge.handle_class)
    handle._callback, handle._args, handle._context = callback, (destination,), context
    handle._loop, handle._cancelled = loop, False
    handle._repr = handle._source_traceback = None
    destination.remove_done_callback(callback)
    destination.set_result(value)
    ready_handles.append(handle)
    return 0
