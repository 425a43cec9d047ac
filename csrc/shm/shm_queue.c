#include "shm/shm_queue.h"

#include <errno.h>
#include <limits.h>
#include <string.h>

#include "base/parker.h"

/* Identifies the layout. */
#define MAGIC (0x6363727100000000u + sizeof(ccr_shm_shared))

static bool map_shared(ccr_shm_queue *queue, int fd) {
    queue->fd = fd;
    queue->shared = ccr_shm_map(fd, 0, sizeof *queue->shared);
    return queue->shared != NULL;
}

bool ccr_shm_create(ccr_shm_queue *queue, int fd, uint64_t max_length) {
    uint64_t position = ccr_shm_get_ring_capacity(0);
    if (!ccr_shm_commit(fd, 0, sizeof *queue->shared) ||
        !ccr_shm_commit(fd, position, sizeof(ccr_shm_header)) || !map_shared(queue, fd)) {
        return false;
    }
    ccr_shm_shared *shared = queue->shared;
    ccr_shm_lock_init(&shared->put_lock);
    ccr_shm_lock_init(&shared->take_lock);
    ccr_shm_advance_cursor(&shared->head, 0, position, 0);
    ccr_shm_advance_cursor(&shared->tail, 0, position, 0);
    shared->known_head_position = position;
    shared->max_length = max_length;
    shared->magic = MAGIC;
    return true;
}

bool ccr_shm_attach(ccr_shm_queue *queue, int fd) {
    if (!map_shared(queue, fd)) return false;
    if (queue->shared->magic == MAGIC) return true;
    ccr_shm_detach(queue);
    errno = EINVAL;
    return false;
}

void ccr_shm_detach(ccr_shm_queue *queue) {
    for (int ring = 0; ring < CCR_SHM_RING_COUNT; ring++) {
        char *base = ccr_exchange(&queue->rings[ring], NULL);
        if (base) ccr_shm_unmap(base, ccr_shm_get_ring_capacity(ring));
    }
    if (queue->shared) ccr_shm_unmap(queue->shared, sizeof *queue->shared);
    queue->shared = NULL;
}

static ccr_shm_status put_locked(ccr_shm_queue *queue, const struct iovec *parts, int part_count,
                                 ccr_shm_ticket *ticket) {
    ccr_shm_shared *shared = queue->shared;
    ccr_shm_snapshot tail = ccr_shm_read_cursor(&shared->tail);
    if (tail.count - shared->known_head_count >= shared->max_length &&
        tail.count - ccr_shm_refresh_head(shared).count >= shared->max_length) {
        return CCR_SHM_AGAIN;
    }
    uint64_t size = 0;
    for (int i = 0; i < part_count; i++) size += parts[i].iov_len;
    ccr_shm_header *header = ccr_shm_get_address(queue, tail.position);
    if (!header) return CCR_SHM_FAILED;
    /* Written first: a failed commit frees the pages in its range that were never touched. */
    header->size = size;
    uint64_t position = ccr_shm_reserve_payload(queue, tail, size);
    char *payload = position ? ccr_shm_get_address(queue, position) : NULL;
    if (!payload) return CCR_SHM_FAILED;
    for (int i = 0; i < part_count; i++) {
        if (parts[i].iov_len) memcpy(payload, parts[i].iov_base, parts[i].iov_len);
        payload += parts[i].iov_len;
    }
    header->payload_position = position;
    *ticket = (ccr_shm_ticket){tail.count + 1, tail.position};
    ccr_shm_advance_cursor(&shared->tail, tail.count + 1, position + ccr_shm_get_padded_size(size),
                           0);
    return CCR_SHM_OK;
}

ccr_shm_status ccr_shm_put(ccr_shm_queue *queue, const struct iovec *parts, int part_count,
                           ccr_time lock_deadline, ccr_shm_ticket *ticket) {
    ccr_shm_shared *shared = queue->shared;
    if (!ccr_shm_lock_acquire(&shared->put_lock, lock_deadline)) return CCR_SHM_BUSY;
    ccr_shm_status status = put_locked(queue, parts, part_count, ticket);
    ccr_shm_lock_release(&shared->put_lock);
    if (status == CCR_SHM_OK) {
        ccr_shm_event_notify(&shared->item_event, 1);
        ccr_shm_event_notify(&shared->watch_event, INT_MAX);
    }
    return status;
}

/* A take commits its taker in the head's slot. The next holder of `take_lock` copies that to
 * `receipts`, which is idempotent, so no death can separate a take from its receipt. */
static ccr_shm_snapshot publish_receipt(ccr_shm_shared *shared) {
    ccr_shm_snapshot head = ccr_shm_read_cursor(&shared->head);
    uint32_t taker = shared->head.slots[head.count & 1].taker;
    if (taker) shared->receipts[taker] = head.count;
    return head;
}

static ccr_shm_status take_locked(ccr_shm_queue *queue, struct iovec *buffer, uint32_t taker,
                                  uint64_t *sequence) {
    ccr_shm_shared *shared = queue->shared;
    for (;;) {
        ccr_shm_snapshot head = publish_receipt(shared);
        if (head.count >= shared->known_tail_count) {
            /* Pairs with ccr_shm_advance_cursor. */
            shared->known_tail_count = ccr_load(&shared->tail.count, acquire);
            if (head.count == shared->known_tail_count) return CCR_SHM_AGAIN;
        }
        ccr_shm_header *header = ccr_shm_get_address(queue, head.position);
        if (!header) return CCR_SHM_FAILED;
        uint64_t size = header->size & ~CCR_SHM_WITHDRAWN;
        uint64_t next_position = header->payload_position + ccr_shm_get_padded_size(size);
        if (size != header->size) {
            ccr_shm_advance_cursor(&shared->head, head.count + 1, next_position, 0);
            continue;
        }
        bool fits = size <= buffer->iov_len;
        buffer->iov_len = size;
        if (!fits) return CCR_SHM_TOO_LARGE;
        char *payload = ccr_shm_get_address(queue, header->payload_position);
        if (!payload) return CCR_SHM_FAILED;
        if (size) memcpy(buffer->iov_base, payload, size);
        *sequence = head.count + 1;
        ccr_shm_advance_cursor(&shared->head, head.count + 1, next_position, taker);
        return CCR_SHM_OK;
    }
}

ccr_shm_status ccr_shm_take(ccr_shm_queue *queue, struct iovec *buffer, uint32_t taker,
                            ccr_time lock_deadline, uint64_t *sequence) {
    ccr_shm_shared *shared = queue->shared;
    if (!ccr_shm_lock_acquire(&shared->take_lock, lock_deadline)) return CCR_SHM_BUSY;
    uint64_t old_count = ccr_load(&shared->head.count, relaxed);
    ccr_shm_status status = take_locked(queue, buffer, taker, sequence);
    bool has_freed_slot = ccr_load(&shared->head.count, relaxed) != old_count;
    ccr_shm_lock_release(&shared->take_lock);
    if (has_freed_slot) ccr_shm_event_notify(&shared->slot_event, 1);
    return status;
}

ccr_shm_status ccr_shm_withdraw(ccr_shm_queue *queue, ccr_shm_ticket ticket,
                                ccr_time lock_deadline) {
    ccr_shm_shared *shared = queue->shared;
    if (!ccr_shm_lock_acquire(&shared->take_lock, lock_deadline)) return CCR_SHM_BUSY;
    ccr_shm_status status = CCR_SHM_AGAIN;
    if (ticket.sequence > ccr_load(&shared->head.count, relaxed)) {
        ccr_shm_header *header = ccr_shm_get_address(queue, ticket.position);
        if (header) header->size |= CCR_SHM_WITHDRAWN;
        status = header ? CCR_SHM_OK : CCR_SHM_FAILED;
    }
    ccr_shm_lock_release(&shared->take_lock);
    return status;
}

ccr_shm_status ccr_shm_get_receipt(ccr_shm_queue *queue, uint32_t taker, ccr_time lock_deadline,
                                   uint64_t *sequence) {
    ccr_shm_shared *shared = queue->shared;
    if (!ccr_shm_lock_acquire(&shared->take_lock, lock_deadline)) return CCR_SHM_BUSY;
    publish_receipt(shared);
    *sequence = shared->receipts[taker];
    ccr_shm_lock_release(&shared->take_lock);
    return CCR_SHM_OK;
}

bool ccr_shm_mark_done(ccr_shm_queue *queue) {
    ccr_shm_shared *shared = queue->shared;
    uint64_t done_count = ccr_load(&shared->done_count, seq_cst);
    do {
        if (done_count >= ccr_load(&shared->tail.count, seq_cst)) return false;
    } while (!ccr_cas(&shared->done_count, &done_count, done_count + 1));
    if (ccr_shm_is_met(queue, CCR_SHM_IS_ALL_DONE)) {
        ccr_shm_event_notify(&shared->done_event, INT_MAX);
    }
    return true;
}

bool ccr_shm_is_met(ccr_shm_queue *queue, ccr_shm_condition condition) {
    ccr_shm_shared *shared = queue->shared;
    if (condition == CCR_SHM_IS_ALL_DONE) {
        uint64_t done_count = ccr_load(&shared->done_count, seq_cst);
        return done_count == ccr_load(&shared->tail.count, seq_cst);
    }
    uint64_t length = ccr_shm_get_length(queue);
    return condition == CCR_SHM_HAS_FREE_SLOT ? length < shared->max_length : length > 0;
}

typedef struct {
    ccr_shm_queue *queue;
    ccr_shm_condition condition;
} spin_argument;

static bool is_condition_met(void *argument) {
    spin_argument *spin = argument;
    return ccr_shm_is_met(spin->queue, spin->condition);
}

void ccr_shm_wait(ccr_shm_queue *queue, ccr_shm_condition condition, ccr_time deadline) {
    ccr_shm_shared *shared = queue->shared;
    if (ccr_spin(is_condition_met, &(spin_argument){queue, condition})) return;
    ccr_shm_event *events[] = {&shared->item_event, &shared->watch_event, &shared->slot_event,
                               &shared->done_event};
    ccr_shm_event *event = events[condition];
    uint32_t state = ccr_shm_event_prepare(event);
    if (ccr_shm_is_met(queue, condition)) return;
    ccr_shm_event_sleep(event, state, deadline);
    if (condition != CCR_SHM_HAS_ITEM && condition != CCR_SHM_HAS_FREE_SLOT) return;
    /* Changes since the notifier cleared the bit woke nobody, so this thread wakes the next. */
    ccr_shm_event_prepare(event);
    uint64_t length = ccr_shm_get_length(queue);
    if ((condition == CCR_SHM_HAS_ITEM ? length : shared->max_length - length) > 1) {
        ccr_shm_event_notify(event, 1);
    }
}
