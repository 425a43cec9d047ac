/* Operations on ports and latches, and matching them with waits.
 *
 * A thread that changes a source then matches its waiters, oldest first. The matcher either commits
 * a waiter's branch, or wakes the owner and adds to the list's `notified_demand`, so that the same
 * item wakes no other waiter. README.md has the protocol.
 */
#ifndef CCR_PORT_H
#define CCR_PORT_H

#include "port/runs.h"
#include "port/source.h"

/* The values of a queue's `overflow`. */
enum { CCR_WAIT_FOR_CAPACITY, CCR_DROP_OLDEST, CCR_DROP_NEWEST };

void ccr_port_close(ccr_port *port);
void ccr_port_match_takers(ccr_port *port);
void ccr_port_match_after_removal(ccr_port *port);
/* Posts `item` if `port` is empty and its oldest taker is a CCR_NODE_ONE. Returns false if the item
 * was not posted. */
bool ccr_port_try_handoff(ccr_port *port, ccr_word item);
void ccr_latch_match_waiters(ccr_latch *latch);

/* A removal frees capacity for senders, and may drain a closed port. */
static inline void ccr_port_after_removal(ccr_port *port) {
    if (CCR_UNLIKELY(!ccr_wait_list_is_empty(&port->senders) ||
                     ccr_load(&port->senders.ended, seq_cst))) { /* pairs with ccr_port_close */
        ccr_port_match_after_removal(port);
    }
}

static inline ccr_status ccr_port_post(ccr_port *port, ccr_word item) {
    if (!ccr_wait_list_is_empty(&port->takers) && ccr_port_try_handoff(port, item)) return CCR_OK;
    ccr_status status = ccr_queue_push(&port->queue, item);
    if (status == CCR_OK && !ccr_wait_list_is_empty(&port->takers)) ccr_port_match_takers(port);
    return status;
}

static inline ccr_status ccr_port_take(ccr_port *port, ccr_word *item) {
    ccr_status status = ccr_queue_pop(&port->queue, item);
    if (status == CCR_OK) ccr_port_after_removal(port);
    return status;
}

static inline void ccr_latch_open(ccr_latch *latch) {
    ccr_store_unless_gil(&latch->waiters.ended, true);
    if (!ccr_wait_list_is_empty(&latch->waiters)) ccr_latch_match_waiters(latch);
}

/* Must not run during ccr_latch_open. A wait that was only notified then finds the latch closed. */
static inline void ccr_latch_reset(ccr_latch *latch) {
    ccr_store_unless_gil(&latch->waiters.ended, false);
}

/* The remaining functions are for the owner of a wait. */

/* Call before each poll of the branches. */
static inline void ccr_wait_clear_notification(ccr_wait *wait) {
    if (CCR_LIKELY(ccr_load(&wait->state, relaxed) != CCR_NOTIFIED)) return;
    ccr_store_unless_gil(&wait->state, CCR_OWNED);
    ccr_wait_leave_notified_runs(wait);
}

ccr_status ccr_wait_commit(ccr_wait_node *branch);

/* Commits `branch` if it is ready, making it the winner. Returns CCR_CLOSED if it never can be. */
static inline ccr_status ccr_wait_try(ccr_wait_node *branch) {
    if (branch->kind == CCR_NODE_ONE && ccr_queue_is_idle(&((ccr_port *)branch->source)->queue)) {
        return CCR_AGAIN; /* the most common result of a poll */
    }
    return ccr_wait_commit(branch);
}

/* Returns true if an enabled branch is ready or closed. Takes no items. */
bool ccr_wait_has_ready_branch(ccr_wait *wait);
/* Links every enabled node that is unlinked. Returns true if there was one: then poll again. */
bool ccr_wait_link(ccr_wait *wait);
/* Returns the list that counts `wait->notified_demand`, or NULL if that is zero. */
ccr_wait_list *ccr_wait_get_notified_list(ccr_wait *wait);
/* Releases `wait->notified_demand`, which must be non-zero, and matches the other waiters. Call
 * after a poll, or before one that is delayed. */
void ccr_wait_forward_notification(ccr_wait *wait);
/* Unlinks every node and forwards any notification. No other thread then accesses the nodes. */
void ccr_wait_unlink(ccr_wait *wait);

#endif
