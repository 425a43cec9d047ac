/* The shared queue. Any process may die before any step, and shm_fixture.h has the invariants. */
#include <errno.h>

#include "shm_fixture.h"

#define UNBOUNDED UINT64_MAX

/* The first ring holds 4096 bytes: three MEDIUM records. A LARGE one starts in the second ring. */
enum { SMALL = 8, MEDIUM = 1200, LARGE = 2000 };

static void put_one(int size) { put_record(size); }

static void put_two(int size) {
    put_record(size);
    put_record(size);
}

static void shm_producers_against_a_consumer(void) {
    set_up(UNBOUNDED);
    start_process(take_records, 2);
    start_process(put_one, SMALL);
    start_process(put_one, MEDIUM);
    tear_down();
}

static void shm_puts_wake_two_consumers(void) {
    set_up(UNBOUNDED);
    for (int i = 0; i < 2; i++) {
        start_process(take_records, 1);
        wait_until_quiescent();
    }
    start_process(put_two, SMALL);
    tear_down();
}

static void shm_takes_wake_two_producers(void) {
    set_up(2);
    put_two(SMALL);
    for (int i = 0; i < 2; i++) {
        start_process(put_one, SMALL);
        wait_until_quiescent();
    }
    start_process(take_records, 2);
    tear_down();
}

static void shm_one_slot_is_reused(void) {
    set_up(1);
    start_process(take_records, 2);
    start_process(put_two, MEDIUM);
    tear_down();
}

/* Each put wraps or moves to a larger ring, depending on how far the consumer is. */
static void shm_wrap_and_growth_against_takes(void) {
    set_up(UNBOUNDED);
    for (int i = 0; i < 3; i++) put_record(MEDIUM);
    start_process(take_records, 4);
    start_process(put_two, MEDIUM - 100);
    tear_down();
}

static void trim_queue(int unused) {
    (void)unused;
    ccr_shm_trim(queue);
}

static void shm_trim_against_put_and_take(void) {
    set_up(UNBOUNDED);
    put_record(LARGE);
    start_process(take_records, 1);
    start_process(trim_queue, 0);
    start_process(put_one, choose_value(2) ? LARGE : SMALL);
    tear_down();
}

static void withdraw_and_put(int index) {
    withdraw_record(&test.records[index]);
    put_record(SMALL);
}

static void shm_withdraw_against_take(void) {
    set_up(2);
    put_two(SMALL);
    start_process(take_records, 2);
    start_process(withdraw_and_put, choose_value(2));
    tear_down();
}

static void shm_receipts_of_two_takers(void) {
    set_up(UNBOUNDED);
    for (int i = 0; i < 4; i++) put_record(SMALL);
    start_process(take_records, 2);
    start_process(take_records, 2);
    tear_down();
}

static void wait_until_met(int condition) {
    while (!ccr_shm_is_met(queue, condition)) wait_for_condition(condition);
}

static void shm_a_put_wakes_every_watcher(void) {
    set_up(UNBOUNDED);
    for (int i = 0; i < 2; i++) start_process(wait_until_met, CCR_SHM_HAS_WATCHED_ITEM);
    start_process(put_one, SMALL);
    tear_down();
}

static void mark_one_done(int unused) {
    (void)unused;
    CHECK(ccr_shm_mark_done(queue));
}

static void shm_the_last_done_wakes_a_joiner(void) {
    set_up(UNBOUNDED);
    put_two(SMALL);
    start_process(wait_until_met, CCR_SHM_IS_ALL_DONE);
    for (int i = 0; i < 2; i++) start_process(mark_one_done, 0);
    settle_processes();
    CHECK(test.has_death || !ccr_shm_mark_done(queue));
    tear_down();
}

/* One process, against a list as the model. */

enum { SEED_COUNT = 3000, OPERATION_COUNT = 120 };

static uint64_t random_state;

static int generate_random_below(int limit) {
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (int)((random_state >> 33) % (uint64_t)limit);
}

/* Most sizes put a header at or next to the boundary of a step, a ring or another record. */
static uint64_t generate_size(int max_size) {
    int size = generate_random_below(generate_random_below(8) ? max_size : MAX_RECORD_SIZE - 256);
    if (generate_random_below(4) == 0) return size;
    return size / 256 * 256 + 224 + 16 * generate_random_below(3);
}

static void shm_random_operations_match_a_list(void) {
    random_state = choose_value(SEED_COUNT);
    set_up(UNBOUNDED);
    record *list[OPERATION_COUNT];
    int head = 0, tail = 0, max_size = 256 << generate_random_below(5);
    int put_percentage = 25 + generate_random_below(25);
    for (int i = 0; i < OPERATION_COUNT; i++) {
        int percentile = generate_random_below(100);
        if (percentile < put_percentage) {
            set_commit_failure(generate_random_below(8) == 0);
            list[tail] = create_record(generate_size(max_size));
            ccr_shm_status status = try_put(list[tail]);
            CHECK(status == CCR_SHM_OK || (status == CCR_SHM_FAILED && errno == ENOSPC));
            tail += status == CCR_SHM_OK;
        } else if (percentile < 85) {
            while (head < tail && list[head]->is_withdrawn) head++;
            CHECK(try_take() == (head < tail ? list[head++] : NULL));
        } else if (percentile < 95) {
            CHECK(ccr_shm_trim(queue) == (head == tail));
        } else if (tail > 0) {
            int index = generate_random_below(tail);
            if (!list[index]->is_withdrawn) CHECK(withdraw_record(list[index]) == (index >= head));
        }
        CHECK(ccr_shm_get_length(queue) == (uint64_t)(tail - head));
        check_excess_bytes();
    }
    tear_down();
}

const scenario shm_scenarios[] = {
    SCENARIO(shm_producers_against_a_consumer, 2),
    SCENARIO(shm_puts_wake_two_consumers, 3),
    SCENARIO(shm_takes_wake_two_producers, 2),
    SCENARIO(shm_one_slot_is_reused, 2),
    SCENARIO(shm_wrap_and_growth_against_takes, 2),
    SCENARIO(shm_trim_against_put_and_take, 2),
    SCENARIO(shm_withdraw_against_take, 2),
    SCENARIO(shm_receipts_of_two_takers, 3),
    SCENARIO(shm_a_put_wakes_every_watcher, 2),
    SCENARIO(shm_the_last_done_wakes_a_joiner, 2),
    SCENARIO(shm_random_operations_match_a_list, 0),
    {0},
};
