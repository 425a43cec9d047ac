#include "port/port.h"

#include "port/branch.h"
#include "port/child_wait.h"

/* Fired waits that are still to be woken, oldest first. An owner keeps its ports alive until it is
 * woken, so their waiters can be matched after the list lock has been released. */
typedef struct {
    ccr_wait *first, *last;
} fired_waits;

/* Returns the number of items, or free slots, that `node` consumes when it fires. */
static uint32_t get_demand(ccr_wait_node *node) {
    if (node->kind == CCR_NODE_ALL) return node->need;
    return node->kind != CCR_NODE_LATCH && node->kind != CCR_NODE_DRAINED;
}

/* Returns the items, or free slots, less `notified_demand`. A close is relevant to every waiter. */
static int64_t count_available(ccr_port *port, ccr_wait_list *list) {
    if (!port || ccr_queue_is_closed(&port->queue)) return INT64_MAX;
    int64_t length = ccr_queue_length(&port->queue);
    return (list == &port->takers ? length : port->queue.capacity - length) - list->notified_demand;
}

static bool has_enough_available(ccr_wait_node *node, ccr_wait_list *list, int64_t available) {
    if (node->kind == CCR_NODE_UNSEEN && available != INT64_MAX) {
        /* Older filters evaluate a new item first. */
        ccr_port *port = node->source;
        return ccr_queue_count_added(&port->queue) > node->argument + list->notified_demand;
    }
    return available >= get_demand(node);
}

static void add_notified_demand(ccr_wait_node *node, ccr_wait_list *list) {
    node->notified_demand = true;
    node->wait->notified_demand = get_demand(node);
    list->notified_demand += get_demand(node);
}

/* Tries the branch of `node`, whose wait is locked. Returns true if the owner must be woken. */
static bool try_match_waiter(ccr_wait_node *node, ccr_wait_list *list, int64_t available) {
    ccr_wait *wait = node->wait;
    ccr_wait_node *branch = node - node->offset;
    if (branch->disabled || !has_enough_available(node, list, available)) return false;
    if (branch->kind == CCR_NODE_ANY && ccr_branch_update_shortfall(node)) return false;
    bool commit = !wait->owner_takes && !branch->owner_takes;
    ccr_status status = ccr_branch_decide(branch, commit);
    if (status == CCR_AGAIN) return false;
    if (node->in_child) ccr_group_count_fired(wait);
    if (status == CCR_OK && !commit && get_demand(node) > 0 &&
        (!node->in_child || ccr_group_is_parent_armed(wait))) {
        add_notified_demand(node, list);
    }
    /* A filter stays in the list, since it is likely to reject the item. */
    if (node->kind != CCR_NODE_UNSEEN) {
        ccr_wait_list_remove(list, node);
        node->requeue_at_front = true;
    }
    return true;
}

/* A child depends only on the order of sequenced items, so other ports skip the scan. */
static inline void mark_skipped_children(ccr_port *port, ccr_wait_list *list) {
    if (list->notified_demand && ccr_load(&list->first, relaxed) && port &&
        ccr_load(&port->queue.sequencing_count, relaxed) & ~CCR_RECORDS_ARRIVALS) {
        ccr_group_mark_skipped(list);
    }
}

static void match_waiters_locked(ccr_port *port, ccr_wait_list *list, fired_waits *fired) {
    ccr_wait_node *node = ccr_load(&list->first, relaxed), *next, *run_last = NULL;
    for (int64_t available; node && (available = count_available(port, list)) > 0; node = next) {
        ccr_wait *wait = node->wait;
        ccr_wait_node *skipped =
            ccr_run_may_skip(node) ? ccr_run_skip(list, node, available, &run_last) : NULL;
        next = (skipped ? skipped : node)->next;
        if (skipped || !ccr_wait_lock(wait)) continue;
        if (!try_match_waiter(node, list, available)) {
            ccr_wait_unlock(wait, CCR_ARMED);
            continue;
        }
        wait->next_fired = NULL;
        *(fired->last ? &fired->last->next_fired : &fired->first) = wait;
        fired->last = wait;
        ccr_wait_unlock(wait, CCR_OWNED);
    }
    mark_skipped_children(port, list);
}

static void match_waiters(ccr_port *port, ccr_wait_list *list, fired_waits *fired) {
    if (ccr_wait_list_is_empty(list)) return;
    ccr_wait_list_lock(list);
    match_waiters_locked(port, list, fired);
    ccr_lock_release(&list->lock);
}

static void match_after_removal(ccr_port *port, fired_waits *fired) {
    match_waiters(port, &port->senders, fired);
    if (ccr_load(&port->senders.ended, seq_cst)) match_waiters(port, &port->takers, fired);
}

static void match_after_commit(ccr_wait_node *branch, fired_waits *fired) {
    if (branch->kind == CCR_NODE_SEND) {
        match_waiters(branch->source, &((ccr_port *)branch->source)->takers, fired);
    } else if (get_demand(branch) > 0) {
        for (int i = 0; i < branch->span; i++) match_after_removal(branch[i].source, fired);
    }
}

/* One commit can enable another. The work list avoids recursion. */
static void wake_all(fired_waits *fired) {
    while (fired->first) {
        ccr_wait *wait = fired->first;
        if (wait->winner) match_after_commit(wait->winner, fired);
        fired->first = wait->next_fired;
        wait->wake(wait);
    }
}

void ccr_port_match_takers(ccr_port *port) {
    fired_waits fired = {0};
    match_waiters(port, &port->takers, &fired);
    wake_all(&fired);
}

void ccr_port_match_after_removal(ccr_port *port) {
    fired_waits fired = {0};
    match_after_removal(port, &fired);
    wake_all(&fired);
}

void ccr_latch_match_waiters(ccr_latch *latch) {
    fired_waits fired = {0};
    match_waiters(NULL, &latch->waiters, &fired);
    wake_all(&fired);
}

void ccr_port_close(ccr_port *port) {
    ccr_store_unless_gil(&port->senders.ended, true);
    ccr_queue_close(&port->queue);
    ccr_port_match_after_removal(port);
}

/* `node` is the oldest taker of an empty port, and its wait is locked. */
static bool deliver_item(ccr_port *port, ccr_wait_node *node, ccr_word item) {
    ccr_wait *wait = node->wait;
    if (!wait->owner_takes && !node->owner_takes) {
        wait->items[0] = item;
        wait->item_count = 1;
        wait->winner = node;
        return true;
    }
    if (node->in_child) return false; /* it may get no notified demand, so a full match must run */
    /* Later takers are matched when this one forwards its notification, as after any other push. */
    if (port->takers.notified_demand || ccr_queue_push(&port->queue, item) != CCR_OK) return false;
    add_notified_demand(node, &port->takers);
    node->requeue_at_front = true;
    return true;
}

bool ccr_port_try_handoff(ccr_port *port, ccr_word item) {
    ccr_wait_list *list = &port->takers;
    ccr_wait *matched = NULL;
    ccr_wait_list_lock(list);
    ccr_wait_node *node = ccr_load(&list->first, relaxed);
    if (node && node->kind == CCR_NODE_ONE && ccr_queue_is_idle(&port->queue) &&
        ccr_wait_lock(node->wait)) {
        if (!node->disabled && deliver_item(port, node, item)) {
            ccr_wait_list_remove(list, node);
            mark_skipped_children(port, list);
            matched = node->wait;
        }
        ccr_wait_unlock(node->wait, matched ? CCR_OWNED : CCR_ARMED);
    }
    ccr_lock_release(&list->lock);
    if (matched) matched->wake(matched);
    return matched;
}

ccr_status ccr_wait_commit(ccr_wait_node *branch) {
    ccr_status status = ccr_branch_decide(branch, true);
    if (status != CCR_OK) return status;
    if (branch->kind == CCR_NODE_ONE) {
        ccr_port_after_removal(branch->source);
    } else {
        fired_waits fired = {0};
        match_after_commit(branch, &fired);
        wake_all(&fired);
    }
    return CCR_OK;
}

bool ccr_wait_has_ready_branch(ccr_wait *wait) {
    for (ccr_wait_node *node = wait->nodes; node < wait->nodes + wait->node_count;
         node += node->span) {
        if (!node->disabled && ccr_branch_decide(node, false) != CCR_AGAIN) return true;
    }
    return false;
}

bool ccr_wait_link(ccr_wait *wait) {
    bool linked_any = false;
    for (ccr_wait_node *node = wait->nodes; node < wait->nodes + wait->node_count; node++) {
        if (ccr_load(&node->linked, relaxed) || !node->source || (node - node->offset)->disabled) {
            continue;
        }
        ccr_wait_list *list = ccr_node_get_list(node);
        ccr_wait_list_lock(list);
        ccr_wait_list_add(list, node);
        ccr_lock_release(&list->lock);
        linked_any = true;
    }
    return linked_any;
}

static ccr_wait_node *find_notified_node(ccr_wait *wait) {
    ccr_wait_node *node = wait->nodes;
    while (!node->notified_demand) node++;
    return node;
}

ccr_wait_list *ccr_wait_get_notified_list(ccr_wait *wait) {
    return wait->notified_demand ? ccr_node_get_list(find_notified_node(wait)) : NULL;
}

void ccr_wait_forward_notification(ccr_wait *wait) {
    ccr_wait_node *node = find_notified_node(wait);
    node->notified_demand = false;
    fired_waits fired = {0};
    ccr_wait_list *list = ccr_node_get_list(node);
    ccr_wait_list_lock(list);
    /* A fork may have reset the list's `notified_demand`. */
    list->notified_demand -= list->notified_demand < wait->notified_demand ? list->notified_demand
                                                                           : wait->notified_demand;
    wait->notified_demand = 0;
    if (ccr_load(&list->first, relaxed)) match_waiters_locked(node->source, list, &fired);
    ccr_lock_release(&list->lock);
    if (fired.first) wake_all(&fired);
}

void ccr_wait_unlink(ccr_wait *wait) {
    for (ccr_wait_node *node = wait->nodes; node < wait->nodes + wait->node_count; node++) {
        node->requeue_at_front = false;
        if (!ccr_load(&node->linked, relaxed)) continue;
        ccr_wait_list *list = ccr_node_get_list(node);
        ccr_wait_list_lock(list);
        if (ccr_load(&node->linked, relaxed)) ccr_wait_list_remove(list, node);
        ccr_lock_release(&list->lock);
    }
    if (wait->notified_demand) ccr_wait_forward_notification(wait);
}
