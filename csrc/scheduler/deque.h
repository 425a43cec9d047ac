/* A work-stealing deque (Chase and Lev): one owner pushes and pops at the bottom, and any thread
 * steals from the top. It holds the positions [top, bottom). Starts zeroed. */
#ifndef CCR_DEQUE_H
#define CCR_DEQUE_H

#include "base/atomics.h"

typedef struct {
    int64_t mask;
    _Atomic(void *) cells[];
} ccr_ring;

typedef struct {
    _Atomic int64_t top;
    _Atomic int thief_count; /* threads that may be reading the ring */
    char padding[CCR_CACHE_LINE];
    _Atomic int64_t bottom;   /* written by the owner only */
    _Atomic(ccr_ring *) ring; /* replaced by the owner only */
} ccr_deque;

/* Returns NULL if `deque` is empty, or another thread took the entry. */
void *ccr_deque_steal(ccr_deque *deque);
bool ccr_deque_grow(ccr_deque *deque);
/* Frees the ring of an empty deque, if the ring has grown or `force` is set. For the owner only. */
void ccr_deque_trim(ccr_deque *deque, bool force);

/* Sequentially consistent, for a worker's last check before it parks: pairs with push. */
static inline int64_t ccr_deque_size(ccr_deque *deque) {
    int64_t top = ccr_load(&deque->top, seq_cst);
    return ccr_load(&deque->bottom, seq_cst) - top;
}

/* Returns false if allocation fails. */
static inline bool ccr_deque_push(ccr_deque *deque, void *entry) {
    int64_t bottom = ccr_load(&deque->bottom, relaxed);
    ccr_ring *ring = ccr_load(&deque->ring, relaxed);
    /* Acquire, paired with a thief's CAS: the thief has read the cell that this push reuses. */
    if (CCR_UNLIKELY(!ring || bottom - ccr_load(&deque->top, acquire) > ring->mask)) {
        if (!ccr_deque_grow(deque)) return false;
        ring = ccr_load(&deque->ring, relaxed);
    }
    ccr_store(&ring->cells[bottom & ring->mask], entry, relaxed);
    /* Publishes the entry to thieves, and is the barrier before the check for idle workers. */
    ccr_store(&deque->bottom, bottom + 1, seq_cst);
    return true;
}

static inline void *ccr_deque_pop(ccr_deque *deque) {
    int64_t bottom = ccr_load(&deque->bottom, relaxed) - 1;
    if (bottom < ccr_load(&deque->top, relaxed)) return NULL;
    /* Store then load, paired with a thief's two loads: at most one side takes the entry. */
    ccr_store_unless_gil(&deque->bottom, bottom);
    int64_t top = ccr_load(&deque->top, seq_cst);
    ccr_ring *ring = ccr_load(&deque->ring, relaxed);
    void *entry = ccr_load(&ring->cells[bottom & ring->mask], relaxed);
    if (top < bottom) return entry;
    if (top > bottom || !ccr_cas(&deque->top, &top, top + 1)) entry = NULL;
    ccr_store(&deque->bottom, bottom + 1, release); /* pairs with a thief's load */
    return entry;
}

#endif
