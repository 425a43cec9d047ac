/* Helpers for the stress programs. Each program is one file that includes this header once.
 *
 * A scenario is one short round, repeated with new objects and random parameters for a fixed time.
 * So a busy machine runs fewer rounds instead of taking longer, and teardown is tested as often as
 * traffic. A lost wake-up is a round that never ends, which SIGALRM turns into a failure.
 *
 * The bookkeeping uses relaxed atomics: only the code under test may order one thread after
 * another. STRESS_SCALE in the environment multiplies every scenario's duration.
 */
#ifndef HARNESS_H
#define HARNESS_H

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/os.h"
#include "base/spinlock.h"

#ifndef TIMEOUT
#define TIMEOUT 20 /* seconds for one round; only a hung round reaches it */
#endif

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define RUN(scenario, milliseconds) run_scenario(#scenario, scenario, milliseconds)

static inline _Noreturn void fail(const char *file, int takers, const char *condition) {
    fprintf(stderr, "%s:%d: failed: %s\n", file, takers, condition);
    abort();
}

static inline int generate_random_below(int limit) {
    static _Thread_local uint64_t state;
    if (!state) state = (uint64_t)ccr_now() ^ (uintptr_t)&state;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (int)((state >> 33) % (uint64_t)limit);
}

static inline bool is_one_in(int denominator) { return generate_random_below(denominator) == 0; }

static _Atomic int jitter_period; /* 0 in the rounds that run at full speed */

void inject_jitter(void) {
    int denominator = atomic_load_explicit(&jitter_period, memory_order_relaxed);
    if (!denominator || !is_one_in(denominator)) return;
    if (is_one_in(4)) {
        ccr_os_sleep_briefly();
    } else {
        ccr_os_yield();
    }
}

static inline void run_scenario(const char *name, void (*scenario)(void), int milliseconds) {
    const char *scale = getenv("STRESS_SCALE");
    ccr_time end = ccr_now() + milliseconds * CCR_MILLISECOND * (scale ? atoi(scale) : 1);
    int rounds = 0;
    fprintf(stderr, "%s: ", name);
    do {
        alarm(TIMEOUT);
        atomic_store(&jitter_period, is_one_in(4) ? 0 : 8 << generate_random_below(5));
        scenario();
        rounds++;
    } while (ccr_now() < end);
    fprintf(stderr, "%d rounds\n", rounds);
}

static inline void *allocate_zeroed(size_t size) {
    void *memory = calloc(1, size);
    CHECK(memory);
    return memory;
}

/* Counters. */

typedef _Atomic int counter;

/* Returns the previous value. */
static inline int add_to_counter(counter *count, int amount) {
    return atomic_fetch_add_explicit(count, amount, memory_order_relaxed);
}

static inline int load_counter(counter *count) {
    return atomic_load_explicit(count, memory_order_relaxed);
}

static inline void wait_for_count(counter *count, int minimum) {
    for (unsigned tries = 0; load_counter(count) < minimum;) ccr_backoff(&tries);
}

/* Threads. A thread_group starts zeroed, and any thread may add to it. */

enum { MAX_GROUP_SIZE = 256 };

typedef struct {
    void (*body)(void *, int);
    void *shared;
    int index;
    pthread_t thread;
} group_thread;

typedef struct {
    counter size;
    _Atomic(group_thread *) members[MAX_GROUP_SIZE];
} thread_group;

static inline void *run_group_thread(void *argument) {
    group_thread *member = argument;
    member->body(member->shared, member->index);
    return NULL;
}

/* Runs `body(shared, index)` on `count` new threads. */
static inline void start_threads(thread_group *threads, int count, void (*body)(void *, int),
                                 void *shared) {
    for (int index = 0; index < count; index++) {
        group_thread *member = allocate_zeroed(sizeof *member);
        *member = (group_thread){.body = body, .shared = shared, .index = index};
        int slot = add_to_counter(&threads->size, 1);
        CHECK(slot < MAX_GROUP_SIZE);
        CHECK(pthread_create(&member->thread, NULL, run_group_thread, member) == 0);
        atomic_store(&threads->members[slot], member);
    }
}

static inline void join_threads(thread_group *threads) {
    for (int slot = 0; slot < load_counter(&threads->size); slot++) {
        group_thread *member;
        while (!(member = atomic_load(&threads->members[slot]))) ccr_os_yield();
        CHECK(pthread_join(member->thread, NULL) == 0);
        free(member);
    }
}

/* Items. Each is non-atomic heap memory, so the sanitizers detect one that is unsafely published,
 * delivered twice or lost. A delivery_log, which starts zeroed, detects the last two without
 * them. */

enum { MAX_SENDERS = 4, MAX_ITEMS = 512 };

typedef struct {
    int sender, number;
} message;

typedef struct {
    counter sent[MAX_SENDERS], received[MAX_SENDERS];
    counter seen[MAX_SENDERS][MAX_ITEMS];
} delivery_log;

static inline message *to_message(uint64_t item) { return (message *)(uintptr_t)item; }

/* A sender's items are numbered from 0. */
static inline uint64_t create_item(delivery_log *log, int sender) {
    message *item = allocate_zeroed(sizeof *item);
    *item = (message){sender, add_to_counter(&log->sent[sender], 1)};
    CHECK(item->number < MAX_ITEMS);
    return (uintptr_t)item;
}

/* Frees the sender's latest item, which the queue rejected. */
static inline void discard_item(delivery_log *log, uint64_t item) {
    add_to_counter(&log->sent[to_message(item)->sender], -1);
    free(to_message(item));
}

static inline message receive_item(delivery_log *log, uint64_t item) {
    message received = *to_message(item);
    free(to_message(item));
    CHECK(add_to_counter(&log->seen[received.sender][received.number], 1) == 0);
    add_to_counter(&log->received[received.sender], 1);
    return received;
}

static inline void wait_for_delivery(delivery_log *log, int sender) {
    wait_for_count(&log->received[sender], load_counter(&log->sent[sender]));
}

static inline void check_all_received(delivery_log *log) {
    for (int sender = 0; sender < MAX_SENDERS; sender++) {
        CHECK(load_counter(&log->received[sender]) == load_counter(&log->sent[sender]));
    }
}

/* The next item numbers that one taker may get from one queue. Starts zeroed. A filter takes even
 * numbers early, so it changes only the order between even and odd numbers. */
typedef struct {
    int next[MAX_SENDERS][2];
} order_tracker;

static inline void check_order(order_tracker *order, message received, bool filtered) {
    int *next = order->next[received.sender];
    CHECK(received.number >= next[received.number % 2]);
    next[received.number % 2] = received.number + 1;
    if (!filtered && next[(received.number + 1) % 2] < received.number) {
        next[(received.number + 1) % 2] = received.number;
    }
}

#endif
