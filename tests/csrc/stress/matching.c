/* Matching: posters and senders race with every kind of waiter.
 *
 * Later traffic would hide a lost wake-up, and so would a timeout. So posters often wait until all
 * their items have been taken, and only one scenario has timeouts and notifications.
 */
#include "harness.h"
#include "port/ready_index.h"
#include "waiter.h"

enum { PORT_COUNT = 3, TAKER_COUNT = 3 };

typedef struct {
    ccr_port ports[PORT_COUNT];
    int port_count, items_per_sender, join_need;
    bool waits_for_delivery, has_timeouts;
    delivery_log log;
    ccr_latch closing;
    ccr_timers timers;
    _Atomic bool finished;
    ccr_lock lock; /* guards `notifiable`, and keeps its waiters alive */
    waiter *notifiable[TAKER_COUNT];
} fixture;

static ccr_status run_wait_with_random_timeout(fixture *test, waiter *self) {
    if (!test->has_timeouts || is_one_in(3)) return run_wait(self, CCR_NEVER, NULL);
    ccr_time deadline = ccr_now() + generate_random_below(100) * CCR_MICROSECOND;
    return run_wait(self, deadline, is_one_in(2) ? &test->timers : NULL);
}

/* Posters. */

/* Waits for a free slot in any of `count` ports. */
static ccr_status send_to_any(fixture *test, ccr_port *first, int count, ccr_word item) {
    ccr_status status =
        is_one_in(4) ? CCR_AGAIN : ccr_port_post(first + generate_random_below(count), item);
    while (status == CCR_AGAIN) {
        waiter *self = create_waiter();
        for (int i = 0; i < count; i++) {
            add_branch(self, CCR_NODE_SEND, first + i, 1)->argument = item;
        }
        status = run_wait_with_random_timeout(test, self);
        free_waiter(self);
    }
    return status;
}

static void post_anywhere(void *shared, int sender) {
    fixture *test = shared;
    for (int i = 0; i < test->items_per_sender; i++) {
        ccr_word item = create_item(&test->log, sender);
        if (send_to_any(test, test->ports, test->port_count, item) != CCR_OK) {
            CHECK(!test->waits_for_delivery);
            discard_item(&test->log, item);
            return;
        }
        if (test->waits_for_delivery && is_one_in(2)) wait_for_delivery(&test->log, sender);
    }
    if (test->waits_for_delivery) wait_for_delivery(&test->log, sender);
}

static void post_to_own_port(void *shared, int sender) {
    fixture *test = shared;
    for (int i = 0; i < test->items_per_sender; i++) {
        for (int j = 0; j < test->join_need; j++) {
            CHECK(send_to_any(test, &test->ports[sender], 1, create_item(&test->log, sender)) ==
                  CCR_OK);
        }
        if (is_one_in(2)) wait_for_delivery(&test->log, sender);
    }
    wait_for_delivery(&test->log, sender);
}

/* Takers. */

static void receive_taken_items(fixture *test, ccr_wait *wait, order_tracker *orders) {
    ccr_wait_node *branch = wait->winner;
    uint32_t next = 0;
    for (ccr_wait_node *node = branch; node < branch + branch->span; node++) {
        uint64_t share = branch->span == 1 ? wait->item_count : node->argument;
        order_tracker *order = &orders[(ccr_port *)node->source - test->ports];
        for (; share > 0; share--) {
            message received = receive_item(&test->log, wait->items[next++]);
            check_order(order, received, node->kind == CCR_NODE_UNSEEN);
        }
    }
    CHECK(next == wait->item_count && next > 0);
    if (branch->kind == CCR_NODE_ANY) CHECK(next == branch->need);
}

static void add_single_port_branch(waiter *self, ccr_port *port, bool filtered) {
    if (filtered) {
        add_branch(self, CCR_NODE_UNSEEN, port, 1)->owner_takes = true;
    } else if (is_one_in(4)) {
        ccr_wait_node *batch = add_branch(self, CCR_NODE_ALL, port, 1);
        batch->need = 1;
        batch->argument = 3;
        batch->owner_takes = is_one_in(2);
    } else {
        add_branch(self, CCR_NODE_ONE, port, 1);
    }
}

static void set_notifiable(fixture *test, int index, waiter *self) {
    if (!test->has_timeouts) return;
    ccr_lock_acquire(&test->lock);
    test->notifiable[index] = self;
    ccr_lock_release(&test->lock);
}

/* Taker 0 never filters, so every item has a taker that accepts it. */
static void take_by_choice(void *shared, int index) {
    fixture *test = shared;
    int count = test->port_count;
    bool filtered = index > 0 && is_one_in(3);
    order_tracker orders[PORT_COUNT] = {0};
    for (ccr_status status = CCR_OK; status != CCR_CLOSED;) {
        ccr_word item;
        int port = generate_random_below(count);
        if (!filtered && is_one_in(4) && ccr_port_take(&test->ports[port], &item) == CCR_OK) {
            check_order(&orders[port], receive_item(&test->log, item), false);
        }
        waiter *self = create_waiter();
        if (!filtered && count > 1 && is_one_in(2)) {
            add_join(self, &test->ports[generate_random_below(count - 1)], 2, 1);
        }
        if (!filtered && is_one_in(3)) {
            add_branch(self, CCR_NODE_ANY, test->ports, count)->need = 1 + generate_random_below(3);
        }
        for (int i = 0; i < count; i++) add_single_port_branch(self, &test->ports[i], filtered);
        set_notifiable(test, index, self);
        status = run_wait_with_random_timeout(test, self);
        set_notifiable(test, index, NULL);
        if (status == CCR_OK) receive_taken_items(test, &self->wait, orders);
        free_waiter(self);
    }
}

/* Each port has one poster, so a join that is atomic gets the same numbers from all of them. */
static void take_by_join(void *shared, int index) {
    (void)index;
    fixture *test = shared;
    int need = test->join_need;
    order_tracker orders[PORT_COUNT] = {0};
    for (ccr_status status = CCR_OK; status != CCR_CLOSED;) {
        waiter *self = create_waiter();
        add_join(self, test->ports, test->port_count, need);
        status = run_wait_with_random_timeout(test, self);
        for (int i = 0; i < (int)self->wait.item_count; i++) {
            message *received = to_message(self->wait.items[i]);
            CHECK(received->sender == i / need);
            CHECK(received->number == to_message(self->wait.items[0])->number + i % need);
        }
        if (status == CCR_OK) receive_taken_items(test, &self->wait, orders);
        free_waiter(self);
    }
}

/* Has one child wait for each port, as a wide interleave has. */
static void take_through_index(void *shared, int taker) {
    (void)taker;
    fixture *test = shared;
    order_tracker orders[PORT_COUNT] = {0};
    waiter *self = create_waiter();
    ccr_ready_index *index = allocate_zeroed(sizeof *index);
    CHECK(ccr_index_init(index, test->port_count, PORT_COUNT));
    for (int i = 0; i < test->port_count; i++) {
        index->group.children[i].wait.nodes = add_branch(self, CCR_NODE_ONE, &test->ports[i], 1);
        index->group.children[i].wait.node_count = 1;
    }
    for (int open_count = 1; open_count > 0;) {
        if (!index->group.parent) {
            ccr_index_open(index, &self->wait, 0);
            open_count = test->port_count;
        }
        ccr_wait_clear_notification(&self->wait);
        ccr_index_reclaim_timed(index);
        ccr_index_take_fired(index);
        while (index->heap_size > 0) {
            ccr_child_wait *child = &index->group.children[index->heap->child];
            ccr_status status = CCR_AGAIN;
            if (ccr_wait_has_ready_branch(&child->wait)) {
                ccr_group_detach_child(child);
                status = ccr_wait_try(child->wait.nodes);
            }
            if (status == CCR_OK) receive_taken_items(test, &self->wait, orders);
            if (status == CCR_OK) {
                ccr_index_set_top_sequence_number(index, generate_random_below(8));
            }
            if (status == CCR_AGAIN) ccr_index_arm_top(index, is_one_in(2));
            if (status == CCR_CLOSED) ccr_index_discard_top(index), open_count--;
            self->wait.winner = NULL;
        }
        ccr_index_forward_notifications(index);
        if (open_count == 0 || is_one_in(8)) {
            ccr_group_close(&index->group);
        } else if (ccr_wait_arm(&self->wait)) {
            park_armed(self, CCR_NEVER);
        }
    }
    ccr_index_destroy(index);
    free(index);
    free_waiter(self);
}

/* Threads that take no items. */

static void wait_for_source(ccr_node_kind kind, void *source) {
    waiter *self = create_waiter();
    add_branch(self, kind, source, 1);
    CHECK(run_wait(self, CCR_NEVER, NULL) == CCR_OK);
    free_waiter(self);
}

static void wait_for_close(void *shared, int index) {
    fixture *test = shared;
    ccr_queue *queue = &test->ports[index].queue;
    wait_for_source(CCR_NODE_LATCH, &test->closing);
    CHECK(ccr_latch_is_open(&test->closing));
    wait_for_source(CCR_NODE_DRAINED, &test->ports[index]);
    CHECK(ccr_queue_is_closed(queue) && ccr_queue_length(queue) == 0);
}

static void run_clock(void *shared, int index) {
    (void)index;
    fixture *test = shared;
    while (!atomic_load(&test->finished)) {
        ccr_timers_sleep(&test->timers);
        CHECK(!ccr_timers_pop_due(&test->timers, ccr_now()));
    }
}

static void notify_takers(void *shared, int index) {
    (void)index;
    fixture *test = shared;
    for (; !atomic_load(&test->finished); ccr_os_sleep_briefly()) {
        ccr_lock_acquire(&test->lock);
        waiter *target = test->notifiable[generate_random_below(TAKER_COUNT)];
        if (target) ccr_wait_notify(&target->wait);
        ccr_lock_release(&test->lock);
    }
}

/* Scenarios. */

static fixture *set_up(int port_count) {
    fixture *test = allocate_zeroed(sizeof *test);
    test->port_count = port_count;
    test->items_per_sender = 1 + generate_random_below(24);
    test->join_need = 1 + generate_random_below(2);
    test->waits_for_delivery = true;
    for (int i = 0; i < port_count; i++) {
        test->ports[i].queue.capacity = is_one_in(3) ? CCR_UNBOUNDED : test->join_need;
    }
    ccr_timers_init(&test->timers);
    return test;
}

static void tear_down(fixture *test) {
    check_all_received(&test->log);
    for (ccr_port *port = test->ports; port < test->ports + test->port_count; port++) {
        CHECK(ccr_wait_list_is_empty(&port->takers) && port->takers.notified_demand == 0);
        CHECK(ccr_wait_list_is_empty(&port->senders) && port->senders.notified_demand == 0);
        ccr_queue_destroy(&port->queue);
    }
    ccr_timers_destroy(&test->timers);
    free(test);
}

static void run_race(fixture *test, bool joins) {
    thread_group posters = {0}, takers = {0}, helpers = {0};
    start_threads(&helpers, test->has_timeouts, run_clock, test);
    start_threads(&helpers, test->has_timeouts, notify_takers, test);
    start_threads(&takers, 1 + generate_random_below(TAKER_COUNT),
                  joins ? take_by_join : take_by_choice, test);
    start_threads(&takers, !joins && is_one_in(2), take_through_index, test);
    start_threads(&takers, !test->waits_for_delivery, wait_for_close, test);
    start_threads(&posters, joins ? test->port_count : 1 + generate_random_below(2),
                  joins ? post_to_own_port : post_anywhere, test);
    if (test->waits_for_delivery) {
        join_threads(&posters);
    } else {
        wait_for_count(&test->log.sent[0], generate_random_below(test->items_per_sender));
    }
    ccr_latch_open(&test->closing);
    for (int i = 0; i < test->port_count; i++) ccr_port_close(&test->ports[i]);
    if (!test->waits_for_delivery) join_threads(&posters);
    join_threads(&takers);
    atomic_store(&test->finished, true);
    ccr_timers_stop(&test->timers);
    join_threads(&helpers);
    tear_down(test);
}

static void posters_race_with_takers(void) { run_race(set_up(1), false); }
static void a_choice_fires_one_branch(void) {
    run_race(set_up(2 + generate_random_below(2)), false);
}
static void a_join_takes_all_or_nothing(void) {
    run_race(set_up(2 + generate_random_below(2)), true);
}

static void timeouts_and_notifications_lose_no_item(void) {
    fixture *test = set_up(1 + generate_random_below(PORT_COUNT));
    test->has_timeouts = true;
    run_race(test, is_one_in(4));
}

static void close_wakes_every_waiter(void) {
    fixture *test = set_up(1 + generate_random_below(PORT_COUNT));
    test->waits_for_delivery = false;
    run_race(test, false);
}

static waiter *create_armed_taker(ccr_port *port, bool owner_takes) {
    waiter *self = create_waiter();
    self->wait.owner_takes = owner_takes;
    add_branch(self, CCR_NODE_ONE, port, 1);
    CHECK(ccr_wait_link(&self->wait) && !ccr_wait_has_ready_branch(&self->wait));
    CHECK(ccr_wait_arm(&self->wait));
    return self;
}

static void the_oldest_waiter_is_notified_and_forwards_the_notification(void) {
    fixture *test = set_up(1);
    waiter *takers[] = {create_armed_taker(test->ports, true),
                        create_armed_taker(test->ports, true),
                        create_armed_taker(test->ports, false)};
    CHECK(ccr_port_post(test->ports, create_item(&test->log, 0)) == CCR_OK);
    for (int step = 0; step < 3; step++) {
        for (int i = step; i < 3; i++) CHECK(ccr_park(&takers[i]->parker, 0) == (i == step));
        CHECK((takers[step]->wait.winner != NULL) == (step == 2));
        if (step == 2) receive_item(&test->log, takers[step]->wait.items[0]);
        ccr_wait_unlink(&takers[step]->wait);
        free_waiter(takers[step]);
    }
    tear_down(test);
}

static bool is_woken(waiter *self) { return ccr_park(&self->parker, 0); }

/* Compares a list of two kinds of join, under random changes, with "the oldest ready one fires". */
static void runs_keep_the_oldest_ready_waiter_first(void) {
    enum { WAITER_COUNT = 40 };
    fixture *test = set_up(PORT_COUNT);
    waiter *waiters[WAITER_COUNT];
    int first_ports[WAITER_COUNT], lengths[PORT_COUNT] = {0};
    bool is_armed[WAITER_COUNT];
    for (int i = 0; i < PORT_COUNT; i++) test->ports[i].queue.capacity = CCR_UNBOUNDED;
    for (int i = 0; i < WAITER_COUNT; i++) {
        waiters[i] = create_waiter();
        waiters[i]->wait.owner_takes = false;
        first_ports[i] =
            i > 0 && !is_one_in(4) ? first_ports[i - 1] : (int)generate_random_below(2);
        add_join(waiters[i], &test->ports[first_ports[i]], 2, 1);
        CHECK(ccr_wait_link(&waiters[i]->wait) && (is_armed[i] = ccr_wait_arm(&waiters[i]->wait)));
    }
    for (int step = 0; step < 3 * WAITER_COUNT; step++) {
        int index = generate_random_below(WAITER_COUNT), port = generate_random_below(PORT_COUNT);
        ccr_wait *wait = &waiters[index]->wait;
        if (is_armed[index] && is_one_in(3)) {
            is_armed[index] = !ccr_wait_reclaim(wait);
            if (is_one_in(3)) ccr_wait_unlink(wait);
        } else if (!is_armed[index] && !wait->winner && atomic_load(&wait->nodes->linked)) {
            ccr_wait_clear_notification(wait);
            is_armed[index] = !ccr_wait_has_ready_branch(wait) && ccr_wait_arm(wait);
        }
        CHECK(ccr_port_post(&test->ports[port], 0) == CCR_OK);
        lengths[port]++;
        for (int i = 0; i < WAITER_COUNT; i++) {
            int *pair = &lengths[first_ports[i]];
            bool is_ready = is_armed[i] && pair[0] > 0 && pair[1] > 0;
            CHECK(is_woken(waiters[i]) == is_ready);
            if (is_ready) is_armed[i] = false, pair[0]--, pair[1]--;
        }
    }
    for (int i = 0; i < WAITER_COUNT; i++) {
        ccr_wait_unlink(&waiters[i]->wait);
        free_waiter(waiters[i]);
    }
    for (int i = 0; i < PORT_COUNT; i++) {
        for (ccr_word item; ccr_port_take(&test->ports[i], &item) == CCR_OK;) continue;
    }
    tear_down(test);
}

int main(void) {
    RUN(runs_keep_the_oldest_ready_waiter_first, 50);
    RUN(the_oldest_waiter_is_notified_and_forwards_the_notification, 0);
    RUN(posters_race_with_takers, 350);
    RUN(a_choice_fires_one_branch, 350);
    RUN(a_join_takes_all_or_nothing, 300);
    RUN(timeouts_and_notifications_lose_no_item, 350);
    RUN(close_wakes_every_waiter, 300);
}
