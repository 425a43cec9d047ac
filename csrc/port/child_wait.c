#include "port/child_wait.h"

void ccr_group_mark_skipped(ccr_wait_list *list) {
    for (ccr_wait_node *node = ccr_load(&list->first, relaxed); node; node = node->next) {
        if (!node->in_child) continue;
        ccr_child_wait *child = CCR_CONTAINER(node->wait, ccr_child_wait, wait);
        /* These pair with ccr_index_reclaim_skipped, which clears them in the opposite order. */
        ccr_store_unless_gil(&child->is_skipped, true);
        ccr_store_unless_gil(&child->group->has_skipped_child, true);
    }
}
