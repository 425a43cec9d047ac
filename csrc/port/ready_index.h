/* A wait group whose taken children are in a heap, so that its owner finds the earliest ready
 * branch in logarithmic time. Only the owner uses it, and nothing allocates after
 * ccr_index_init. */
#ifndef CCR_READY_INDEX_H
#define CCR_READY_INDEX_H

#include "port/group.h"

typedef struct {
    uint64_t sequence_number; /* a lower bound, which is 0 until the owner has checked the branch */
    uint32_t child;           /* its index in the group; breaks ties */
} ccr_index_entry;

/* Starts zeroed. */
typedef struct {
    ccr_wait_group group;
    ccr_index_entry *heap;
    uint32_t heap_size;
    uint32_t capacity; /* in children */
    uint32_t notified_count;
    uint32_t *notified_children; /* taken children that may have notified demand */
    uint32_t timed_count;
    uint32_t *timed_children; /* the children that were armed with a deadline */
    uint8_t *flags;           /* for each child */
} ccr_ready_index;

/* Returns false if allocation fails. Call ccr_index_destroy in either case. */
bool ccr_index_init(ccr_ready_index *index, uint32_t child_count, uint32_t capacity);
void ccr_index_destroy(ccr_ready_index *index);
/* Opens the group, with every child in the heap. */
void ccr_index_open(ccr_ready_index *index, ccr_wait *parent, uint16_t node_count);
/* Adds a child to an open index that is below `capacity`. `nodes` follow the parent's last. */
void ccr_index_append(ccr_ready_index *index, ccr_wait_node *nodes, uint16_t node_count);
/* Moves the children that have fired into the heap. */
void ccr_index_take_fired(ccr_ready_index *index);
/* Moves the children that have a deadline into the heap, because each poll must check them. Call
 * before ccr_index_take_fired. */
void ccr_index_reclaim_timed(ccr_ready_index *index);
/* Moves the children that ccr_group_mark_skipped has marked into the heap. */
void ccr_index_reclaim_skipped(ccr_ready_index *index);
/* Call at the end of each poll. */
void ccr_index_forward_notifications(ccr_ready_index *index);

/* These act on `heap[0]`. Arming removes it until it fires, and discarding until the next open. */
void ccr_index_set_top_sequence_number(ccr_ready_index *index, uint64_t sequence_number);
void ccr_index_arm_top(ccr_ready_index *index, bool has_deadline);
void ccr_index_discard_top(ccr_ready_index *index);

#endif
