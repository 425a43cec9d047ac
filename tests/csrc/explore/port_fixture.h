/* The ports of ports.c's scenarios, and the owner's side of a wait. */
#ifndef PORT_FIXTURE_H
#define PORT_FIXTURE_H

#include "base/parker.h"
#include "explorer.h"
#include "port/port.h"

enum { PORT_COUNT = 3, MAX_ITEMS = 8, MAX_NODES = 3 };

/* Freed as soon as its wait ends, so that a late access is a use after free. */
typedef struct {
    ccr_wait wait;
    ccr_parker parker;
    ccr_wait_node nodes[MAX_NODES];
} waiter;

static struct fixture {
    ccr_port ports[PORT_COUNT];
    ccr_latch latch;
    bool owner_takes, accepted[MAX_ITEMS], taken[MAX_ITEMS];
} test;

static ccr_port *const first = &test.ports[0], *const second = &test.ports[1];
static ccr_port *const third = &test.ports[2];

static void *to_argument(uintptr_t number) { return (void *)number; }

static void set_up(int64_t capacity, int start_position) {
    test = (struct fixture){0};
    for (int i = 0; i < PORT_COUNT; i++) test.ports[i].queue.capacity = capacity;
    for (ccr_word word; start_position > 0; start_position--) {
        CHECK(ccr_port_post(first, 0) == CCR_OK && ccr_port_take(first, &word) == CCR_OK);
    }
}

/* Explores both matching paths: waking the owner, and committing for it. */
static void set_up_for_waiters(int64_t capacity) {
    set_up(capacity, 0);
    test.owner_takes = choose_value(2);
}

static ccr_word receive_item(ccr_word word) {
    CHECK(word > 0 && word < MAX_ITEMS && !test.taken[word]);
    test.taken[word] = true;
    return word;
}

/* Returns 0 if `port` is empty. */
static ccr_word take_item(ccr_port *port) {
    ccr_word word;
    return ccr_port_take(port, &word) == CCR_OK ? receive_item(word) : 0;
}

static void post_item(ccr_port *port, ccr_word word) {
    test.accepted[word] = ccr_port_post(port, word) == CCR_OK;
}

static void tear_down(void) {
    join_threads();
    for (ccr_port *port = first; port < first + PORT_COUNT; port++) {
        CHECK(ccr_queue_length(&port->queue) <= port->queue.capacity);
        while (take_item(port)) continue;
        CHECK(!port->takers.first && !port->senders.first);
        CHECK(!port->takers.notified_demand && !port->senders.notified_demand);
        ccr_queue_destroy(&port->queue);
    }
    for (int i = 0; i < MAX_ITEMS; i++) CHECK(test.taken[i] == test.accepted[i]);
}

/* The owner's side of the protocol, as csrc/README.md gives it. */

static void wake_waiter(ccr_wait *wait) { ccr_unpark(&CCR_CONTAINER(wait, waiter, wait)->parker); }

static waiter *create_waiter(void) {
    waiter *self = calloc(1, sizeof *self);
    ccr_wait_init(&self->wait);
    self->wait.nodes = self->nodes;
    self->wait.wake = wake_waiter;
    self->wait.owner_takes = test.owner_takes;
    return self;
}

/* Adds a branch that needs one item from each of `span` adjacent ports, or one latch. */
static waiter *add_branch(waiter *self, ccr_node_kind kind, void *source, int span) {
    for (int i = 0; i < span; i++) {
        self->nodes[self->wait.node_count++] = (ccr_wait_node){.wait = &self->wait,
                                                               .source = (ccr_port *)source + i,
                                                               .kind = kind,
                                                               .offset = i,
                                                               .span = span,
                                                               .need = 1,
                                                               .argument = 1};
    }
    return self;
}

static ccr_status poll_wait(ccr_wait *wait) {
    if (wait->winner) return CCR_OK;
    ccr_wait_clear_notification(wait);
    ccr_status overall = CCR_CLOSED;
    for (ccr_wait_node *node = wait->nodes; node < wait->nodes + wait->node_count;
         node += node->span) {
        if (node->disabled) continue;
        ccr_status status = ccr_wait_try(node);
        if (status == CCR_OK) return CCR_OK;
        if (status == CCR_AGAIN) overall = CCR_AGAIN;
        node->disabled = status == CCR_CLOSED;
    }
    return overall;
}

/* Waits, receives the items that were taken, and returns their count. */
static uint32_t run_wait(waiter *self) {
    ccr_wait *wait = &self->wait;
    while (poll_wait(wait) == CCR_AGAIN) {
        if (ccr_wait_link(wait)) continue;
        if (wait->notified_demand) ccr_wait_forward_notification(wait);
        if (!ccr_wait_arm(wait)) continue;
        ccr_park_until_token(&self->parker);
    }
    ccr_wait_unlink(wait);
    uint32_t count = wait->item_count;
    for (uint32_t i = 0; i < count; i++) receive_item(wait->items[i]);
    ccr_wait_trim(wait);
    free(self);
    return count;
}

#endif
