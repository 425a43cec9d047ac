"""Timers that post to a port.

The timer heap owns one reference to an armed Timer. Firing never blocks: on a full port, a periodic
timer skips the item and a one-shot timer activates a `send`.
"""

cimport cython
from cpython.ref cimport Py_DECREF, Py_INCREF

from ..base.failures import report_failure

from ..base.arguments cimport create_uninitialized_error, to_duration
from ..base.csrc cimport *
from ..base.pool cimport RunQueue, TimerCallback
from ..base.run_state cimport ccr_closing_epoch
from ..port.port cimport (
    FULL, PORT_CLOSED, Port, PostResult, as_port, new_send, try_post_entry, wrap_item,
    wrap_timer_item,
)
from ..task.lifecycle cimport FAULTED
from ..task.scope cimport get_current_queue
from ..task.task cimport Task
from ..wait.waiter cimport unwrap_item


@cython.final
@cython.no_gc_clear
@cython.trashcan(True)
cdef class Timer(TimerCallback):
    """A pending post. Its critical section serializes `fire_timer`, `cancel` and `reset`."""

    cdef RunQueue run_queue
    cdef Port port
    cdef bint is_pending  # False once it has finished or been cancelled
    cdef size_t schedule_count  # incremented on creation and by each `reset`
    cdef object entry
    cdef ccr_time period  # 0 if it fires once
    cdef Py_ssize_t start_epoch  # `ccr_closing_epoch` when it was set
    cdef Task delivery  # the `send` of an item that found the port full

    def __init__(self, *args, **kwargs):
        raise TypeError("timers are made by post_after() and post_every()")

    def cancel(self):
        """Stops the timer. Returns False if it had already posted its one item, or been stopped."""
        return replace_schedule(self, False, 0)

    def reset(self, seconds):
        """Re-arms the timer, even if it has fired or been cancelled, to post after `seconds`.

        For a periodic timer, `seconds` is also the new period. Returns what `cancel` would have.
        """
        if self.run_queue is None:
            raise create_uninitialized_error(self)
        cdef ccr_time delay = to_period(seconds) if self.period else to_duration(seconds, "seconds")
        self.run_queue.pool.check_open()
        return replace_schedule(self, True, delay)

    cdef int fire_timer(self, ccr_time now) except -1:
        try:
            with cython.critical_section(self):
                # `reset` may have re-armed it since it was popped from the heap.
                if self.is_pending and self.timer.deadline <= now:
                    disarm_timer(self)
                    post_item(self, now)
        except Exception as error:
            if not self.run_queue.native.sched.stopped:
                report_failure(error, self.run_queue)
        return 0


cdef inline void disarm_timer(Timer self) noexcept:
    if ccr_timers_cancel(&self.run_queue.pool.timers, &self.timer):
        Py_DECREF(self)


cdef bint replace_schedule(Timer self, bint should_rearm, ccr_time delay) except -1:
    """Returns True if it withdrew a post. One section keeps that exact for concurrent callers."""
    cdef bint was_active
    with cython.critical_section(self):
        was_active = self.is_pending and not self.run_queue.native.sched.stopped
        if was_active or should_rearm:
            disarm_timer(self)
        delivery, self.delivery = self.delivery, None
        self.is_pending = False
        if should_rearm:
            self.period = delay if self.period else 0
            schedule_timer(self, delay)
    return (delivery is not None and delivery.cancel()) or was_active


cdef int post_item(Timer self, ccr_time now) except -1:
    cdef Port port = self.port
    cdef ccr_time deadline = self.timer.deadline
    cdef size_t schedule_count = self.schedule_count
    if self.period == 0:
        self.is_pending = False
    item = unwrap_item(self.entry)
    if item is TIME_OF_FIRING:
        item = self.run_queue.pool.monotonic()
    # Timers that fire once are finite, unless they are set while the dispatcher is closing.
    cdef Py_ssize_t epoch = self.start_epoch if self.period == 0 else ccr_closing_epoch
    entry = wrap_timer_item(self.entry, port, item, epoch)
    cdef PostResult result
    try:
        result = try_post_entry(port, entry)
    except MemoryError:
        result = FULL
    if self.period == 0 and result == FULL:
        start_delivery(self, new_send(port, entry))
    elif self.schedule_count != schedule_count:
        pass  # `reset` has re-armed it: posting can run Python code, and suspend the section
    elif result == PORT_CLOSED:
        self.is_pending = False
    elif self.is_pending:
        # The next multiple of the period, so that lateness neither accumulates nor causes a burst.
        arm_timer(self, ccr_time_add(now - (now - deadline) % self.period, self.period))
    return 0


cdef int start_delivery(Timer self, object send) except -1:
    self.delivery = self.run_queue.activate(send)
    self.delivery.add_done_callback(lambda delivery: on_delivery_done(self, send, <Task?>delivery))
    return 0


cdef int on_delivery_done(Timer self, object send, Task delivery) except -1:
    """Retries after a MemoryError. Any other failure, such as a closed port, ends the timer."""
    if delivery.state == FAULTED and isinstance(delivery.exception(), MemoryError):
        with cython.critical_section(self):
            if self.delivery is delivery:
                start_delivery(self, send)
    return 0


cdef int arm_timer(Timer self, ccr_time deadline) except -1:
    Py_INCREF(self)
    try:
        return self.run_queue.pool.set_timer(&self.timer, deadline)
    except BaseException:
        Py_DECREF(self)
        raise


cdef int schedule_timer(Timer self, ccr_time delay) except -1:
    self.start_epoch = ccr_closing_epoch
    arm_timer(self, ccr_time_add(self.run_queue.pool.get_time(), delay))
    self.is_pending = True
    self.schedule_count += 1
    return 0


cdef ccr_time to_period(object seconds) except -1:
    cdef ccr_time period = to_duration(seconds, "seconds")
    if period == 0:
        raise ValueError(f"seconds must be more than zero, not {seconds!r}")
    return period


cdef Timer start_timer(object port, ccr_time delay, ccr_time period, object item):
    cdef Timer timer = Timer.__new__(Timer)
    timer.port = as_port(port, "port")
    timer.run_queue = get_current_queue()
    timer.entry = wrap_item(<Port>port, item)  # rejects a non-word for a WordPort
    timer.period = period
    with cython.critical_section(timer):
        schedule_timer(timer, delay)
    return timer


class TimeOfFiring:
    def __repr__(self):
        return "<the time of firing>"


cdef object TIME_OF_FIRING = TimeOfFiring()


def post_after(port, seconds, item=TIME_OF_FIRING):
    """Posts `item`, by default the `time.monotonic()` of firing, after `seconds`."""
    return start_timer(port, to_duration(seconds, "seconds"), 0, item)


def post_every(port, seconds, item=TIME_OF_FIRING):
    """Posts `item` every `seconds`, until it is cancelled or the port closes."""
    cdef ccr_time period = to_period(seconds)
    return start_timer(port, period, period, item)
