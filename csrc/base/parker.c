#include "base/parker.h"

enum { POLLS_PER_CLOCK_READ = 8, MAX_SKIPPED_ATTEMPTS = 256, MAX_SKIPPED_YIELDS = 1 << 16 };

#define SPIN_TIME (50 * CCR_MICROSECOND)
#define MAX_YIELD_TIME (500 * CCR_MICROSECOND)
#define GIL_SPIN_TIME (10 * CCR_MICROSECOND)

/* Exponential backoff for spinning or yielding: each is attempted less often while it fails. */
typedef struct {
    unsigned penalty; /* grows with each consecutive failure */
    unsigned skip_count;
} backoff_state;

static _Thread_local struct {
    backoff_state spinning, yielding;
    bool succeeded; /* the last spin succeeded, so the waker runs on another core */
    bool has_one_cpu;
} spin_state;

/* A hint, so all accesses are relaxed. */
static _Alignas(CCR_CACHE_LINE) _Atomic bool gil_held;

static bool spin_until(ccr_time duration, bool (*ready)(void *), void *argument) {
    if (ready(argument)) return true;
    ccr_time deadline = ccr_now() + duration;
    do {
        for (int i = 0; i < POLLS_PER_CLOCK_READ; i++) {
            ccr_pause();
            if (ready(argument)) return true;
        }
    } while (ccr_now() < deadline);
    return false;
}

static bool should_attempt(backoff_state *backoff) {
    if (backoff->skip_count == 0) return true;
    backoff->skip_count--;
    return false;
}

static bool update_backoff(backoff_state *backoff, bool succeeded) {
    if (succeeded) {
        backoff->penalty /= 2;
    } else {
        backoff->skip_count = backoff->penalty;
        if (backoff->penalty < MAX_SKIPPED_ATTEMPTS) backoff->penalty = 2 * backoff->penalty + 1;
    }
    return succeeded;
}

/* If the awaited thread shares this core, a yield runs it and saves it a futex wake. An unrelated
 * thread may get a whole time slice instead, so after a slow yield, one yield is skipped for each
 * microsecond that elapsed. */
static bool yield_and_poll(bool (*ready)(void *), void *argument) {
    ccr_time start_time = ccr_now();
    ccr_os_yield();
    bool is_ready = update_backoff(&spin_state.yielding, ready(argument));
    ccr_time elapsed = ccr_now() - start_time;
    if (elapsed > MAX_YIELD_TIME) {
        ccr_time skips = elapsed / CCR_MICROSECOND;
        spin_state.yielding.skip_count = skips < MAX_SKIPPED_YIELDS ? skips : MAX_SKIPPED_YIELDS;
    }
    return is_ready;
}

bool ccr_spin_is_skipped(void) {
    if (spin_state.spinning.skip_count == 0 || spin_state.yielding.skip_count == 0) return false;
    spin_state.spinning.skip_count--;
    spin_state.yielding.skip_count--;
    return true;
}

bool ccr_last_spin_succeeded(void) { return spin_state.succeeded; }

/* On one CPU a spin succeeds only by being preempted, which would keep the penalty low. So after a
 * failure the affinity is read, and a confined thread fails each attempt without spinning. */
static bool attempt_spin(bool (*ready)(void *), void *argument) {
    bool succeeded = !spin_state.has_one_cpu && spin_until(SPIN_TIME, ready, argument);
    if (!succeeded) spin_state.has_one_cpu = ccr_os_has_one_cpu();
    return update_backoff(&spin_state.spinning, succeeded);
}

bool ccr_spin(bool (*ready)(void *), void *argument) {
    spin_state.succeeded = should_attempt(&spin_state.spinning) && attempt_spin(ready, argument);
    return spin_state.succeeded ||
           (should_attempt(&spin_state.yielding) && yield_and_poll(ready, argument));
}

static bool has_token(void *parker) { return ccr_has_token(parker); }

bool ccr_park(ccr_parker *parker, ccr_time deadline) {
    uint32_t state = CCR_PARKER_EMPTY;
    if (!has_token(parker) && ccr_cas(&parker->state, &state, CCR_PARKER_SLEEPING)) {
        ccr_os_wait(&parker->state, CCR_PARKER_SLEEPING, deadline);
    }
    /* Pairs with ccr_unpark's exchange. */
    return ccr_exchange(&parker->state, CCR_PARKER_EMPTY) == CCR_PARKER_TOKEN;
}

bool ccr_spin_then_park(ccr_parker *parker, ccr_time deadline) {
    ccr_spin(has_token, parker);
    return ccr_park(parker, deadline);
}

void ccr_unpark(ccr_parker *parker) {
    uint32_t state = ccr_exchange(&parker->state, CCR_PARKER_TOKEN);
    if (state == CCR_PARKER_SLEEPING) ccr_os_wake(&parker->state);
}

void ccr_set_gil_held_hint(bool held) { ccr_store(&gil_held, held, relaxed); }

static bool is_gil_free(void *unused) {
    (void)unused;
    return !ccr_load(&gil_held, relaxed);
}

void ccr_spin_until_gil_free(void) {
    if (spin_state.succeeded) spin_until(GIL_SPIN_TIME, is_gil_free, NULL);
}
