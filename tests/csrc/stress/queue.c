/* The port queue: pushes and pops race with the capacity limit, close, head locks and filters. */
#include "port/queue.h"

#include "harness.h"

typedef struct {
    ccr_queue queue;
    delivery_log log;
    int items_per_sender;
} fixture;

static fixture *set_up(int64_t capacity) {
    fixture *test = allocate_zeroed(sizeof *test);
    test->queue.capacity = capacity;
    test->items_per_sender = 1 + generate_random_below(150);
    return test;
}

static void tear_down(fixture *test) {
    check_all_received(&test->log);
    CHECK(ccr_queue_length(&test->queue) == 0);
    ccr_queue_destroy(&test->queue);
    free(test);
}

static void push_all(void *shared, int sender) {
    fixture *test = shared;
    for (int i = 0; i < test->items_per_sender; i++) {
        ccr_word item = create_item(&test->log, sender);
        ccr_status status;
        for (unsigned tries = 0; (status = ccr_queue_push(&test->queue, item)) == CCR_AGAIN;) {
            CHECK(test->queue.capacity != CCR_UNBOUNDED);
            ccr_backoff(&tries);
        }
        if (status != CCR_OK) {
            CHECK(status == CCR_CLOSED && ccr_queue_is_closed(&test->queue));
            discard_item(&test->log, item);
            return;
        }
        int64_t length = ccr_queue_length(&test->queue);
        CHECK(0 <= length && length <= test->queue.capacity);
    }
}

static void pop_all(void *shared, int index) {
    (void)index;
    fixture *test = shared;
    order_tracker order = {0};
    ccr_word item;
    for (ccr_status status; (status = ccr_queue_pop(&test->queue, &item)) != CCR_CLOSED;) {
        if (status == CCR_OK) check_order(&order, receive_item(&test->log, item), false);
        if (status == CCR_AGAIN) ccr_os_yield();
    }
    CHECK(ccr_queue_length(&test->queue) == 0);
}

/* The items that are peeked under the head lock are the items that are then popped. */
static void pop_under_head_lock(void *shared, int index) {
    (void)index;
    fixture *test = shared;
    ccr_queue *queue = &test->queue;
    order_tracker order = {0};
    for (bool drained = false; !drained; ccr_os_yield()) {
        ccr_entry seen[4];
        ccr_queue_lock(queue);
        bool closed = ccr_queue_is_closed(queue);
        int64_t length = ccr_locked_get_length(queue), count = length < 4 ? length : 4;
        for (int i = 0; i < count; i++) seen[i] = ccr_locked_peek(queue, i);
        if (length > 0 && is_one_in(2)) {
            ccr_time arrival = ccr_locked_get_oldest_arrival(queue);
            CHECK(arrival > 0 && arrival <= ccr_now());
            CHECK(ccr_locked_get_oldest_arrival(queue) == arrival);
        }
        if (is_one_in(3)) count = 0;
        for (int i = 0; i < count; i++) {
            CHECK(i == 0 || seen[i - 1].position < seen[i].position);
            CHECK(ccr_locked_pop(queue) == seen[i].item);
            check_order(&order, receive_item(&test->log, seen[i].item), false);
        }
        ccr_queue_unlock(queue);
        drained = closed && length == 0;
    }
}

/* Releases the head lock between scanning an item and removing it, as a filter does. */
static void remove_even_items(void *shared, int index) {
    (void)index;
    fixture *test = shared;
    ccr_queue *queue = &test->queue;
    order_tracker order = {0};
    uint64_t position = 0;
    for (ccr_status status = CCR_OK; status != CCR_CLOSED;) {
        ccr_entry entry;
        ccr_queue_lock(queue);
        status = ccr_locked_scan(queue, &position, &entry);
        bool accepted = status == CCR_OK && to_message(entry.item)->number % 2 == 0;
        ccr_queue_unlock(queue);
        if (status == CCR_AGAIN) ccr_os_yield();
        if (status != CCR_OK) continue;
        CHECK(entry.position >= position);
        position = entry.position + 1;
        if (!accepted) continue;
        ccr_queue_lock(queue);
        bool removed = ccr_locked_remove(queue, entry.position);
        ccr_queue_unlock(queue);
        if (removed) check_order(&order, receive_item(&test->log, entry.item), true);
    }
}

static void run_race(int locking_taker_count, int filter_count, bool close_early) {
    fixture *test = set_up(is_one_in(2) ? CCR_UNBOUNDED : 1 + generate_random_below(6));
    thread_group pushers = {0}, takers = {0};
    atomic_store(&test->queue.sequencing_count, is_one_in(2));
    if (is_one_in(2)) ccr_queue_record_arrivals(&test->queue);
    start_threads(&takers, 1 + generate_random_below(2), pop_all, test);
    start_threads(&takers, locking_taker_count, pop_under_head_lock, test);
    start_threads(&takers, filter_count, remove_even_items, test);
    start_threads(&pushers, 1 + generate_random_below(3), push_all, test);
    if (is_one_in(2)) ccr_queue_record_arrivals(&test->queue);
    if (close_early) {
        wait_for_count(&test->log.sent[0], generate_random_below(test->items_per_sender));
        ccr_queue_close(&test->queue);
    }
    join_threads(&pushers);
    ccr_queue_close(&test->queue);
    join_threads(&takers);
    tear_down(test);
}

static void each_item_is_popped_once_and_in_order(void) { run_race(0, 0, false); }
static void close_loses_no_accepted_item(void) { run_race(is_one_in(2), is_one_in(2), true); }
static void the_head_lock_excludes_other_takers(void) { run_race(2, 0, false); }
static void filters_race_with_other_takers(void) { run_race(is_one_in(2), 2, false); }

typedef struct {
    ccr_word items[40]; /* each item is its own position */
    int length, visited;
} model;

static int visit_next(ccr_word item, void *argument) {
    model *expected = argument;
    CHECK(expected->visited < expected->length && item == expected->items[expected->visited++]);
    return 0;
}

static ccr_word take_from_model(model *expected, int index) {
    ccr_word item = expected->items[index];
    expected->length--;
    for (int i = index; i < expected->length; i++) expected->items[i] = expected->items[i + 1];
    return item;
}

static void scan_to_random_item(ccr_queue *queue, model *expected) {
    int index = generate_random_below(expected->length);
    ccr_entry entry;
    uint64_t position = 0;
    ccr_queue_lock(queue);
    CHECK(ccr_locked_peek(queue, index).item == expected->items[index]);
    for (int i = 0; i <= index; i++, position = entry.position + 1) {
        CHECK(ccr_locked_scan(queue, &position, &entry) == CCR_OK);
        CHECK(entry.item == expected->items[i] && entry.position == entry.item);
    }
    CHECK(ccr_locked_remove(queue, take_from_model(expected, index)));
    CHECK(!ccr_locked_remove(queue, entry.position));
    ccr_queue_unlock(queue);
}

static void one_thread_sees_an_exact_bounded_list(void) {
    atomic_store(&jitter_period, 0);
    fixture *test = set_up(1 + generate_random_below(40));
    ccr_queue *queue = &test->queue;
    model expected = {0};
    ccr_word added = 0, item;
    for (int step = 0; step < 400 || expected.length > 0; step++) {
        if (step < 400 && generate_random_below(5) < 3) {
            bool has_capacity = expected.length < queue->capacity;
            CHECK(ccr_queue_push(queue, added) == (has_capacity ? CCR_OK : CCR_AGAIN));
            if (has_capacity) expected.items[expected.length++] = added++;
        } else if (expected.length == 0) {
            CHECK(ccr_queue_pop(queue, &item) == CCR_AGAIN);
        } else if (is_one_in(2)) {
            CHECK(ccr_queue_pop(queue, &item) == CCR_OK && item == take_from_model(&expected, 0));
        } else {
            scan_to_random_item(queue, &expected);
        }
        expected.visited = 0;
        ccr_queue_visit(queue, visit_next, &expected);
        CHECK(expected.visited == expected.length && ccr_queue_length(queue) == expected.length);
    }
    tear_down(test);
}

/* Without CCR_TINY, this is long enough for blocks that are mapped rather than allocated. */
static void a_long_backlog_comes_out_in_order(void) {
    enum { BACKLOG = 50000 };
    atomic_store(&jitter_period, 0);
    fixture *test = set_up(CCR_UNBOUNDED);
    ccr_word item;
    for (ccr_word i = 0; i < BACKLOG; i++) CHECK(ccr_queue_push(&test->queue, i) == CCR_OK);
    for (ccr_word i = 0; i < BACKLOG; i++) {
        CHECK(ccr_queue_pop(&test->queue, &item) == CCR_OK && item == i);
    }
    tear_down(test);
}

int main(void) {
    RUN(a_long_backlog_comes_out_in_order, 0);
    RUN(one_thread_sees_an_exact_bounded_list, 50);
    RUN(each_item_is_popped_once_and_in_order, 200);
    RUN(close_loses_no_accepted_item, 200);
    RUN(the_head_lock_excludes_other_takers, 200);
    RUN(filters_race_with_other_takers, 200);
}
