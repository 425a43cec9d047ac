#include "scheduler/deque.h"

#include "base/alloc.h"
#include "base/spinlock.h"

enum { INITIAL_RING_SIZE = CCR_CAPACITY(256) };

static void replace_ring(ccr_deque *deque, ccr_ring *ring) {
    /* Exchange then load, paired with a thief's increment then load: either the thief is counted,
     * or it sees the new ring. */
    ccr_ring *old = ccr_exchange(&deque->ring, ring);
    for (unsigned tries = 0; ccr_load(&deque->thief_count, seq_cst) > 0;) ccr_backoff(&tries);
    ccr_free(old);
}

bool ccr_deque_grow(ccr_deque *deque) {
    ccr_ring *old = ccr_load(&deque->ring, relaxed);
    int64_t size = old ? 2 * (old->mask + 1) : INITIAL_RING_SIZE;
    ccr_ring *ring = ccr_alloc_zeroed(sizeof *ring + (size_t)size * sizeof ring->cells[0]);
    if (!ring) return false;
    ring->mask = size - 1;
    int64_t bottom = ccr_load(&deque->bottom, relaxed);
    for (int64_t i = ccr_load(&deque->top, seq_cst); old && i < bottom; i++) {
        void *entry = ccr_load(&old->cells[i & old->mask], relaxed);
        ccr_store(&ring->cells[i & ring->mask], entry, relaxed);
    }
    replace_ring(deque, ring);
    return true;
}

void ccr_deque_trim(ccr_deque *deque, bool force) {
    ccr_ring *ring = ccr_load(&deque->ring, relaxed);
    if (ring && (force || (ring->mask >= INITIAL_RING_SIZE && ccr_deque_size(deque) == 0))) {
        replace_ring(deque, NULL);
    }
}

void *ccr_deque_steal(ccr_deque *deque) {
    int64_t top = ccr_load(&deque->top, seq_cst); /* pairs with the store and load in pop */
    if (top >= ccr_load(&deque->bottom, seq_cst)) return NULL;
    ccr_fetch_add(&deque->thief_count, 1);
    ccr_ring *ring = ccr_load(&deque->ring, seq_cst);
    void *entry = ring ? ccr_load(&ring->cells[top & ring->mask], relaxed) : NULL;
    ccr_fetch_add(&deque->thief_count, -1);
    return entry && ccr_cas(&deque->top, &top, top + 1) ? entry : NULL;
}
