/* An event count in shared memory: a futex word with an epoch, and a bit that a sleeper sets.
 *
 * A sleeper sets the bit and then checks its condition; a notifier changes the condition and then
 * reads the bit. A sleeper that dies costs one system call. A notifier that dies before its call
 * loses that wake-up, so every sleep is limited to CCR_SHM_RECHECK_PERIOD. */
#ifndef CCR_SHM_EVENT_H
#define CCR_SHM_EVENT_H

#include "shm/shm_os.h"

typedef _Atomic uint32_t ccr_shm_event;

enum { CCR_SHM_HAS_SLEEPER = 1 };

/* Sets the bit, with a full barrier. Returns the value to sleep on. */
static inline uint32_t ccr_shm_event_prepare(ccr_shm_event *event) {
    uint32_t state = ccr_load(event, relaxed);
    while (!ccr_cas(event, &state, state | CCR_SHM_HAS_SLEEPER)) continue;
    return state | CCR_SHM_HAS_SLEEPER;
}

static inline void ccr_shm_event_sleep(ccr_shm_event *event, uint32_t state, ccr_time deadline) {
    ccr_time recheck_time = ccr_now() + CCR_SHM_RECHECK_PERIOD;
    ccr_shm_futex_wait(event, state, deadline < recheck_time ? deadline : recheck_time);
}

/* Call after a sequentially consistent store. Adding 1 clears the bit and advances the epoch. If
 * `thread_count` leaves sleepers, the woken thread must set the bit again. */
static inline void ccr_shm_event_notify(ccr_shm_event *event, int thread_count) {
    uint32_t state = ccr_load(event, seq_cst); /* pairs with ccr_shm_event_prepare */
    if ((state & CCR_SHM_HAS_SLEEPER) && ccr_cas(event, &state, state + 1)) {
        ccr_shm_futex_wake(event, thread_count);
    }
}

#endif
