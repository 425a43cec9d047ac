"""The records that a process pool exchanges, and the loop of a worker process.

A record is an encoded item and a `Trailer`. A worker takes one call at a time, so a call never
waits behind a slow one while another worker is idle, and a receipt names a dead worker's call.
"""

from cpython.bytearray cimport PyByteArray_AS_STRING
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.string cimport memcpy, memset
from posix.uio cimport iovec

import sys
from importlib import import_module
from types import BuiltinFunctionType, FunctionType

from .remote_errors import pack_error

from ..base.csrc cimport *
from .channel cimport decode_record
from .item_codec cimport encode_item
from .shm_csrc cimport *

cdef enum:
    MAX_STACK_PARTS = 4

cdef int MAX_LOST_CALLS = 2
cdef ccr_time LOSER_SLEEP_TIME = 500 * CCR_MICROSECOND

cdef object loaded_modules = sys.modules


cdef object describe_call(object function, tuple args, dict kwargs):
    """A global function travels as the two names that pickle would store, which needs no pickle."""
    if type(function) is FunctionType or type(function) is BuiltinFunctionType:
        module_name, name = function.__module__, function.__qualname__
        if type(module_name) is str:
            if getattr(loaded_modules.get(module_name), name, None) is function:
                return module_name, name, args, kwargs or None
    return None, function, args, kwargs or None


cdef object invoke_call(tuple description):
    module_name, function, args, kwargs = description
    if module_name is not None:
        name, module = function, loaded_modules.get(module_name)
        function = None if module is None else getattr(module, name, None)
        if function is None:
            function = getattr(import_module(module_name), name)
    return function(*args) if kwargs is None else function(*args, **kwargs)


cdef int put_record(
    Channel channel, Encoding* encoding, RecordKind kind, uint64_t subject_id,
    ccr_shm_ticket* ticket,
) except -1:
    """Appends the trailer to `encoding`, which cannot be used again."""
    cdef Trailer trailer = Trailer(kind, subject_id)
    cdef iovec[MAX_STACK_PARTS] stack_parts
    cdef iovec* parts = stack_parts
    cdef int count = encoding.part_count
    if count >= MAX_STACK_PARTS:
        parts = <iovec*>PyMem_Malloc((count + 1) * sizeof(iovec))
        if parts == NULL:
            raise MemoryError
    memcpy(parts, encoding.parts, count * sizeof(iovec))
    parts[count].iov_base, parts[count].iov_len = &trailer, sizeof(Trailer)
    encoding.parts, encoding.part_count = parts, count + 1
    encoding.size += sizeof(Trailer)
    try:
        channel.put(encoding, CCR_NEVER, ticket)
    finally:
        if count >= MAX_STACK_PARTS:
            PyMem_Free(parts)
    return 0


cdef int put_notice(Channel channel, RecordKind kind, uint64_t subject_id) except -1:
    cdef Encoding encoding
    cdef ccr_shm_ticket ticket
    encode_item(None, &encoding)
    return put_record(channel, &encoding, kind, subject_id, &ticket)


cdef Trailer read_trailer(Record* record, object taken) except *:
    cdef Trailer trailer = Trailer(0, 0)
    cdef char* data = &record.inline_bytes[0] if taken is True else PyByteArray_AS_STRING(taken)
    if record.size > sizeof(Trailer):
        memcpy(&trailer, data + record.size - sizeof(Trailer), sizeof(Trailer))
    if not CALL <= trailer.kind <= INITIALIZER_FAILED:
        raise ValueError("the channel has a record that is not from a process pool")
    return trailer


cdef object decode_payload(Record* record, object taken):
    record.size -= sizeof(Trailer)
    try:
        return decode_record(record, taken)
    finally:
        record.size += sizeof(Trailer)


cdef int run_call(Record* record, object taken, uint64_t call_id, Channel results) except -1:
    cdef Encoding encoding
    cdef ccr_shm_ticket ticket
    try:
        value = invoke_call(decode_payload(record, taken))
        owner = encode_item(value, &encoding)
        return put_record(
            results, &encoding, PLAIN_VALUE if owner is None else PICKLED_VALUE, call_id, &ticket
        )
    except BaseException as error:
        value = pack_error(error)
    owner = encode_item(value, &encoding)
    return put_record(results, &encoding, ERROR, call_id, &ticket)


cdef object take_call(Channel calls, Record* record, uint32_t worker_id):
    """With one call at a time, each would also wake a second worker, which then competes for a CPU.
    So a worker that keeps losing calls to others stops waiting on the channel for a moment."""
    cdef uint64_t head_count
    cdef int lost_count = 0
    cdef PyThreadState* state
    while (taken := calls.take(record, worker_id, 0)) is None:
        head_count = ccr_shm_get_head_count(&calls.native)
        if lost_count >= MAX_LOST_CALLS:
            sleep_for(LOSER_SLEEP_TIME)
            if ccr_shm_get_head_count(&calls.native) == head_count:
                lost_count = 0
        else:
            # `Channel.wait` would wake more often, for signals that other threads receive.
            state = ccr_detach()
            ccr_shm_wait(&calls.native, CCR_SHM_HAS_ITEM, CCR_NEVER)
            ccr_attach(state)
            PyErr_CheckSignals()
            lost_count += ccr_shm_get_head_count(&calls.native) != head_count
    return taken


cdef void sleep_for(ccr_time duration) noexcept:
    cdef ccr_parker parker
    memset(&parker, 0, sizeof(parker))
    cdef PyThreadState* state = ccr_detach()
    ccr_park(&parker, ccr_now() + duration)
    ccr_attach(state)


def serve_calls(
    Channel calls not None, Channel results not None, uint32_t worker_id, uint64_t max_call_count
):
    """Runs calls until a STOP record arrives, or until `max_call_count` have run, unless 0."""
    cdef Record record
    cdef Trailer trailer
    cdef uint64_t call_count = 0
    if not 0 < worker_id < CCR_SHM_MAX_TAKERS:
        raise ValueError(f"worker_id must be from 1 to {CCR_SHM_MAX_TAKERS - 1}, not {worker_id}")
    put_notice(results, WORKER_READY, worker_id)
    while max_call_count == 0 or call_count < max_call_count:
        taken = take_call(calls, &record, worker_id)
        trailer = read_trailer(&record, taken)
        if trailer.kind != CALL:
            return
        run_call(&record, taken, trailer.subject_id, results)
        taken = None
        call_count += 1
    put_notice(results, WORKER_RETIRED, worker_id)


def report_initializer_failure(Channel results not None, uint32_t worker_id):
    put_notice(results, INITIALIZER_FAILED, worker_id)
