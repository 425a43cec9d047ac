/* The state of a wait group and its children, and the operations that a matcher performs on it.
 * group.h has the owner's operations and the protocol. */
#ifndef CCR_CHILD_WAIT_H
#define CCR_CHILD_WAIT_H

#include "port/wait.h"

typedef struct ccr_wait_group ccr_wait_group;

/* Starts zeroed, except for `wait.nodes` and `wait.node_count`. */
typedef struct {
    ccr_wait wait;
    ccr_wait_group *group;
    _Atomic bool is_skipped; /* see ccr_group_mark_skipped */
} ccr_child_wait;

/* Starts zeroed, except for `children` and `child_count`. */
struct ccr_wait_group {
    ccr_child_wait *children;
    uint32_t child_count;
    uint16_t full_node_count; /* the parent's `node_count` while the group is closed */
    ccr_wait *parent;         /* NULL unless the group is open */
    _Atomic uint32_t fired_count;
    _Atomic bool has_skipped_child;
    ccr_lock lock;         /* guards `first_fired`, and keeps `parent` alive while it is notified */
    ccr_wait *first_fired; /* linked by `next_fired` */
};

/* Requires the lock of `list`. Another waiter's notified demand hides an item from the children in
 * `list`. This marks them without a wake-up, so that each owner checks them in its next poll, and
 * admits no later item first. */
void ccr_group_mark_skipped(ccr_wait_list *list);

/* Call before the fired node leaves its list. A later post to that port finds no waiter, and relies
 * on `fired_count`: the owner sees the increment before any item that is posted later. */
static inline void ccr_group_count_fired(ccr_wait *child) {
    ccr_fetch_add(&CCR_CONTAINER(child, ccr_child_wait, wait)->group->fired_count, 1);
}

/* If this returns false, `child` must get no notified demand: its owner may be in a handler, and
 * would not forward it. Call after ccr_group_count_fired. The load pairs with the ccr_wait_lock
 * before the parent's wake, so after a true result, the owner's next poll takes `child`. */
static inline bool ccr_group_is_parent_armed(ccr_wait *child) {
    ccr_wait *parent = CCR_CONTAINER(child, ccr_child_wait, wait)->group->parent;
    return ccr_load(&parent->state, seq_cst) == CCR_ARMED;
}

#endif
