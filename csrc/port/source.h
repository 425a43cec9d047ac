/* The two kinds of source that a wait node can name: ports and latches. */
#ifndef CCR_SOURCE_H
#define CCR_SOURCE_H

#include "port/wait.h"

/* Each list is adjacent in memory to the queue end whose users read it. */
typedef struct {
    ccr_wait_list senders; /* `ended` is set before a close, so takers need not read the tail */
    ccr_queue queue;
    ccr_wait_list takers;
} ccr_port;

/* An event that wakes every waiter. Starts zeroed. */
typedef struct {
    ccr_wait_list waiters; /* `ended` is set when the latch opens */
} ccr_latch;

static inline ccr_wait_list *ccr_node_get_list(ccr_wait_node *node) {
    if (node->kind == CCR_NODE_LATCH) return &((ccr_latch *)node->source)->waiters;
    ccr_port *port = node->source;
    return node->kind == CCR_NODE_SEND ? &port->senders : &port->takers;
}

static inline bool ccr_latch_is_open(ccr_latch *latch) {
    return ccr_load(&latch->waiters.ended, seq_cst); /* pairs with ccr_latch_open */
}

#endif
