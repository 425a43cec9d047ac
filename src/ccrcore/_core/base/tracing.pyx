"""Event recording, while `ccr_tracing` is set. `ccrcore.debug` writes the events to a file.

An event is `(kind, thread_id, time, details)`. Recording raises no exception, and keeps no item or
task alive. At most one trace is active.
"""

import os
import threading

from ..common.signals import is_from_signal_handler

cdef list events = []
cdef ccr_flag is_active = False  # from `start` until `stop` has collected the events
cdef ccr_counter remaining_capacity = 0  # if negative, minus the number of dropped events
cdef ccr_counter last_id = 0  # messages and threads share one sequence; no id is reused
cdef ccr_counter first_id = 0  # of the current trace


def start(Py_ssize_t max_events):
    """Start a trace, and return its start time."""
    global remaining_capacity, first_id
    if not ccr_flag_acquire(&is_active):
        raise RuntimeError("a trace is already being recorded")
    events.clear()  # threads may have appended events after the previous `stop`
    remaining_capacity = max(0, max_events)
    first_id = ccr_counter_add(&last_id, 1)
    cdef ccr_time now = ccr_now()
    ccr_flag_set(&ccr_tracing, True)
    return now


def stop():
    """Stop the trace. Return its events, and the number of dropped events."""
    ccr_flag_set(&ccr_tracing, False)
    try:
        return events.copy(), max(0, -remaining_capacity)
    finally:
        events.clear()
        ccr_flag_release(&is_active)


os.register_at_fork(after_in_child=stop)


cdef void record_event(str kind, ccr_time time, tuple details) noexcept:
    cdef ccr_thread* thread = ccr_this_thread()
    if not ccr_tracing or ccr_counter_add(&remaining_capacity, -1) < 0:
        return
    if thread.trace_number < first_id:
        thread.trace_number = ccr_counter_add(&last_id, 1)
        events.append(("thread", thread.trace_number, time, (get_thread_name(),)))
    events.append((kind, thread.trace_number, time, details))


cdef object main_thread = threading.main_thread()


cdef object get_thread_name():
    # Python code on the main thread could run a signal handler, whose exception would be lost.
    if PyThread_get_thread_ident() == main_thread._ident:
        return main_thread._name
    return threading.current_thread().name


cdef Py_ssize_t record_post(object port_name, size_t port_id) noexcept:
    """Return the id of the posted message."""
    cdef Py_ssize_t message_id = ccr_counter_add(&last_id, 1)
    record_event("post", ccr_now(), (message_id, port_name, port_id))
    return message_id


cdef void record_take(Py_ssize_t message_id) noexcept:
    record_event("take", ccr_now(), (message_id,))


cdef void record_step(ccr_time start_time, object body, list message_ids) noexcept:
    details = (ccr_now(), get_callable_name(body), set(message_ids) if message_ids else ())
    record_event("step", start_time, details)


def get_callable_name(body):
    """Return the name of a function, or of the function of a coroutine or generator."""
    try:
        for _ in range(10):  # partials and drivers may wrap each other
            name = getattr(body, "__qualname__", None)
            inner = getattr(body, "generator", None) or getattr(body, "func", None)
            if type(name) is str or inner is None:
                break
            body = inner
    except Exception as error:
        if is_from_signal_handler(error):
            raise
        name = None
    return name if type(name) is str else "task" if body is None else type(body).__name__
