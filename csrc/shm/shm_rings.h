/* Where a shared queue's records go: choosing, mapping, committing and releasing ring space. */
#ifndef CCR_SHM_RINGS_H
#define CCR_SHM_RINGS_H

#include "shm/shm_state.h"

/* This is also the ring's position. */
static inline uint64_t ccr_shm_get_ring_capacity(int ring) {
    return (uint64_t)1 << (CCR_SHM_FIRST_RING_SHIFT + ring);
}

static inline int ccr_shm_get_ring(uint64_t position) {
    return 63 - __builtin_clzll(position) - CCR_SHM_FIRST_RING_SHIFT;
}

/* Returns the distance from a payload of `size` bytes to the next header. */
static inline uint64_t ccr_shm_get_padded_size(uint64_t size) {
    return (size + sizeof(ccr_shm_header) - 1) & -(uint64_t)sizeof(ccr_shm_header);
}

char *ccr_shm_map_ring(ccr_shm_queue *queue, int ring);

/* Returns NULL and sets errno if the position's ring cannot be mapped. */
static inline void *ccr_shm_get_address(ccr_shm_queue *queue, uint64_t position) {
    int ring = ccr_shm_get_ring(position);
    char *base = ccr_load(&queue->rings[ring], acquire); /* pairs with ccr_shm_map_ring */
    if (CCR_UNLIKELY(!base) && !(base = ccr_shm_map_ring(queue, ring))) return NULL;
    return base + (position - ccr_shm_get_ring_capacity(ring));
}

/* Requires `put_lock`. Returns the position of free, committed space for a payload of `size` bytes
 * and the next header. Returns 0 and sets errno if there is no memory. */
uint64_t ccr_shm_reserve_payload(ccr_shm_queue *queue, ccr_shm_snapshot tail, uint64_t size);
/* Requires `put_lock`. Updates `known_head_count` and `known_head_position`. */
ccr_shm_snapshot ccr_shm_refresh_head(ccr_shm_shared *shared);
/* Returns an upper bound of the bytes that a trim would release. It may be stale. */
uint64_t ccr_shm_count_excess_bytes(ccr_shm_queue *queue);
/* If the queue is empty and no producer is in it, releases those bytes and returns true. */
bool ccr_shm_trim(ccr_shm_queue *queue);

#endif
