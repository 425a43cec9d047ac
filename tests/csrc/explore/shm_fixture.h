/* A shared queue, a log of its records, and the invariants that end every shm scenario. */
#ifndef SHM_FIXTURE_H
#define SHM_FIXTURE_H

#include <string.h>

#include "shm/shm_queue.h"
#include "shm_model.h"

enum { MAX_RECORDS = 256, MAX_RECORD_SIZE = 8192, MAX_PROCESSES = 5 };

typedef struct {
    uint64_t size;
    ccr_shm_ticket ticket;
    bool is_put, is_delivered, is_withdrawn, is_being_withdrawn;
} record;

typedef struct {
    bool is_active, is_waiting, has_died;
    ccr_shm_condition condition; /* while `is_waiting` */
    uint64_t last_sequence;      /* of the last take that returned */
    void (*body)(int);
    int argument;
} process;

static struct {
    ccr_shm_queue queue;
    record records[MAX_RECORDS];
    process processes[MAX_PROCESSES];
    int record_count;
    bool has_death;
} test;

static ccr_shm_queue *const queue = &test.queue;

static process *get_process(void) { return &test.processes[get_thread_index()]; }

/* The payload of each record is a different window of one pseudorandom array. */
static unsigned char *get_payload(const record *item) {
    static unsigned char bytes[MAX_RECORDS + MAX_RECORD_SIZE];
    static uint32_t state;
    if (!state) {
        for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = (state = state * 69069 + 1) >> 24;
    }
    return &bytes[item - test.records];
}

static void handle_death(void) {
    test.has_death = get_process()->has_died = true;
    get_process()->is_active = false;
    release_held_locks();
}

/* The clock is stopped, so that only `settle_processes` ends a sleep whose wake-up was lost. */
static void set_up(uint64_t max_length) {
    memset(&test, 0, sizeof test);
    reset_model();
    stop_clock();
    allow_deaths(handle_death);
    CHECK(ccr_shm_create(queue, 0, max_length));
}

static void run_process(void *argument) {
    process *self = argument;
    self->body(self->argument);
    self->is_active = false;
}

static void start_process(void (*body)(int), int argument) {
    process *self = &test.processes[1];
    while (self->body) self++;
    *self = (process){.is_active = true, .body = body, .argument = argument};
    start_thread(run_process, self);
}

static void wait_for_condition(ccr_shm_condition condition) {
    get_process()->condition = condition;
    get_process()->is_waiting = true;
    ccr_shm_wait(queue, condition, CCR_NEVER);
    get_process()->is_waiting = false;
}

static record *create_record(uint64_t size) {
    CHECK(test.record_count < MAX_RECORDS && size <= MAX_RECORD_SIZE);
    test.records[test.record_count].size = size;
    return &test.records[test.record_count++];
}

static ccr_shm_status try_put(record *item) {
    struct iovec part = {get_payload(item), item->size};
    ccr_shm_status status = ccr_shm_put(queue, &part, 1, CCR_NEVER, &item->ticket);
    item->is_put = status == CCR_SHM_OK;
    return status;
}

static record *put_record(uint64_t size) {
    record *item = create_record(size);
    ccr_shm_status status;
    while ((status = try_put(item)) == CCR_SHM_AGAIN) wait_for_condition(CCR_SHM_HAS_FREE_SLOT);
    CHECK(status == CCR_SHM_OK);
    return item;
}

/* A producer that died before its commit has left a ticket that a later put repeats, so the latest
 * ticket is identified by the payload. */
static record *find_record(uint64_t sequence, struct iovec buffer) {
    for (record *item = test.records; item < test.records + test.record_count; item++) {
        if (item->ticket.sequence == sequence && item->size == buffer.iov_len &&
            memcmp(buffer.iov_base, get_payload(item), item->size) == 0) {
            return item;
        }
    }
    fail("corrupt record: sequence %d", (int)sequence);
}

/* Returns NULL if the queue is empty. A process's taker is its thread index. */
static record *try_take(void) {
    unsigned char bytes[MAX_RECORD_SIZE];
    struct iovec buffer = {bytes, sizeof bytes};
    uint64_t sequence;
    ccr_shm_status status = ccr_shm_take(queue, &buffer, get_thread_index(), CCR_NEVER, &sequence);
    if (status == CCR_SHM_AGAIN) return NULL;
    if (status != CCR_SHM_OK) fail("corrupt record: status %d", status);
    record *item = find_record(sequence, buffer);
    CHECK(!item->is_delivered && !item->is_withdrawn);
    CHECK(sequence > get_process()->last_sequence);
    get_process()->last_sequence = sequence;
    item->is_delivered = true;
    return item;
}

static void take_records(int count) {
    for (int i = 0; i < count; i++) {
        while (!try_take()) wait_for_condition(CCR_SHM_HAS_ITEM);
    }
}

static bool withdraw_record(record *item) {
    item->is_being_withdrawn = true;
    item->is_withdrawn = ccr_shm_withdraw(queue, item->ticket, CCR_NEVER) == CCR_SHM_OK;
    item->is_being_withdrawn = false;
    CHECK(!(item->is_withdrawn && item->is_delivered));
    return item->is_withdrawn;
}

static bool has_blocked_process(void) {
    for (process *other = test.processes; other < test.processes + MAX_PROCESSES; other++) {
        if (other->is_active && (!other->is_waiting || ccr_shm_is_met(queue, other->condition))) {
            return true;
        }
    }
    return false;
}

/* Every process must end, or wait for a condition that is false. Only a death may make that take
 * a recheck period. */
static void settle_processes(void) {
    wait_until_quiescent();
    for (int period_count = 0; has_blocked_process(); period_count++) {
        if (!test.has_death) fail("lost wake-up");
        if (period_count == 2) fail("blocked survivor");
        expire_deadlines();
        wait_until_quiescent();
    }
    kill_threads();
}

/* Each receipt is for the taker's last record, which is undelivered only if the taker died. */
static void check_deliveries(void) {
    int counts[MAX_RECORDS + 1] = {0}; /* by sequence */
    for (int taker = 1; taker < CCR_SHM_MAX_TAKERS && test.processes[taker].body; taker++) {
        uint64_t sequence;
        CHECK(ccr_shm_get_receipt(queue, taker, 0, &sequence) == CCR_SHM_OK);
        if (sequence == test.processes[taker].last_sequence) continue;
        CHECK(test.processes[taker].has_died && sequence > test.processes[taker].last_sequence);
        counts[sequence]++;
    }
    uint64_t head_count = ccr_shm_get_head_count(queue);
    for (record *item = test.records; item < test.records + test.record_count; item++) {
        CHECK(!item->is_put || item->ticket.sequence <= head_count);
        counts[item->ticket.sequence] += item->is_delivered + item->is_withdrawn;
    }
    for (record *item = test.records; item < test.records + test.record_count; item++) {
        if (item->is_being_withdrawn && !counts[item->ticket.sequence]) {
            counts[item->ticket.sequence] = 1;
        }
    }
    for (uint64_t sequence = 1; sequence <= head_count; sequence++) CHECK(counts[sequence] == 1);
}

/* A trim keeps the step of the tail's header, which is not counted as excess. */
static void check_excess_bytes(void) {
    uint64_t committed_bytes = count_committed_bytes(ccr_shm_get_ring_capacity(1));
    CHECK(committed_bytes <= ccr_shm_count_excess_bytes(queue) + CCR_SHM_COMMIT_STEP);
}

static void tear_down(void) {
    settle_processes();
    while (try_take()) continue;
    check_deliveries();
    check_excess_bytes();
    if (ccr_shm_count_excess_bytes(queue) > 0) {
        CHECK(ccr_shm_trim(queue) && ccr_shm_count_excess_bytes(queue) == 0);
        check_excess_bytes();
    }
    if (queue->shared->max_length <= 2) {
        for (uint64_t i = 0; i < queue->shared->max_length; i++) {
            CHECK(try_put(create_record(8)) == CCR_SHM_OK);
        }
        CHECK(try_put(create_record(8)) == CCR_SHM_AGAIN);
    }
    reset_model();
}

#endif
