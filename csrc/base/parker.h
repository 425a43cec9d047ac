/* Parking and unparking one thread, and the adaptive spin that often avoids the system call. */
#ifndef CCR_PARKER_H
#define CCR_PARKER_H

#include "base/os.h"

/* Holds at most one token. One thread parks on it; any thread may unpark. Starts zeroed. */
typedef struct {
    _Atomic uint32_t state;
} ccr_parker;

enum { CCR_PARKER_EMPTY, CCR_PARKER_TOKEN, CCR_PARKER_SLEEPING };

static inline bool ccr_has_token(ccr_parker *parker) {
    return ccr_load(&parker->state, acquire) == CCR_PARKER_TOKEN; /* pairs with ccr_unpark */
}

/* Consumes the token, waiting for it until `deadline`. May return false early, as on a signal. */
bool ccr_park(ccr_parker *parker, ccr_time deadline);
/* Calls ccr_spin, then ccr_park. */
bool ccr_spin_then_park(ccr_parker *parker, ccr_time deadline);
/* Sets the token. `parker` may be freed as soon as the token has been consumed. */
void ccr_unpark(ccr_parker *parker);

/* Parks without a deadline, and repeats after an early return. */
static inline void ccr_park_until_token(ccr_parker *parker) {
    while (!ccr_park(parker, CCR_NEVER)) continue;
}

/* Polls `ready` for about the cost of a park and an unpark, then yields once. A thread skips most
 * attempts of either step while that step keeps failing, as spinning does on a single core. */
bool ccr_spin(bool (*ready)(void *), void *argument);
/* Returns true if this thread's last spin succeeded without yielding. */
bool ccr_last_spin_succeeded(void);
/* Returns true, and counts the skip, if backoff would skip this spin. For a caller that must do
 * work before it spins. */
bool ccr_spin_is_skipped(void);

/* Acquiring a held GIL sleeps in the kernel, and the waker is often about to release the GIL. So
 * threads record when they acquire and release it, and a woken thread first spins briefly. */
void ccr_set_gil_held_hint(bool held);
void ccr_spin_until_gil_free(void);

#endif
