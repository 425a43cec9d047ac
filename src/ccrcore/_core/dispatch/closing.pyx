"""Classifies work as foreground or background while a dispatcher closes.

While a ShutdownTracker exists, items that timers and daemon threads post are marked as background,
and so is whatever the handlers of such items post and spawn. All other work is in the foreground,
and closing waits for it. Each ShutdownTracker adds 1 to `ccr_closing_count` until `release`.
"""

cimport cython

from ..base.csrc cimport *
from ..base.pool cimport Pool
from ..base.run_state cimport ccr_closing_count, ccr_closing_epoch, ccr_source_item_epoch
from ..port.envelopes cimport BACKGROUND_EFFECT, FOREGROUND, Request, get_provenance
from ..port.port cimport Port
from ..task.lifecycle cimport WAITING_FOR_ACTIVATION
from ..task.task cimport Task
from .activation cimport Activation
from .hosted_body cimport is_waiting_in_loop
from .persistent cimport Persistent
from .spawn cimport Spawner

from ..task.scope import swap_scope


cdef int is_foreground_item(ccr_word item, void* epoch) noexcept:
    return get_provenance(ccr_word_to_object(item), (<Py_ssize_t*>epoch)[0]) == FOREGROUND


cdef int is_effect_request(ccr_word item, void* epoch) noexcept:
    cdef PyObject* entry = ccr_word_to_object(item)
    return type(<object>entry) is Request and get_provenance(entry, 0) == BACKGROUND_EFFECT


cdef bint has_item(
    Persistent activation, int (*matches)(ccr_word, void*) noexcept, Py_ssize_t epoch
) except -1:
    cdef ccr_queue* queue
    cdef bint found = False
    for port in activation.ports.copy().values():
        queue = &(<Port>port).native.queue
        if queue.holds_words:  # words are always in the foreground
            found |= matches == is_foreground_item and ccr_queue_length(queue) > 0
        elif not found:
            ccr_queue_lock(queue)
            found = ccr_queue_visit(queue, matches, &epoch)
            ccr_queue_unlock(queue)
    return found


cdef int set_paused(Activation activation, bint is_paused) except -1:
    if activation.paused != is_paused:
        ccr_flag_set(&activation.paused, is_paused)
        activation.notify_state_change()
    return 0


cdef inline bint is_busy(Persistent activation) noexcept:
    return (
        activation.running_count > 0 or activation.throttled or activation.paused
        or activation.listener.wait.state != CCR_ARMED
    )


@cython.final
cdef class ShutdownTracker:
    cdef readonly Py_ssize_t epoch  # `ccr_closing_epoch` at creation
    cdef Py_ssize_t cutoff_epoch  # items posted before this are in the foreground
    cdef ccr_flag is_released
    cdef set paused_activations
    cdef list paused_pools

    def __cinit__(self):
        ccr_counter_add(&ccr_closing_count, 1)
        self.epoch = self.cutoff_epoch = ccr_counter_add(&ccr_closing_epoch, 1)
        self.paused_pools = []
        self.paused_activations = set()

    def __del__(self):
        self.release()

    def release(self):
        if ccr_flag_acquire(&self.is_released):
            ccr_counter_add(&ccr_closing_count, -1)
        self.resume_activations()

    @property
    def has_seen_source_items(self):
        return ccr_source_item_epoch >= self.epoch

    @property
    def has_paused_activations(self):
        return bool(self.paused_pools)

    def move_cutoff(self):
        """Puts every item that has been posted so far in the foreground."""
        self.cutoff_epoch = ccr_counter_add(&ccr_closing_epoch, 1)

    def is_foreground(self, Task task not None):
        """Returns True if closing must wait for `task`, a registered task or an activation."""
        if task.state != WAITING_FOR_ACTIVATION or not isinstance(task, Activation):
            return not task.is_background()
        if not isinstance(task, Persistent):
            return (<Activation>task).throttled
        if not is_busy(<Persistent>task):
            return False
        return (
            not (<Persistent>task).took_background_item
            or has_item(<Persistent>task, is_foreground_item, self.cutoff_epoch)
        )

    def pause_activations(self, list pools not None, list tasks not None):
        """Pauses the `tasks` that background sources feed, and later background one-shots."""
        cdef Pool pool
        if not self.paused_pools:
            self.paused_pools = [pool for pool in pools if pool is not None]
            for pool in self.paused_pools:
                with cython.critical_section(pool):
                    pool.paused_activations = self.paused_activations
        for task in tasks:
            if isinstance(task, Persistent) and (<Persistent>task).took_source_item:
                self.paused_activations.add(task)
                # A running handler may be waiting for the reply to a queued request.
                set_paused(task, not has_item(task, is_effect_request, 0))

    def resume_activations(self):
        cdef Pool pool
        for pool in self.paused_pools:
            with cython.critical_section(pool):
                pool.paused_activations = None
        self.paused_pools = []
        while self.paused_activations:
            set_paused(self.paused_activations.pop(), False)


def has_taken_background_item(Task task not None):
    return isinstance(task, Persistent) and (<Persistent>task).took_background_item


def count_pending_items(Task task not None):
    """Returns a persistent activation's queued items plus running handlers; 0 for other tasks."""
    if not isinstance(task, Persistent):
        return 0
    ports = (<Persistent>task).ports.copy().values()
    return (<Persistent>task).running_count + sum([Port.__len__(port) for port in ports])


def has_running_calls(Task task not None):
    return isinstance(task, Persistent) and (<Persistent>task).running_count > 0


def is_handler_call(Task task not None):
    return task.is_handler()


def is_work_in_progress(Task task not None):
    """Returns True for a task that code outside the dispatcher completes or resumes."""
    return task.is_promise or is_waiting_in_loop(task)


def is_awaiting_asyncio(Task task not None):
    return is_waiting_in_loop(task)


def is_throttled(Task task not None):
    return isinstance(task, Activation) and (<Activation>task).throttled


def is_cleaning_up(Task task not None):
    if task.extension is not None and task.extension.is_shielded:
        return True
    return task.cancel_requested and not task.cancel_pending and not task.is_promise


def mark_as_cleanup(Task task not None):
    """Exempts `task` from its dispatcher's cancellation."""
    ccr_flag_set(&task.shutdown_cancelled, True)


def mark_as_background(Task task not None):
    ccr_flag_set(&task.ensure_extension().is_background, True)


@cython.no_gc_clear
cdef class ClosingScope(Spawner):
    """The methods of a Dispatcher that a signal handler must not be able to skip."""

    def __del__(self):
        # Every task and timer refers to its dispatcher, so there is no work to abandon.
        if self._has_pool():
            self._pool.try_shutdown(True)
            # The pool and its runner form a cycle. A loop's reader closes its own runner.
            if self.pool.runner is not None and not self.pool.runner.hosts_bodies:
                (<object>self.pool.runner).close()

    def __exit__(self, error_type, error, traceback):
        try:
            try:
                self._finish_work(error_type is not None)
            except BaseException as interruption:
                if error_type is None and not self._is_own_thread():
                    self._finish_work(True)  # a second interruption skips the cleanup
                    self._add_failure_note(interruption)
                raise
        finally:
            swap_scope(vars(self).pop("_outer_scope", None))
        if error is not None:
            self._add_failure_note(error)
        elif (group := self._take_failures()) is not None:
            raise group
