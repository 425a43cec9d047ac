/* A wait group lets the owner of a wide wait poll only the branches whose sources have changed.
 *
 * While a group is open, its parent wait has only its leading nodes. Each child has some of the
 * others, as a separate wait with `owner_takes` set. A child is in one of three states:
 *
 *   taken   the owner has it, and may detach it to commit its branch
 *   armed   its nodes are linked
 *   fired   it is in the group's list, or a matcher is about to add it and notify the parent
 *
 * Only the parent's owner calls these functions. Lock order: the group, then the parent's state.
 */
#ifndef CCR_GROUP_H
#define CCR_GROUP_H

#include "port/child_wait.h"
#include "port/port.h"

/* Unlinks `parent` and leaves it `node_count` nodes. Every child starts taken and detached. */
void ccr_group_open(ccr_wait_group *group, ccr_wait *parent, uint16_t node_count);
/* Adds a taken child to an open group. `children` must have capacity for it. */
void ccr_group_append(ccr_wait_group *group, ccr_wait_node *nodes, uint16_t node_count);
/* Returns all nodes to the parent, and forwards the children's notifications. */
void ccr_group_close(ccr_wait_group *group);
/* Arms a taken child and forwards its notification. A child with a ready branch fires at once. */
void ccr_group_arm_child(ccr_child_wait *child);
/* Takes a fired child, which keeps its notified demand. Returns NULL if there is none. */
ccr_child_wait *ccr_group_take_fired(ccr_wait_group *group);
/* Unlinks a taken child, which keeps its notified demand. A commit stores items in the parent. */
void ccr_group_detach_child(ccr_child_wait *child);

#endif
