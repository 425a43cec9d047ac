from libc.stdint cimport uint64_t

from ..base.csrc cimport ccr_time
from .channel cimport Channel, Record
from .item_codec cimport Encoding
from .shm_csrc cimport ccr_shm_ticket


cdef enum RecordKind:
    CALL = 0x63637200  # arbitrary, so that a record of another format is recognized
    STOP
    PLAIN_VALUE  # a result that was encoded without pickle
    PICKLED_VALUE
    ERROR
    WAKEUP
    WORKER_READY
    WORKER_RETIRED
    INITIALIZER_FAILED


# Follows the item, so that it can be read even if the item cannot be unpickled.
ctypedef struct Trailer:
    uint64_t kind
    uint64_t subject_id  # of the call or the worker


cdef object describe_call(object function, tuple args, dict kwargs)
cdef int put_record(
    Channel channel, Encoding* encoding, RecordKind kind, uint64_t subject_id,
    ccr_shm_ticket* ticket,
) except -1
cdef int put_notice(Channel channel, RecordKind kind, uint64_t subject_id) except -1
cdef void sleep_for(ccr_time duration) noexcept
cdef Trailer read_trailer(Record* record, object taken) except *
cdef object decode_payload(Record* record, object taken)
