"""Envelopes: wrappers for items that carry a cause, a reply task, a trace id or a provenance.

Any other item is stored unwrapped, and a word port never holds an envelope. A request's `reply`
task completes at most once, and fails with Dropped if the request is freed while `reply` is
pending.
"""

cimport cython
from cpython.contextvars cimport get_value
from cpython.list cimport PyList_SET_ITEM
from cpython.ref cimport Py_INCREF

import threading
from _collections_abc import Iterator, Mapping, Set

from ..common import causes as _causes
from ..common.exceptions import Cancelled, Dropped
from ..base.failures import report_failure

from ..base.interrupts cimport call_with_retry
from ..base.pool cimport is_main_thread
from ..base.run_state cimport ccr_closing_count, ccr_closing_epoch, ccr_get_run_state
from ..base.tracing cimport record_post
from ..task.cancellation cimport FIRST_ONLY, cancel_tree
from ..task.lifecycle cimport WAITING_FOR_ACTIVATION
from ..task.promise cimport create_promise_task, is_abandoned, try_complete
from ..task.scope cimport find_current_queue
from ..wait.waiter cimport open_item

cdef object current_cause = _causes.current_cause


def track_causes():
    ccr_flag_set(&ccr_tracking_causes, True)


cdef object get_cause_for_port(object port):
    """Returns the cause of an item that the running code posts to `port`, or None."""
    cause = get_value(current_cause) if ccr_tracking_causes else None
    return None if cause is None else cause.get_port_cause(id(port))


cdef Provenance get_poster_provenance() except? FOREGROUND:
    if ccr_closing_count == 0:
        return FOREGROUND
    cdef PyObject* running_task = ccr_this_thread().running_task
    if running_task != NULL:
        if not (<Task>running_task).is_background():
            return FOREGROUND
        if (<Task>running_task).run_queue.pool.is_closing:
            return BACKGROUND_EFFECT
        return BACKGROUND_SOURCE
    if ccr_this_worker != NULL or is_main_thread():
        return FOREGROUND
    if ccr_get_run_state().daemon_state == 0:
        ccr_get_run_state().daemon_state = 1 + bool(threading.current_thread().daemon)
    return BACKGROUND_SOURCE if ccr_get_run_state().daemon_state == 2 else FOREGROUND


cdef int tag_timer_entry(object entry, Py_ssize_t epoch) except -1:
    (<CausedEnvelope?>entry).provenance_tag = ProvenanceTag(BACKGROUND_SOURCE, epoch)
    return 0


cdef Provenance get_provenance(PyObject* entry, Py_ssize_t epoch) noexcept:
    """Returns FOREGROUND for an entry that was posted before `epoch` began."""
    cdef ProvenanceTag provenance_tag = ProvenanceTag(FOREGROUND, 0)
    if type(<object>entry) is CausedEnvelope:
        provenance_tag = (<CausedEnvelope>entry).provenance_tag
    elif type(<object>entry) is Request:
        provenance_tag = (<Request>entry).provenance_tag
    elif type(<object>entry) is WatchedEnvelope:
        provenance_tag = (<WatchedEnvelope>entry).provenance_tag
    return provenance_tag.provenance if provenance_tag.epoch >= epoch else FOREGROUND


# Set at exit. A task that takes a background item of this epoch or later is cancelled, because it
# would otherwise never end.
cdef ccr_counter consumer_cancellation_epoch = PY_SSIZE_T_MAX


def cancel_background_consumers(epoch):
    """Cancels the tasks that take a background item of `epoch` or later. None disables this."""
    global consumer_cancellation_epoch
    consumer_cancellation_epoch = PY_SSIZE_T_MAX if epoch is None else epoch


@cython.internal
@cython.final
@cython.trashcan(True)
cdef class CausedEnvelope(Envelope):
    cdef ProvenanceTag provenance_tag

    cdef object open(self):
        cdef PyObject* running_task = ccr_this_thread().running_task
        if (running_task != NULL and not (<Task>running_task).is_handler()
                and get_provenance(<PyObject*>self, consumer_cancellation_epoch) != FOREGROUND):
            cancel_tree(<Task>running_task, FIRST_ONLY)
        return Envelope.open(self)


@cython.internal
@cython.final
@cython.trashcan(True)
cdef class WatchedEnvelope(Envelope):
    """Unlike a request, it leaves the handler's result and the routing of its failure unchanged."""

    cdef ProvenanceTag provenance_tag
    cdef Task outcome

    cdef bint send_reply(self, object value, object error) except -1:
        try_complete(self.outcome, error, None)
        return False


def create_watched_envelope(port, item):
    """Returns an entry for `Port._send_envelope`, and a task that completes when it is handled.

    The task's result is the handler's exception, or None.
    """
    cdef WatchedEnvelope watched = WatchedEnvelope.__new__(WatchedEnvelope)
    watched.provenance_tag = ProvenanceTag(get_poster_provenance(), ccr_closing_epoch)
    watched.outcome = create_promise_task(None)
    init_envelope(watched, port, port.name, item)
    return watched, watched.outcome


@cython.final
cdef class BatchReplies:
    """The replies that the requests of one batch share."""


def split_batch_result(result, Py_ssize_t item_count):
    """Returns one reply for each item. A reply that is an exception fails its request."""
    if isinstance(result, (Mapping, Set, Iterator)):
        return [create_batch_error(f"a {type(result).__name__}", item_count)] * item_count
    if isinstance(result, (str, bytes, bytearray)) or not hasattr(type(result), "__getitem__"):
        return [result] * item_count
    try:
        length = len(result)
    except TypeError:  # a NumPy scalar or a zero-dimensional array
        return [result] * item_count
    replies = list(result) if length == item_count else None
    if replies is None or len(replies) != item_count:
        description = f"a {type(result).__name__} of length {length}"
        return [create_batch_error(description, item_count)] * item_count
    return replies


cdef object create_batch_error(str description, Py_ssize_t item_count):
    return ValueError(
        f"a batch handler returned {description} for {item_count} item(s); to reply to asks it "
        "must return a sequence with one element for each item, or a scalar for all"
    )


cdef object get_batch_reply(Request request, object result):
    cdef BatchReplies batch = request.batch
    if batch.replies is None:
        try:
            batch.replies = call_with_retry(split_batch_result, (result, batch.item_count))
        except Exception as error:  # from the result's own methods
            batch.replies = [error] * batch.item_count
    return batch.replies[request.batch_index]


cdef bint send_batch_reply(Request request, object result) except -1:
    if isinstance(result, Task):  # the task's result holds every reply
        result.add_done_callback(request._send_task_reply)
        return True
    reply = get_batch_reply(request, result)
    if not isinstance(reply, BaseException):
        return try_complete(request.reply, reply, None)
    if not try_complete(request.reply, None, reply) and not isinstance(reply, Cancelled):
        report_failure(reply, request.reply.run_queue)  # `request.reply` was cancelled
    return True


@cython.final
@cython.trashcan(True)
cdef class Request(Envelope):
    def __del__(self):
        if self.reply is not None and is_abandoned(self.reply):
            error = Dropped("the request's port was freed before it was taken")
            try_complete(self.reply, None, error)

    def _send_task_reply(self, Task task not None):
        if self.reply is None or self.reply.state != WAITING_FOR_ACTIVATION:
            return
        try:
            result = task.result(0)
        except BaseException as error:
            self.send_reply(None, error)
        else:
            self.send_reply(result, None)

    cdef bint send_reply(self, object value, object error) except -1:
        if self.batch is not None and error is None and value is not None:
            return send_batch_reply(self, value)
        return self.reply is not None and try_complete(self.reply, value, error)


cdef inline int init_envelope(Envelope envelope, object port, object name, object item) except -1:
    envelope.item = item
    if ccr_is_external_thread():
        ccr_make_ref_shared(<PyObject*>item)
    envelope.port_id = <size_t><PyObject*>port
    if ccr_tracing:
        envelope.trace_id = record_post(name, envelope.port_id)
    return 0


cdef Envelope new_caused_entry(
    object port, object name, object item, object cause, Provenance provenance
):
    cdef CausedEnvelope caused = CausedEnvelope.__new__(CausedEnvelope)
    caused.cause = cause
    caused.provenance_tag = ProvenanceTag(provenance, ccr_closing_epoch)
    init_envelope(caused, port, name, item)
    return caused


cdef Request new_request(object port, object name, object item):
    cdef Request request = Request.__new__(Request)
    request.cause = get_cause_for_port(port)
    if ccr_closing_count > 0:
        request.provenance_tag = ProvenanceTag(get_poster_provenance(), ccr_closing_epoch)
    init_envelope(request, port, name, item)
    request.reply = create_promise_task(find_current_queue())
    return request


cdef int chain_if_request(ccr_word word, void* argument) noexcept:
    """`argument` points to the address of the chain's last link."""
    cdef PyObject*** end = <PyObject***>argument
    cdef PyObject* entry = ccr_word_to_object(word)
    if type(<object>entry) is Request and not (<Request>entry).is_chained:
        Py_INCREF(<object>entry)
        (<Request>entry).is_chained = True
        end[0][0] = entry
        end[0] = &(<Request>entry).next_in_chain
    return 0


cdef int fail_requests(ccr_queue* queue, str message) except -1:
    """Fails the reply task of each request in `queue`, and leaves the entries in the queue.

    The requests are collected in an intrusive list, so nothing is allocated under the queue lock.
    """
    if queue.holds_words:
        return 0
    cdef PyObject* link = NULL
    cdef PyObject** end = &link
    cdef Request request
    ccr_queue_lock(queue)
    ccr_queue_visit(queue, chain_if_request, &end)
    ccr_queue_unlock(queue)
    while link != NULL:
        request = <Request>ccr_steal(link)
        link = request.next_in_chain
        request.send_reply(None, Dropped(message))
    return 0


cdef list open_items(Waiter waiter, Py_ssize_t first, Py_ssize_t count):
    cdef list items = ccr_new_list_with_retry(count)
    cdef Py_ssize_t index
    cdef BatchReplies batch = None
    cdef PyObject* entry
    for index in range(count):
        entry = ccr_word_to_object(waiter.wait.items[first + index])
        if type(<object>entry) is Request and waiter.wait.winner.kind != CCR_NODE_ANY:
            if batch is None:
                batch = ccr_call_with_retry(BatchReplies, NULL, NULL, NULL)
                batch.item_count = count
            (<Request>entry).batch, (<Request>entry).batch_index = batch, index
        item = open_item(waiter, first + index)
        Py_INCREF(item)
        PyList_SET_ITEM(items, index, item)
    return items
