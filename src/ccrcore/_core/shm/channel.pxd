from libc.stdint cimport uint16_t, uint32_t, uint64_t

from ..base.csrc cimport ccr_time
from .item_codec cimport INLINE_CAPACITY, Encoding
from .shm_csrc cimport *


# A taken record. Its bytes are in `inline_bytes`, unless `try_take` returns a bytearray.
ctypedef struct Record:
    uint64_t sequence
    size_t size
    char inline_bytes[INLINE_CAPACITY]


cdef class Channel:
    cdef ccr_shm_queue native
    cdef bint owns_fd
    cdef uint16_t trim_generation  # 1 + `ccr_generation` while a trim is scheduled
    cdef size_t max_record_size  # a hint: the largest record taken since the last trim
    cdef object __weakref__

    cdef bint try_put(self, Encoding* encoding, ccr_time deadline, ccr_shm_ticket* ticket) except -1
    cdef bint put(self, Encoding* encoding, ccr_time deadline, ccr_shm_ticket* ticket) except -1
    cdef object try_take(self, Record* record, uint32_t taker, ccr_time deadline)
    cdef object take(self, Record* record, uint32_t taker, ccr_time deadline)
    cdef bint withdraw(self, ccr_shm_ticket ticket) except -1
    cdef bint wait(self, ccr_shm_condition condition, ccr_time deadline) except -1


cdef object decode_record(Record* record, object taken)
