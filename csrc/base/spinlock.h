/* Backoff for spin waits, and the spin lock. */
#ifndef CCR_SPINLOCK_H
#define CCR_SPINLOCK_H

#include "base/atomics.h"

/* Waits for a thread that is a few instructions from done. The delay grows with `*tries`. */
void ccr_backoff(unsigned *tries);

/* The holder only updates pointers: it never blocks, runs Python or attaches to the interpreter. */
typedef _Atomic bool ccr_lock;

void ccr_lock_acquire_contended(ccr_lock *lock);

static inline void ccr_lock_acquire(ccr_lock *lock) {
    if (CCR_UNLIKELY(ccr_exchange(lock, true))) ccr_lock_acquire_contended(lock);
}

static inline void ccr_lock_acquire_unless_gil(ccr_lock *lock) {
    if (!ccr_is_gil_protected()) ccr_lock_acquire(lock);
}

static inline void ccr_lock_release(ccr_lock *lock) {
    ccr_store(lock, false, release); /* pairs with the next holder's exchange */
}

#endif
