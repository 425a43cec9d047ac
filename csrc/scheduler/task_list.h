/* An intrusive list of the tasks that have waited, so that shutdown can find them. Each worker has
 * one, so that registration is seldom contended. Starts zeroed. */
#ifndef CCR_TASK_LIST_H
#define CCR_TASK_LIST_H

#include "base/spinlock.h"

typedef struct ccr_task_list ccr_task_list;

typedef struct ccr_task_node {
    struct ccr_task_node *next, *previous;
    ccr_task_list *task_list; /* NULL while unregistered; written only by the task's thread */
} ccr_task_node;

struct ccr_task_list {
    ccr_lock lock; /* guards this list and the links of its nodes */
    bool is_shut_down;
    size_t count;
    ccr_task_node *first;
};

/* Returns false if `task_list` is shut down. */
static inline bool ccr_task_list_add(ccr_task_list *task_list, ccr_task_node *task_node) {
    ccr_lock_acquire_unless_gil(&task_list->lock);
    bool is_open = !task_list->is_shut_down;
    if (is_open) {
        *task_node = (ccr_task_node){.next = task_list->first, .task_list = task_list};
        if (task_list->first) task_list->first->previous = task_node;
        task_list->first = task_node;
        task_list->count++;
    }
    ccr_lock_release(&task_list->lock);
    return is_open;
}

static inline void ccr_task_list_remove(ccr_task_node *task_node) {
    ccr_task_list *task_list = task_node->task_list;
    ccr_lock_acquire_unless_gil(&task_list->lock);
    *(task_node->previous ? &task_node->previous->next : &task_list->first) = task_node->next;
    if (task_node->next) task_node->next->previous = task_node->previous;
    task_list->count--;
    task_node->task_list = NULL;
    ccr_lock_release(&task_list->lock);
}

#endif
