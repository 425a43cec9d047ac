#include "port/ready_index.h"

#include "base/alloc.h"

enum { IS_ARMED = 1, IS_IN_NOTIFIED = 2 };

bool ccr_index_init(ccr_ready_index *index, uint32_t child_count, uint32_t capacity) {
    index->capacity = capacity;
    index->group.children = ccr_alloc_zeroed(capacity * sizeof *index->group.children);
    index->group.child_count = child_count;
    index->heap = ccr_alloc(capacity * sizeof *index->heap);
    index->notified_children = ccr_alloc(capacity * sizeof *index->notified_children);
    index->timed_children = ccr_alloc(capacity * sizeof *index->timed_children);
    index->flags = ccr_alloc_zeroed(capacity);
    return index->group.children && index->heap && index->notified_children &&
           index->timed_children && index->flags;
}

void ccr_index_destroy(ccr_ready_index *index) {
    ccr_free(index->group.children);
    ccr_free(index->heap);
    ccr_free(index->notified_children);
    ccr_free(index->timed_children);
    ccr_free(index->flags);
}

static bool is_before(ccr_index_entry left, ccr_index_entry right) {
    return left.sequence_number != right.sequence_number
               ? left.sequence_number < right.sequence_number
               : left.child < right.child;
}

static void push_entry(ccr_ready_index *index, ccr_index_entry entry) {
    uint32_t slot = index->heap_size++;
    for (; slot > 0 && is_before(entry, index->heap[(slot - 1) / 2]); slot = (slot - 1) / 2) {
        index->heap[slot] = index->heap[(slot - 1) / 2];
    }
    index->heap[slot] = entry;
}

static void replace_top(ccr_ready_index *index, ccr_index_entry entry) {
    ccr_index_entry *heap = index->heap;
    uint32_t slot = 0;
    for (uint32_t next = 1; next < index->heap_size; slot = next, next = 2 * next + 1) {
        if (next + 1 < index->heap_size && is_before(heap[next + 1], heap[next])) next++;
        if (!is_before(heap[next], entry)) break;
        heap[slot] = heap[next];
    }
    heap[slot] = entry;
}

static uint32_t pop_top(ccr_ready_index *index) {
    uint32_t child = index->heap[0].child;
    replace_top(index, index->heap[--index->heap_size]);
    return child;
}

void ccr_index_open(ccr_ready_index *index, ccr_wait *parent, uint16_t node_count) {
    index->heap_size = index->group.child_count;
    index->notified_count = index->timed_count = 0;
    for (uint32_t child = 0; child < index->heap_size; child++) {
        index->heap[child] = (ccr_index_entry){.child = child};
        index->flags[child] = 0;
    }
    ccr_group_open(&index->group, parent, node_count);
}

void ccr_index_append(ccr_ready_index *index, ccr_wait_node *nodes, uint16_t node_count) {
    push_entry(index, (ccr_index_entry){.child = index->group.child_count});
    ccr_group_append(&index->group, nodes, node_count);
}

void ccr_index_take_fired(ccr_ready_index *index) {
    for (ccr_child_wait *fired; (fired = ccr_group_take_fired(&index->group));) {
        uint32_t child = (uint32_t)(fired - index->group.children);
        push_entry(index, (ccr_index_entry){.child = child});
        if (!(index->flags[child] & IS_IN_NOTIFIED)) {
            index->notified_children[index->notified_count++] = child;
        }
        index->flags[child] = IS_IN_NOTIFIED;
    }
}

static void reclaim_child(ccr_ready_index *index, uint32_t child) {
    if (!ccr_wait_reclaim(&index->group.children[child].wait)) return; /* it is fired or taken */
    index->flags[child] &= IS_IN_NOTIFIED;
    push_entry(index, (ccr_index_entry){.child = child});
}

void ccr_index_reclaim_timed(ccr_ready_index *index) {
    while (index->timed_count > 0) {
        reclaim_child(index, index->timed_children[--index->timed_count]);
    }
}

void ccr_index_reclaim_skipped(ccr_ready_index *index) {
    ccr_wait_group *group = &index->group;
    /* These loads pair with ccr_group_mark_skipped. */
    if (!ccr_load(&group->has_skipped_child, seq_cst)) return;
    ccr_store_unless_gil(&group->has_skipped_child, false);
    for (uint32_t child = 0; child < group->child_count; child++) {
        if (!ccr_load(&group->children[child].is_skipped, seq_cst)) continue;
        ccr_store_unless_gil(&group->children[child].is_skipped, false);
        reclaim_child(index, child);
    }
}

void ccr_index_forward_notifications(ccr_ready_index *index) {
    while (index->notified_count > 0) {
        uint32_t child = index->notified_children[--index->notified_count];
        ccr_wait *wait = &index->group.children[child].wait;
        index->flags[child] &= IS_ARMED;
        if (!index->flags[child] && wait->notified_demand) ccr_wait_forward_notification(wait);
    }
}

void ccr_index_set_top_sequence_number(ccr_ready_index *index, uint64_t sequence_number) {
    replace_top(index, (ccr_index_entry){.sequence_number = sequence_number,
                                         .child = index->heap[0].child});
}

void ccr_index_arm_top(ccr_ready_index *index, bool has_deadline) {
    uint32_t child = pop_top(index);
    if (has_deadline) index->timed_children[index->timed_count++] = child;
    index->flags[child] |= IS_ARMED;
    ccr_group_arm_child(&index->group.children[child]);
}

void ccr_index_discard_top(ccr_ready_index *index) {
    ccr_wait_unlink(&index->group.children[pop_top(index)].wait);
}
