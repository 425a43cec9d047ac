/* Checking whether one branch of a wait is ready, and committing it atomically. */
#ifndef CCR_BRANCH_H
#define CCR_BRANCH_H

#include "port/source.h"

/* Returns CCR_OK if `branch` is ready, CCR_AGAIN if it may become ready, and CCR_CLOSED if it never
 * can. With `commit`, a ready branch also takes or sends, and becomes its wait's `winner`. The
 * caller owns or has locked the wait, and then matches the waiters of the changed ports. */
ccr_status ccr_branch_decide(ccr_wait_node *branch, bool commit);

/* The remaining functions require the lock of the list that `node` is in. */

/* Returns true if the branch lacks items, given `available` items in the node's port. Reads only
 * immutable fields, so the wait need not be locked. */
bool ccr_branch_is_blocked(ccr_wait_node *node, int64_t available);
/* Returns true if both branches are always blocked together. Requires that ccr_branch_is_blocked
 * has returned true for `node`. */
bool ccr_branch_is_equal(ccr_wait_node *node, ccr_wait_node *other);
/* Subtracts the new items of the node's port from the shortfall of a CCR_NODE_ANY branch, whose
 * wait must be locked. Returns true if the branch need not be decided. */
bool ccr_branch_update_shortfall(ccr_wait_node *node);

#endif
