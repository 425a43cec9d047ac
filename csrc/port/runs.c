#include "port/runs.h"

#include "port/branch.h"

/* `node` must be an end of its run, or in no run. */
static ccr_wait_node *get_other_end(ccr_wait_node *node) {
    return node->run_role == CCR_RUN_NONE ? node : node->run_peer;
}

/* Merges the run that ends at `left` with the next one, and returns the new last node. */
static ccr_wait_node *merge_with_next(ccr_wait_node *left) {
    ccr_wait_node *first = get_other_end(left), *last = get_other_end(left->next);
    left->run_role = left->next->run_role = CCR_RUN_INNER;
    ccr_run_set_ends(first, last);
    return last;
}

/* Splits the run around `node`. Costs the distance to the nearer end. */
static void split_at(ccr_wait_node *node) {
    if (node->run_role == CCR_RUN_INNER) {
        ccr_wait_node *first = node, *last = node;
        while (first->run_role == CCR_RUN_INNER && last->run_role == CCR_RUN_INNER) {
            first = first->previous;
            last = last->next;
        }
        if (first->run_role == CCR_RUN_INNER) first = last->run_peer;
        last = first->run_peer;
        ccr_run_set_ends(first, node->previous);
        ccr_run_set_ends(node, last);
    }
    ccr_run_remove(node);
}

void ccr_wait_leave_notified_runs(ccr_wait *wait) {
    for (ccr_wait_node *node = wait->nodes; node < wait->nodes + wait->node_count; node++) {
        /* Pairs with start_notified_run. */
        if (!ccr_load(&node->in_notified_run, seq_cst)) continue;
        ccr_wait_list *list = ccr_node_get_list(node);
        ccr_wait_list_lock(list);
        if (ccr_load(&node->in_notified_run, relaxed)) split_at(node);
        ccr_store(&node->in_notified_run, false, relaxed);
        ccr_lock_release(&list->lock);
    }
}

/* Stores and then loads, paired with ccr_wait_clear_notification. Returns false if the notification
 * has been cleared. */
static bool start_notified_run(ccr_wait_node *node) {
    ccr_store_unless_gil(&node->in_notified_run, true);
    if (ccr_load(&node->wait->state, seq_cst) == CCR_NOTIFIED) {
        split_at(node);
        return true;
    }
    ccr_store(&node->in_notified_run, false, relaxed);
    return false;
}

static ccr_wait_node *skip_notified_run(ccr_wait_list *list, ccr_wait_node *node) {
    bool follows_notified_run = node != ccr_load(&list->first, relaxed) &&
                                ccr_load(&node->previous->in_notified_run, relaxed);
    return follows_notified_run ? merge_with_next(node->previous) : get_other_end(node);
}

static ccr_wait_node *skip_blocked_run(ccr_wait_node *last) {
    while (last->next && !ccr_load(&last->next->in_notified_run, relaxed) &&
           ccr_branch_is_equal(last, last->next)) {
        last = merge_with_next(last);
    }
    return last;
}

ccr_wait_node *ccr_run_skip(ccr_wait_list *list, ccr_wait_node *node, int64_t available,
                            ccr_wait_node **run_last) {
    if (ccr_load(&node->in_notified_run, relaxed)) return skip_notified_run(list, node);
    if (node->run_role == CCR_RUN_FIRST) *run_last = node->run_peer;
    uint8_t state = ccr_load(&node->wait->state, relaxed);
    if (state == CCR_NOTIFIED && node->next && start_notified_run(node)) {
        return skip_notified_run(list, node);
    }
    if (state != CCR_ARMED || !ccr_branch_is_blocked(node, available)) return NULL;
    bool is_last = node->run_role == CCR_RUN_NONE || node->run_role == CCR_RUN_LAST;
    return skip_blocked_run(is_last ? node : *run_last);
}
