#include "port/wait.h"

#include "base/alloc.h"

void ccr_wait_list_reset_after_fork(ccr_wait_list *list) {
    for (ccr_wait_node *node = ccr_load(&list->first, relaxed); node; node = node->next) {
        node->run_role = CCR_RUN_NONE;
        ccr_store(&node->in_notified_run, false, relaxed);
        ccr_store(&node->linked, false, relaxed);
    }
    ccr_store(&list->first, NULL, relaxed);
    list->notified_demand = 0;
    list->generation = ccr_generation;
}

void ccr_wait_trim(ccr_wait *wait) {
    if (wait->items != &wait->only_item) ccr_free(wait->items);
    ccr_wait_init(wait);
}

bool ccr_wait_reserve(ccr_wait *wait, uint64_t count) {
    if (count <= wait->item_capacity) return true;
    ccr_word *items = count <= UINT32_MAX ? ccr_alloc(count * sizeof *items) : NULL;
    if (!items) return false;
    ccr_wait_trim(wait);
    wait->items = items;
    wait->item_capacity = (uint32_t)count;
    return true;
}

bool ccr_wait_reclaim(ccr_wait *wait) {
    if (!ccr_wait_lock(wait)) return false;
    ccr_wait_unlock(wait, CCR_OWNED);
    return true;
}

void ccr_wait_fire(ccr_wait *wait, ccr_wait_node *branch) {
    if (!ccr_wait_reclaim(wait)) return;
    if (branch && !wait->owner_takes) wait->winner = branch;
    wait->wake(wait);
}

void ccr_wait_notify(ccr_wait *wait) { ccr_wait_fire(wait, NULL); }

void ccr_run_remove(ccr_wait_node *node) {
    if (node->run_role == CCR_RUN_FIRST) ccr_run_set_ends(node->next, node->run_peer);
    if (node->run_role == CCR_RUN_LAST) ccr_run_set_ends(node->run_peer, node->previous);
    node->run_role = CCR_RUN_NONE;
}
