#include "base/spinlock.h"

#include "base/os.h"

enum { PAUSES_BEFORE_YIELD = 64, YIELDS_BEFORE_SLEEP = 16 };

void ccr_backoff(unsigned *tries) {
    if (*tries < PAUSES_BEFORE_YIELD) {
        ccr_pause();
    } else if (*tries < PAUSES_BEFORE_YIELD + YIELDS_BEFORE_SLEEP) {
        ccr_os_yield();
    } else {
        ccr_os_sleep_briefly(); /* yielding never reaches a thread of lower priority */
    }
    ++*tries;
}

void ccr_lock_acquire_contended(ccr_lock *lock) {
    unsigned tries = 0;
    do {
        ccr_backoff(&tries);
    } while (ccr_load(lock, relaxed) || ccr_exchange(lock, true));
}
