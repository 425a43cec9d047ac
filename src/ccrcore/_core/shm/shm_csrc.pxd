"""The declarations of csrc/shm."""

from libc.stdint cimport uint32_t, uint64_t
from posix.uio cimport iovec

from ..base.csrc cimport ccr_time


cdef extern from "shm/shm_queue.h" nogil:
    enum:
        CCR_SHM_MAX_TAKERS
    ctypedef struct ccr_shm_shared:
        uint64_t max_length
    ctypedef struct ccr_shm_queue:
        int fd
        ccr_shm_shared* shared
    ctypedef struct ccr_shm_ticket:
        uint64_t sequence
        uint64_t position
    ctypedef enum ccr_shm_status:
        CCR_SHM_OK, CCR_SHM_AGAIN, CCR_SHM_BUSY, CCR_SHM_TOO_LARGE, CCR_SHM_FAILED
    ctypedef enum ccr_shm_condition:
        CCR_SHM_HAS_ITEM, CCR_SHM_HAS_WATCHED_ITEM, CCR_SHM_HAS_FREE_SLOT, CCR_SHM_IS_ALL_DONE

    bint ccr_shm_create(ccr_shm_queue* queue, int fd, uint64_t max_length)
    bint ccr_shm_attach(ccr_shm_queue* queue, int fd)
    void ccr_shm_detach(ccr_shm_queue* queue)
    ccr_shm_status ccr_shm_put(
        ccr_shm_queue* queue, const iovec* parts, int part_count, ccr_time lock_deadline,
        ccr_shm_ticket* ticket,
    )
    ccr_shm_status ccr_shm_take(
        ccr_shm_queue* queue, iovec* buffer, uint32_t taker, ccr_time lock_deadline,
        uint64_t* sequence,
    )
    ccr_shm_status ccr_shm_withdraw(
        ccr_shm_queue* queue, ccr_shm_ticket ticket, ccr_time lock_deadline
    )
    ccr_shm_status ccr_shm_get_receipt(
        ccr_shm_queue* queue, uint32_t taker, ccr_time lock_deadline, uint64_t* sequence
    )
    bint ccr_shm_mark_done(ccr_shm_queue* queue)
    bint ccr_shm_is_met(ccr_shm_queue* queue, ccr_shm_condition condition)
    void ccr_shm_wait(ccr_shm_queue* queue, ccr_shm_condition condition, ccr_time deadline)
    uint64_t ccr_shm_get_length(ccr_shm_queue* queue)
    uint64_t ccr_shm_get_head_count(ccr_shm_queue* queue)
    uint64_t ccr_shm_count_excess_bytes(ccr_shm_queue* queue)
    bint ccr_shm_trim(ccr_shm_queue* queue)
