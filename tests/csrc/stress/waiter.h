/* The owner's side of the wait protocol, for matching.c. */
#ifndef WAITER_H
#define WAITER_H

#include "harness.h"
#include "port/port.h"
#include "port/timer_heap.h"

enum { MAX_NODES = 12 };

/* Lives for one wait, so that a late access by another thread is a use after free. */
typedef struct {
    ccr_wait wait;
    ccr_parker parker;
    ccr_timer timer;
    ccr_wait_node nodes[MAX_NODES];
} waiter;

static void wake_waiter(ccr_wait *wait) { ccr_unpark(&CCR_CONTAINER(wait, waiter, wait)->parker); }

static waiter *create_waiter(void) {
    waiter *self = allocate_zeroed(sizeof *self);
    ccr_wait_init(&self->wait);
    self->wait.nodes = self->nodes;
    self->wait.wake = wake_waiter;
    self->wait.owner_takes = is_one_in(3);
    self->timer.wait = &self->wait;
    return self;
}

static void free_waiter(waiter *self) {
    ccr_wait_trim(&self->wait);
    free(self);
}

/* Adds a branch over `span` adjacent ports, or over one latch. */
static ccr_wait_node *add_branch(waiter *self, ccr_node_kind kind, void *source, int span) {
    ccr_wait_node *branch = &self->nodes[self->wait.node_count];
    self->wait.node_count += span;
    CHECK(self->wait.node_count <= MAX_NODES);
    for (int i = 0; i < span; i++) {
        branch[i].wait = &self->wait;
        branch[i].source = i == 0 ? source : (ccr_port *)source + i;
        branch[i].kind = kind;
        branch[i].offset = i;
        branch[i].span = span;
    }
    return branch;
}

static void add_join(waiter *self, ccr_port *first, int span, int need) {
    ccr_wait_node *branch = add_branch(self, CCR_NODE_ALL, first, span);
    for (int i = 0; i < span; i++) branch[i].argument = branch[i].need = need;
}

/* The filter accepts even numbers. */
static ccr_status try_filter(ccr_wait_node *node) {
    ccr_port *port = node->source;
    ccr_entry entry;
    ccr_status status;
    ccr_queue_lock(&port->queue);
    while ((status = ccr_locked_scan(&port->queue, &node->argument, &entry)) == CCR_OK &&
           to_message(entry.item)->number % 2 != 0) {
        node->argument = entry.position + 1;
    }
    if (status == CCR_OK) CHECK(ccr_locked_remove(&port->queue, entry.position));
    ccr_queue_unlock(&port->queue);
    if (status != CCR_OK) return status;
    node->wait->items[node->wait->item_count++] = entry.item;
    node->wait->winner = node;
    ccr_port_after_removal(port);
    return CCR_OK;
}

static ccr_status poll_wait(ccr_wait *wait) {
    if (wait->winner) return CCR_OK;
    ccr_wait_clear_notification(wait);
    ccr_status overall = CCR_CLOSED;
    for (ccr_wait_node *node = wait->nodes; node < wait->nodes + wait->node_count;
         node += node->span) {
        if (node->disabled || !node->source) continue;
        ccr_status status = node->kind == CCR_NODE_UNSEEN ? try_filter(node) : ccr_wait_try(node);
        CHECK(status != CCR_NO_MEMORY);
        if (status == CCR_OK) return CCR_OK;
        if (status == CCR_AGAIN) overall = CCR_AGAIN;
        node->disabled = status == CCR_CLOSED;
    }
    return overall;
}

static void park_armed(waiter *self, ccr_time deadline) {
    if (!ccr_park(&self->parker, deadline)) {
        if (ccr_wait_reclaim(&self->wait)) return;
        ccr_park_until_token(&self->parker);
    }
    CHECK(!self->wait.winner || !(self->wait.owner_takes || self->wait.winner->owner_takes));
}

/* Returns CCR_AGAIN if `deadline` passed. With `timers`, the heap enforces it, as for a task. */
static ccr_status run_wait(waiter *self, ccr_time deadline, ccr_timers *timers) {
    ccr_wait *wait = &self->wait;
    ccr_status status;
    if (timers && is_one_in(2)) self->timer.branch = add_branch(self, CCR_NODE_NONE, NULL, 1);
    for (;;) {
        status = poll_wait(wait);
        if (status == CCR_AGAIN && ccr_wait_link(wait)) status = poll_wait(wait);
        if (status != CCR_AGAIN) break;
        if (wait->notified_demand) ccr_wait_forward_notification(wait);
        if (timers) CHECK(ccr_timers_arm(timers, &self->timer, deadline) == CCR_OK);
        if (ccr_wait_arm(wait)) park_armed(self, timers ? CCR_NEVER : deadline);
        if (!wait->winner && ccr_now() >= deadline) break; /* `notified_demand` may be non-zero */
    }
    if (timers) ccr_timers_cancel(timers, &self->timer);
    ccr_wait_unlink(wait);
    CHECK((status == CCR_OK) == (wait->winner != NULL));
    if (status == CCR_OK && wait->winner == self->timer.branch) status = CCR_AGAIN;
    CHECK(status == CCR_OK || wait->item_count == 0);
    return status;
}

#endif
