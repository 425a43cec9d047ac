/* A FIFO of byte records in a memfd, for any number of producer and consumer processes.
 *
 * Each end has a robust lock, and each operation takes effect with one store. So a process may die
 * at any instruction: its operation has then either happened whole or not at all.
 *
 * `lock_deadline` limits the wait for a lock; 0 does not sleep, for a caller that holds the GIL. */
#ifndef CCR_SHM_QUEUE_H
#define CCR_SHM_QUEUE_H

#include <sys/uio.h>

#include "shm/shm_rings.h"

typedef enum {
    CCR_SHM_OK,
    CCR_SHM_AGAIN,     /* the queue is empty (take) or full (put) */
    CCR_SHM_BUSY,      /* the lock was held until `lock_deadline` */
    CCR_SHM_TOO_LARGE, /* the oldest record does not fit in the buffer */
    CCR_SHM_FAILED,    /* see errno */
} ccr_shm_status;

/* Identifies a record. The first has the `sequence` 1. */
typedef struct {
    uint64_t sequence, position;
} ccr_shm_ticket;

/* Initializes the empty memfd `fd`, for at most `max_length` records. False sets errno. */
bool ccr_shm_create(ccr_shm_queue *queue, int fd, uint64_t max_length);
/* `fd` must be at least as long as `ccr_shm_shared`. False sets errno. */
bool ccr_shm_attach(ccr_shm_queue *queue, int fd);
/* Unmaps the queue, which no thread of this process may be using. It does not close `fd`. */
void ccr_shm_detach(ccr_shm_queue *queue);

/* Appends one record: the concatenation of `parts`. */
ccr_shm_status ccr_shm_put(ccr_shm_queue *queue, const struct iovec *parts, int part_count,
                           ccr_time lock_deadline, ccr_shm_ticket *ticket);
/* Moves the oldest record into `buffer`, and sets `buffer->iov_len` to its size. On
 * CCR_SHM_TOO_LARGE it only sets the size. A `taker` from 1 to CCR_SHM_MAX_TAKERS - 1 gets a
 * receipt in the same atomic step. */
ccr_shm_status ccr_shm_take(ccr_shm_queue *queue, struct iovec *buffer, uint32_t taker,
                            ccr_time lock_deadline, uint64_t *sequence);
/* Ensures that no consumer gets a record. Returns CCR_SHM_AGAIN if it has been taken, or if it was
 * withdrawn earlier and a consumer has passed it. */
ccr_shm_status ccr_shm_withdraw(ccr_shm_queue *queue, ccr_shm_ticket ticket,
                                ccr_time lock_deadline);
/* Stores the sequence of the last record that `taker` took, or 0, even if `taker` has died. */
ccr_shm_status ccr_shm_get_receipt(ccr_shm_queue *queue, uint32_t taker, ccr_time lock_deadline,
                                   uint64_t *sequence);
/* Counts one record as done. Returns false if all that were put are done already. */
bool ccr_shm_mark_done(ccr_shm_queue *queue);

typedef enum {
    CCR_SHM_HAS_ITEM,
    CCR_SHM_HAS_WATCHED_ITEM, /* for a thread that will not take the item itself */
    CCR_SHM_HAS_FREE_SLOT,
    CCR_SHM_IS_ALL_DONE,
} ccr_shm_condition;

bool ccr_shm_is_met(ccr_shm_queue *queue, ccr_shm_condition condition);
/* Waits until `condition` may be met or until `deadline`. It may return early, as on a signal.
 * After CCR_SHM_HAS_ITEM or CCR_SHM_HAS_FREE_SLOT the caller must try its take or put, even past
 * `deadline`, or another waiter is delayed by up to CCR_SHM_RECHECK_PERIOD. */
void ccr_shm_wait(ccr_shm_queue *queue, ccr_shm_condition condition, ccr_time deadline);

/* Withdrawn records count until a consumer has passed them. */
static inline uint64_t ccr_shm_get_length(ccr_shm_queue *queue) {
    /* Sequentially consistent: these pair with ccr_shm_advance_cursor, for a sleeper's check. */
    for (uint64_t head_count = ccr_load(&queue->shared->head.count, seq_cst), earlier_count;;) {
        uint64_t tail_count = ccr_load(&queue->shared->tail.count, seq_cst);
        earlier_count = head_count;
        head_count = ccr_load(&queue->shared->head.count, seq_cst);
        if (head_count == earlier_count) return tail_count - head_count;
    }
}

/* Returns the sequence of the last record that was taken or passed. */
static inline uint64_t ccr_shm_get_head_count(ccr_shm_queue *queue) {
    return ccr_load(&queue->shared->head.count, acquire); /* pairs with ccr_shm_advance_cursor */
}

#endif
