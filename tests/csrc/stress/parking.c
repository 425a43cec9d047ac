/* Parking and the spin lock: no token is lost or spurious, and each one publishes prior writes. */
#include "base/parker.h"
#include "harness.h"

enum { ITERATIONS = 40 };

/* The POSIX path wakes every second by itself, so there a lost wake-up only makes parking slow. One
 * such delay could be a stalled machine; several are not. */
static counter slow_parks;

static void take_token(ccr_parker *parker) {
    ccr_time start_time = ccr_now();
    for (bool taken = false; !taken;) {
        ccr_time deadline =
            is_one_in(4) ? ccr_now() + generate_random_below(50) * CCR_MICROSECOND : CCR_NEVER;
        taken = is_one_in(4) ? ccr_spin_then_park(parker, deadline) : ccr_park(parker, deadline);
    }
    if (ccr_now() - start_time > 900 * CCR_MILLISECOND) CHECK(add_to_counter(&slow_parks, 1) < 8);
}

typedef struct {
    ccr_parker parkers[4];
    int size, pass_count;
} ring;

static void pass_token(void *shared, int index) {
    ring *test = shared;
    for (int iteration = 0; iteration < ITERATIONS; iteration++) {
        take_token(&test->parkers[index]);
        CHECK(test->pass_count++ == iteration * test->size + index);
        ccr_unpark(&test->parkers[(index + 1) % test->size]);
    }
}

static void a_token_circulates_in_order(void) {
    ring test = {.size = 2 + generate_random_below(3)};
    thread_group threads = {0};
    start_threads(&threads, test.size, pass_token, &test);
    ccr_unpark(&test.parkers[0]);
    join_threads(&threads);
    CHECK(test.pass_count == ITERATIONS * test.size);
}

static void unpark_each(void *shared, int index) {
    (void)index;
    _Atomic(ccr_parker *) *mailbox = shared;
    for (int iteration = 0; iteration < ITERATIONS; iteration++) {
        ccr_parker *parker;
        for (unsigned tries = 0; !(parker = atomic_exchange(mailbox, NULL));) ccr_backoff(&tries);
        ccr_unpark(parker);
    }
}

static void a_parker_may_be_freed_once_its_token_is_taken(void) {
    _Atomic(ccr_parker *) mailbox = NULL;
    thread_group threads = {0};
    start_threads(&threads, 1, unpark_each, &mailbox);
    for (int iteration = 0; iteration < ITERATIONS; iteration++) {
        ccr_parker *parker = allocate_zeroed(sizeof *parker);
        atomic_store(&mailbox, parker);
        take_token(parker);
        free(parker);
    }
    join_threads(&threads);
}

static void tokens_do_not_accumulate_and_a_deadline_ends_a_park(void) {
    ccr_parker parker = {0};
    ccr_unpark(&parker);
    ccr_unpark(&parker);
    CHECK(ccr_park(&parker, 0));
    CHECK(!ccr_park(&parker, 0));
    int sleeps = 0;
    for (ccr_time deadline = ccr_now() + 2 * CCR_MILLISECOND; ccr_now() < deadline; sleeps++) {
        CHECK(!ccr_park(&parker, deadline));
    }
    CHECK(sleeps < 10); /* it may return early, but it does not poll */
}

typedef struct {
    ccr_lock lock;
    int total;
} locked_counter;

static void count_under_lock(void *shared, int index) {
    (void)index;
    locked_counter *test = shared;
    for (int iteration = 0; iteration < ITERATIONS; iteration++) {
        ccr_lock_acquire(&test->lock);
        int total = test->total;
        inject_jitter();
        test->total = total + 1;
        ccr_lock_release(&test->lock);
    }
}

static void the_lock_is_mutually_exclusive(void) {
    locked_counter test = {0};
    thread_group threads = {0};
    start_threads(&threads, 3, count_under_lock, &test);
    join_threads(&threads);
    CHECK(test.total == 3 * ITERATIONS);
}

int main(void) {
    RUN(tokens_do_not_accumulate_and_a_deadline_ends_a_park, 10);
    /* Repeat after a slow park. */
    for (int previous_count = -1; previous_count < load_counter(&slow_parks);) {
        previous_count = load_counter(&slow_parks);
        RUN(a_token_circulates_in_order, 250);
    }
    RUN(a_parker_may_be_freed_once_its_token_is_taken, 100);
    RUN(the_lock_is_mutually_exclusive, 50);
}
