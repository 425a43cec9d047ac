/* Scenarios for ports and their waiters. Blocks hold two items, so most scenarios explore each
 * start offset in a block. Items are small integers, and each must be taken exactly once. */
#include "native/word_port.h"
#include "port/ready_index.h"
#include "port_fixture.h"

/* Threads. */

static void post_first(void *word) { post_item(first, (uintptr_t)word); }
static void post_second(void *word) { post_item(second, (uintptr_t)word); }
static void post_third(void *word) { post_item(third, (uintptr_t)word); }
static void take_one(void *port) { take_item(port); }
static void close_port(void *port) { ccr_port_close(port); }
static void open_latch(void *latch) { ccr_latch_open(latch); }

static void post_1_and_2(void *port) {
    post_item(port, 1);
    post_item(port, 2);
}

static void take_two_in_order(void *port) {
    ccr_word earlier = take_item(port), later = take_item(port);
    CHECK(!(earlier == 2 && later == 1));
}

static void take_until_closed(void *port) {
    ccr_word word, last = 0;
    while (ccr_word_port_take(&(ccr_word_port){.port = port}, &word, CCR_NEVER) == CCR_OK) {
        CHECK(receive_item(word) > last);
        last = word;
    }
    CHECK(ccr_queue_is_closed(&first->queue) && ccr_queue_length(&first->queue) == 0);
}

static void take_blocking(void *port) {
    ccr_word word;
    CHECK(ccr_word_port_take(&(ccr_word_port){.port = port}, &word, CCR_NEVER) == CCR_OK);
    receive_item(word);
}

static void take_or_time_out(void *port) {
    ccr_word word;
    if (ccr_word_port_take(&(ccr_word_port){.port = port}, &word, CCR_SECOND) == CCR_OK) {
        receive_item(word);
    }
}

static void send_blocking(void *word) {
    ccr_status status =
        ccr_word_port_post(&(ccr_word_port){.port = first}, (uintptr_t)word, CCR_NEVER);
    CHECK(status == CCR_OK || ccr_queue_is_closed(&first->queue));
    test.accepted[(uintptr_t)word] = status == CCR_OK;
}

static void take_pair_under_head_lock(void *queue) {
    ccr_queue_lock(queue);
    if (ccr_locked_get_length(queue) >= 2) {
        ccr_word seen = ccr_locked_peek(queue, 1).item;
        receive_item(ccr_locked_pop(queue));
        CHECK(receive_item(ccr_locked_pop(queue)) == seen);
    }
    ccr_queue_unlock(queue);
}

/* Releases the head lock between finding the item and removing it, as a filter's predicate does. */
static void filter_out_2(void *queue) {
    ccr_entry entry = {0};
    ccr_status status = CCR_OK;
    for (uint64_t from = 0; status == CCR_OK && entry.item != 2; from = entry.position + 1) {
        ccr_queue_lock(queue);
        status = ccr_locked_scan(queue, &from, &entry);
        ccr_queue_unlock(queue);
    }
    ccr_queue_lock(queue);
    if (status == CCR_OK && ccr_locked_remove(queue, entry.position)) receive_item(entry.item);
    ccr_queue_unlock(queue);
}

static void await_one(void *port) {
    CHECK(run_wait(add_branch(create_waiter(), CCR_NODE_ONE, port, 1)) == 1);
}

static void await_either(void *ports) {
    CHECK(run_wait(add_branch(add_branch(create_waiter(), CCR_NODE_ONE, ports, 1), CCR_NODE_ONE,
                              second, 1)) == 1);
}

static void await_both(void *ports) {
    uint32_t count = run_wait(add_branch(create_waiter(), CCR_NODE_ALL, ports, 2));
    CHECK(count == 2 || (count == 0 && ccr_queue_is_closed(&first->queue)));
}

static void await_latch_or_item(void *port) {
    run_wait(add_branch(add_branch(create_waiter(), CCR_NODE_LATCH, &test.latch, 1), CCR_NODE_ONE,
                        port, 1));
}

static void await_drained(void *port) {
    run_wait(add_branch(create_waiter(), CCR_NODE_DRAINED, port, 1));
    CHECK(ccr_queue_length(&first->queue) == 0);
}

static void await_three_from_any(void *ports) {
    waiter *self = add_branch(create_waiter(), CCR_NODE_ANY, ports, 3);
    self->nodes->need = 3;
    CHECK(run_wait(self) == 3);
}

/* Takes one item through an index over two ports. */
static void await_through_index(void *ports) {
    waiter *self =
        add_branch(add_branch(create_waiter(), CCR_NODE_ONE, ports, 1), CCR_NODE_ONE, second, 1);
    ccr_ready_index *index = calloc(1, sizeof *index);
    CHECK(ccr_index_init(index, 0, 2));
    self->wait.node_count = 0;
    ccr_index_open(index, &self->wait, 0);
    for (int i = 0; i < 2; i++) ccr_index_append(index, &self->nodes[i], 1);
    while (!self->wait.winner) {
        ccr_wait_clear_notification(&self->wait);
        ccr_index_reclaim_timed(index);
        ccr_index_reclaim_skipped(index);
        ccr_index_take_fired(index);
        while (index->heap_size > 0 && !self->wait.winner) {
            ccr_child_wait *child = &index->group.children[index->heap->child];
            if (ccr_wait_has_ready_branch(&child->wait)) {
                ccr_group_detach_child(child);
                if (ccr_wait_try(child->wait.nodes) == CCR_OK) break;
            }
            ccr_index_arm_top(index, child == index->group.children);
        }
        ccr_index_forward_notifications(index);
        if (self->wait.winner || !ccr_wait_arm(&self->wait)) continue;
        ccr_park_until_token(&self->parker);
    }
    ccr_group_close(&index->group);
    ccr_index_destroy(index);
    free(index);
    CHECK(run_wait(self) == 1);
}

/* For a waiter without a thread: after a wake, its wait stays owned until the scenario acts. */
static waiter *link_and_arm(waiter *self) {
    CHECK(ccr_wait_link(&self->wait) && ccr_wait_arm(&self->wait));
    return self;
}

static void resume_waiter(void *self) { CHECK(run_wait(self) == 1); }

static void cancel_waiter(waiter *self) {
    ccr_wait_unlink(&self->wait);
    free(self);
}

/* Scenarios. */

static void post_against_take(void) {
    set_up(CCR_UNBOUNDED, choose_value(3));
    start_thread(post_1_and_2, first);
    start_thread(post_first, to_argument(3));
    start_thread(take_two_in_order, first);
    tear_down();
}

static void takers_leave_a_block(void) {
    set_up(CCR_UNBOUNDED, choose_value(2));
    post_1_and_2(first);
    start_thread(post_first, to_argument(3));
    start_thread(take_two_in_order, first);
    start_thread(take_one, first);
    tear_down();
}

static void posts_race_for_the_last_slot(void) {
    set_up(1, choose_value(3));
    start_thread(post_first, to_argument(1));
    start_thread(post_first, to_argument(2));
    join_threads();
    CHECK(test.accepted[1] != test.accepted[2]);
    tear_down();
}

static void post_against_close(void) {
    set_up(CCR_UNBOUNDED, choose_value(2));
    start_thread(post_1_and_2, first);
    start_thread(close_port, first);
    start_thread(take_until_closed, first);
    join_threads();
    CHECK(ccr_queue_length(&first->queue) == 0);
    tear_down();
}

static void post_against_head_lock(void) {
    set_up(CCR_UNBOUNDED, choose_value(2));
    post_1_and_2(first);
    start_thread(post_first, to_argument(3));
    start_thread(choose_value(2) ? filter_out_2 : take_pair_under_head_lock, &first->queue);
    start_thread(take_one, first);
    tear_down();
}

static void post_against_link(void) {
    set_up_for_waiters(CCR_UNBOUNDED);
    start_thread(choose_value(2) ? await_one : take_blocking, first);
    start_thread(post_first, to_argument(1));
    tear_down();
}

static void two_posts_wake_two_waiters(void) {
    set_up_for_waiters(CCR_UNBOUNDED);
    start_thread(await_one, first);
    start_thread(await_one, first);
    start_thread(post_1_and_2, first);
    tear_down();
}

static void post_against_timeout(void) {
    set_up(CCR_UNBOUNDED, 0);
    start_thread(take_or_time_out, first);
    start_thread(post_first, to_argument(1));
    tear_down();
}

static void take_against_sender(void) {
    set_up(1, choose_value(2));
    post_item(first, 1);
    start_thread(send_blocking, to_argument(2));
    start_thread(take_one, first);
    tear_down();
}

static void close_against_sender(void) {
    set_up(1, 0);
    post_item(first, 1);
    start_thread(send_blocking, to_argument(2));
    start_thread(take_until_closed, first);
    start_thread(close_port, first);
    tear_down();
}

static void last_take_against_close(void) {
    set_up_for_waiters(CCR_UNBOUNDED);
    post_item(first, 1);
    start_thread(await_drained, first);
    start_thread(take_one, first);
    start_thread(close_port, first);
    tear_down();
}

static void posts_against_choice(void) {
    set_up_for_waiters(CCR_UNBOUNDED);
    start_thread(await_either, first);
    start_thread(post_first, to_argument(1));
    start_thread(post_second, to_argument(2));
    tear_down();
}

/* The choice may be notified of the item, and then take its other branch. */
static void a_notification_is_forwarded(void) {
    set_up_for_waiters(CCR_UNBOUNDED);
    start_thread(await_latch_or_item, first);
    wait_until_quiescent();
    start_thread(await_one, first);
    wait_until_quiescent();
    post_item(first, 1);
    ccr_latch_open(&test.latch);
    wait_until_quiescent();
    CHECK(test.taken[1]);
    post_item(first, 2);
    tear_down();
}

static void latch_against_choice(void) {
    set_up_for_waiters(CCR_UNBOUNDED);
    start_thread(await_latch_or_item, first);
    start_thread(open_latch, &test.latch);
    if (choose_value(2)) start_thread(post_first, to_argument(1));
    tear_down();
}

static void posts_against_join(void) {
    set_up_for_waiters(CCR_UNBOUNDED);
    start_thread(await_both, first);
    start_thread(post_first, to_argument(1));
    start_thread(post_second, to_argument(2));
    tear_down();
}

static void take_against_join(void) {
    set_up_for_waiters(CCR_UNBOUNDED);
    post_item(first, 1);
    start_thread(await_both, first);
    start_thread(post_second, to_argument(2));
    start_thread(take_one, first);
    wait_until_quiescent();
    CHECK(test.taken[1]);
    ccr_port_close(first);
    tear_down();
}

static void two_joins_share_ports(void) {
    set_up_for_waiters(CCR_UNBOUNDED);
    post_1_and_2(first);
    start_thread(await_both, first);
    start_thread(await_both, first);
    post_item(second, 3);
    post_item(second, 4);
    tear_down();
}

/* With CCR_TINY, a gather of three ports tracks its shortfall. */
static void posts_against_wide_gather(void) {
    set_up_for_waiters(CCR_UNBOUNDED);
    start_thread(await_three_from_any, first);
    if (choose_value(2)) wait_until_quiescent();
    start_thread(post_second, to_argument(2));
    start_thread(post_third, to_argument(3));
    post_item(first, 1);
    tear_down();
}

static void posts_against_blocked_run(void) {
    set_up_for_waiters(CCR_UNBOUNDED);
    for (int i = 0; i < 2; i++, wait_until_quiescent()) start_thread(await_both, first);
    post_item(first, 1); /* merges both nodes of `first` into a run */
    post_item(second, 3);
    start_thread(post_first, to_argument(2));
    post_item(second, 4);
    tear_down();
}

static void close_against_blocked_run(void) {
    set_up_for_waiters(CCR_UNBOUNDED);
    for (int i = 0; i < 2; i++, wait_until_quiescent()) start_thread(await_drained, first);
    post_item(first, 1);
    start_thread(take_one, first);
    ccr_port_close(first);
    tear_down();
}

/* The second of four notified waiters resumes while posts build the run and skip it. */
static void posts_against_notified_run(void) {
    set_up_for_waiters(CCR_UNBOUNDED);
    waiter *waiters[4];
    for (int i = 0; i < 4; i++) {
        waiters[i] = link_and_arm(add_branch(create_waiter(), CCR_NODE_ONE, first, 1));
        CHECK(ccr_wait_reclaim(&waiters[i]->wait));
        ccr_wait_notify(&waiters[i]->wait);
    }
    start_thread(resume_waiter, waiters[1]);
    post_item(first, 1);
    take_item(first);
    post_item(first, 2);
    join_threads();
    for (int i = 0; i < 4; i++) {
        if (i != 1) cancel_waiter(waiters[i]);
    }
    tear_down();
}

static void posts_against_wait_group(void) {
    set_up(CCR_UNBOUNDED, 0);
    start_thread(await_through_index, first);
    if (choose_value(2)) wait_until_quiescent();
    start_thread(post_first, to_argument(1));
    if (choose_value(2)) post_item(second, 2);
    tear_down();
}

/* The group may be notified of the item of `second`, and then take the item of `first`. */
static void a_wait_group_forwards_its_notifications(void) {
    set_up(CCR_UNBOUNDED, 0);
    start_thread(await_through_index, first);
    wait_until_quiescent();
    start_thread(await_one, second);
    wait_until_quiescent();
    post_item(second, 2);
    post_item(first, 1);
    wait_until_quiescent();
    CHECK(test.taken[2]);
    post_item(second, 3);
    tear_down();
}

const scenario port_scenarios[] = {
    SCENARIO(post_against_take, 2),
    SCENARIO(takers_leave_a_block, 2),
    SCENARIO(posts_race_for_the_last_slot, 4),
    SCENARIO(post_against_close, 2),
    SCENARIO(post_against_head_lock, 2),
    SCENARIO(post_against_link, 3),
    SCENARIO(two_posts_wake_two_waiters, 2),
    SCENARIO(post_against_timeout, 3),
    SCENARIO(take_against_sender, 3),
    SCENARIO(close_against_sender, 2),
    SCENARIO(last_take_against_close, 2),
    SCENARIO(posts_against_choice, 2),
    SCENARIO(a_notification_is_forwarded, 4),
    SCENARIO(latch_against_choice, 2),
    SCENARIO(posts_against_join, 2),
    SCENARIO(take_against_join, 2),
    SCENARIO(two_joins_share_ports, 2),
    SCENARIO(posts_against_wide_gather, 2),
    SCENARIO(posts_against_blocked_run, 2),
    SCENARIO(close_against_blocked_run, 2),
    SCENARIO(posts_against_notified_run, 3),
    SCENARIO(posts_against_wait_group, 2),
    SCENARIO(a_wait_group_forwards_its_notifications, 2),
    {0},
};
