/* Rings only grow while the queue holds records: a payload that does not fit goes to a larger ring,
 * and the consumer follows. A put into an empty queue returns to the start of the smallest suitable
 * ring. So the live records are in the head's ring, and then in rings of increasing size. */
#include "shm/shm_rings.h"

#include <errno.h>

/* A ring holds at least this many records of a size, so that the two sides copy in parallel. */
enum { MIN_RECORDS_PER_RING = 3 };

char *ccr_shm_map_ring(ccr_shm_queue *queue, int ring) {
    uint64_t capacity = ccr_shm_get_ring_capacity(ring);
    char *base = ccr_shm_map(queue->fd, capacity, capacity), *existing = NULL;
    if (!base || ccr_cas(&queue->rings[ring], &existing, base)) return base;
    ccr_shm_unmap(base, capacity);
    return existing;
}

ccr_shm_snapshot ccr_shm_refresh_head(ccr_shm_shared *shared) {
    ccr_shm_snapshot head = ccr_shm_read_cursor(&shared->head);
    shared->known_head_count = head.count;
    shared->known_head_position = head.position;
    return head;
}

static uint64_t round_down_to_step(uint64_t position) {
    return position & -(uint64_t)CCR_SHM_COMMIT_STEP;
}

static uint64_t round_up_to_step(uint64_t position) {
    return round_down_to_step(position + CCR_SHM_COMMIT_STEP - 1);
}

/* Returns true if `length` bytes after the tail's header are free, given a head at or behind the
 * real one. */
static bool fits_after_tail(uint64_t tail, uint64_t head, uint64_t length) {
    uint64_t ring_end = 2 * ccr_shm_get_ring_capacity(ccr_shm_get_ring(tail));
    bool has_wrapped = tail < head && head < ring_end;
    return tail + sizeof(ccr_shm_header) + length <= (has_wrapped ? head : ring_end);
}

/* Returns 0 if no ring is large enough. */
static uint64_t choose_position(uint64_t tail, uint64_t head, uint64_t length) {
    int tail_ring = ccr_shm_get_ring(tail), head_ring = ccr_shm_get_ring(head), ring = 0;
    while (ring < CCR_SHM_RING_COUNT &&
           ccr_shm_get_ring_capacity(ring) / MIN_RECORDS_PER_RING < length) {
        ring++;
    }
    if (head != tail || ring == tail_ring) {
        uint64_t ring_start = ccr_shm_get_ring_capacity(tail_ring);
        bool can_wrap = head_ring == tail_ring && head <= tail && ring_start + length <= head;
        if (can_wrap && head == tail) return ring_start;
        if (fits_after_tail(tail, head, length)) return tail + sizeof(ccr_shm_header);
        if (can_wrap) return ring_start;
        if (ring <= tail_ring) ring = tail_ring + 1;
        if (ring == head_ring) ring++; /* it holds the header from which the producer left it */
    }
    return ring < CCR_SHM_RING_COUNT ? ccr_shm_get_ring_capacity(ring) : 0;
}

/* Extends a ring's committed prefix over the free space from `position` to `end_position`. */
static bool commit_free_space(ccr_shm_queue *queue, uint64_t position, uint64_t end_position) {
    ccr_shm_shared *shared = queue->shared;
    int ring = ccr_shm_get_ring(position);
    uint64_t ring_start = ccr_shm_get_ring_capacity(ring);
    uint64_t start = ring_start + ccr_load(&shared->committed[ring], relaxed);
    uint64_t end = round_up_to_step(end_position);
    if (end <= start) return true;
    /* Counted first, so that a death in the commit cannot hide pages from a trim. */
    if (ring > 0) ccr_fetch_add(&shared->excess_bytes, end - start);
    if (ccr_shm_commit(queue->fd, start, end - start)) {
        ccr_store(&shared->committed[ring], end - ring_start, relaxed);
        return true;
    }
    /* Releases a partial commit, except for the steps that may hold a header that a trim kept. */
    int error = errno;
    if (start < position) start = round_up_to_step(position);
    end = round_down_to_step(end_position);
    if (start < end) {
        ccr_shm_decommit(queue->fd, start, end - start);
        if (ring > 0) ccr_fetch_add(&shared->excess_bytes, start - end);
    }
    errno = error;
    return false;
}

uint64_t ccr_shm_reserve_payload(ccr_shm_queue *queue, ccr_shm_snapshot tail, uint64_t size) {
    ccr_shm_shared *shared = queue->shared;
    uint64_t length = ccr_shm_get_padded_size(size) + sizeof(ccr_shm_header);
    uint64_t position = tail.position + sizeof(ccr_shm_header);
    int ring = ccr_shm_get_ring(tail.position);
    uint64_t committed_end =
        ccr_shm_get_ring_capacity(ring) + ccr_load(&shared->committed[ring], relaxed);
    /* Reading the head costs a cache miss, so it is done only once in each commit step. */
    if (CCR_LIKELY(position + length <= round_up_to_step(position) &&
                   position + length <= committed_end &&
                   fits_after_tail(tail.position, shared->known_head_position, length))) {
        return position;
    }
    position = choose_position(tail.position, ccr_shm_refresh_head(shared).position, length);
    if (!position) {
        errno = ENOMEM;
        return 0;
    }
    return commit_free_space(queue, position, position + length) ? position : 0;
}

uint64_t ccr_shm_count_excess_bytes(ccr_shm_queue *queue) {
    return ccr_load(&queue->shared->excess_bytes, relaxed);
}

/* An empty queue's only live bytes are the tail's header, and no consumer reads those. Each length
 * is cleared before its pages go, and whole rings go, in case an earlier call died in between. */
bool ccr_shm_trim(ccr_shm_queue *queue) {
    ccr_shm_shared *shared = queue->shared;
    if (!ccr_shm_lock_acquire(&shared->put_lock, 0)) return false;
    ccr_shm_snapshot tail = ccr_shm_read_cursor(&shared->tail);
    bool is_empty = ccr_shm_refresh_head(shared).count == tail.count;
    if (is_empty) {
        for (int ring = 1; ring < CCR_SHM_RING_COUNT; ring++) {
            ccr_store(&shared->committed[ring], 0, relaxed);
        }
        uint64_t start = ccr_shm_get_ring_capacity(1);
        uint64_t kept = round_down_to_step(tail.position);
        if (kept >= start) {
            ccr_shm_decommit(queue->fd, start, kept - start);
            start = kept + CCR_SHM_COMMIT_STEP;
        }
        ccr_shm_decommit(queue->fd, start, ccr_shm_get_ring_capacity(CCR_SHM_RING_COUNT) - start);
        ccr_store(&shared->excess_bytes, 0, relaxed);
    }
    ccr_shm_lock_release(&shared->put_lock);
    return is_empty;
}
