#include "port/group.h"

static void wake_child(ccr_wait *wait) {
    ccr_wait_group *group = CCR_CONTAINER(wait, ccr_child_wait, wait)->group;
    ccr_lock_acquire_unless_gil(&group->lock);
    wait->next_fired = group->first_fired;
    group->first_fired = wait;
    ccr_wait_notify(group->parent);
    ccr_lock_release(&group->lock);
}

static void assign_nodes(ccr_child_wait *child, ccr_wait *target_wait) {
    for (int i = 0; i < child->wait.node_count; i++) {
        child->wait.nodes[i].wait = target_wait;
        child->wait.nodes[i].in_child = target_wait == &child->wait;
    }
}

void ccr_group_detach_child(ccr_child_wait *child) {
    uint32_t notified_demand = child->wait.notified_demand;
    child->wait.notified_demand = 0; /* so that ccr_wait_unlink does not forward it */
    ccr_wait_unlink(&child->wait);
    child->wait.notified_demand = notified_demand;
    assign_nodes(child, child->group->parent);
}

static void init_child(ccr_child_wait *child, ccr_wait_group *group) {
    child->group = group;
    child->wait.owner_takes = true;
    child->wait.wake = wake_child;
}

void ccr_group_open(ccr_wait_group *group, ccr_wait *parent, uint16_t node_count) {
    ccr_wait_unlink(parent);
    group->parent = parent;
    group->full_node_count = parent->node_count;
    parent->node_count = node_count;
    for (uint32_t i = 0; i < group->child_count; i++) init_child(&group->children[i], group);
}

void ccr_group_append(ccr_wait_group *group, ccr_wait_node *nodes, uint16_t node_count) {
    ccr_child_wait *child = &group->children[group->child_count++];
    init_child(child, group);
    child->wait.nodes = nodes;
    child->wait.node_count = node_count;
    group->full_node_count += node_count;
}

void ccr_group_close(ccr_wait_group *group) {
    if (!group->parent) return;
    ccr_child_wait *children = group->children, *end = children + group->child_count;
    for (ccr_child_wait *child = children; child < end; child++) ccr_wait_reclaim(&child->wait);
    while (ccr_group_take_fired(group)) continue;
    for (ccr_child_wait *child = children; child < end; child++) {
        ccr_wait_unlink(&child->wait);
        assign_nodes(child, group->parent);
    }
    group->parent->node_count = group->full_node_count;
    group->parent = NULL;
}

void ccr_group_arm_child(ccr_child_wait *child) {
    ccr_wait *wait = &child->wait;
    if (wait->nodes->wait != wait) assign_nodes(child, wait);
    ccr_wait_clear_notification(wait);
    ccr_wait_link(wait);
    if (wait->notified_demand) ccr_wait_forward_notification(wait);
    if (!ccr_wait_has_ready_branch(wait) && ccr_wait_arm(wait)) return;
    ccr_group_count_fired(wait);
    wake_child(wait);
}

ccr_child_wait *ccr_group_take_fired(ccr_wait_group *group) {
    /* The load pairs with ccr_group_count_fired. A counted child is about to be woken. */
    for (unsigned tries = 0; ccr_load(&group->fired_count, seq_cst) > 0; ccr_backoff(&tries)) {
        ccr_lock_acquire_unless_gil(&group->lock);
        ccr_wait *wait = group->first_fired;
        if (wait) group->first_fired = wait->next_fired;
        ccr_lock_release(&group->lock);
        if (!wait) continue;
        ccr_fetch_add(&group->fired_count, (uint32_t)-1);
        return CCR_CONTAINER(wait, ccr_child_wait, wait);
    }
    return NULL;
}
