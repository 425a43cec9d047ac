/* A run is a sequence of adjacent nodes in a wait list that a matcher skips in one step.
 *
 * - In a blocked run, all branches are equal, so one check shows that none of them is ready.
 * - In a notified run, every owner will poll again, so none of them needs another notification.
 *
 * The first and last nodes of a run point to each other. Matchers build runs as they scan, so
 * linking costs nothing extra, and a run never reorders its list. The list lock guards all runs.
 */
#ifndef CCR_RUNS_H
#define CCR_RUNS_H

#include "port/source.h"

/* A cheap precondition of ccr_run_skip. */
static inline bool ccr_run_may_skip(ccr_wait_node *node) {
    return node->kind == CCR_NODE_ALL || node->kind == CCR_NODE_ANY ||
           node->kind == CCR_NODE_DRAINED || ccr_load(&node->in_notified_run, relaxed) ||
           ccr_load(&node->wait->state, relaxed) == CCR_NOTIFIED;
}

/* Returns the last node to skip, or NULL if `node` must be matched. `available` is the result of
 * count_available. `*run_last` is the state of one scan from the front of `list`. */
ccr_wait_node *ccr_run_skip(ccr_wait_list *list, ccr_wait_node *node, int64_t available,
                            ccr_wait_node **run_last);

/* For the owner, after it has cleared CCR_NOTIFIED. Takes each list lock that it needs. */
void ccr_wait_leave_notified_runs(ccr_wait *wait);

#endif
