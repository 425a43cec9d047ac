/* Process-wide and per-thread state for cancellation, inline runs and closing. */
#ifndef CCR_RUN_STATE_H
#define CCR_RUN_STATE_H

#include "_core/base/thread_state.h"

typedef struct {
    PyObject *first_calling_task; /* borrowed: the lowest task that is running another inline */
    ccr_flag *runs_task_flag; /* a worker's: set while it runs the first step of a spawned task */
    uint8_t daemon_state;     /* 0 until it is known; then 1 + whether the thread is a daemon */
} ccr_run_state;

extern _Thread_local ccr_run_state ccr_thread_run_state;
static inline ccr_run_state *ccr_get_run_state(void) { return &ccr_thread_run_state; }

/* The number of dispatchers that are closing, and the number of closes that have ever begun. */
extern ccr_counter ccr_closing_count, ccr_closing_epoch;
/* `ccr_closing_epoch` when a handler last took an item of a timer or a daemon thread. */
extern ccr_counter ccr_source_item_epoch;

static inline void ccr_record_source_item(void) { ccr_source_item_epoch = ccr_closing_epoch; }

/* Held while one cancellation marks its tasks, and to consume a mark, so that no task reacts before
 * all affected tasks are marked. No Python code runs under it, so a GIL is sufficient. */
extern PyMutex ccr_cancellation_mutex;

static inline void ccr_lock_cancellation(void) {
    if (!CCR_HAS_GIL) PyMutex_Lock(&ccr_cancellation_mutex);
}

static inline void ccr_unlock_cancellation(void) {
    if (!CCR_HAS_GIL) PyMutex_Unlock(&ccr_cancellation_mutex);
}

static inline void ccr_run_state_reset_after_fork(void) {
    ccr_cancellation_mutex = (PyMutex){0};
    ccr_thread_run_state.first_calling_task = NULL;
}

/* A latch node does not use `argument`. While a task waits on that node alone, without a timeout,
 * `argument` points to the task, for the search in deadlocks.pyx. */
static inline void ccr_wait_node_set_task(ccr_wait_node *node, PyObject *task) {
    __atomic_store_n(&node->argument, (uintptr_t)task, __ATOMIC_RELAXED);
}

/* Stores new references to the tasks of the first `limit` nodes in `tasks`. Returns their count. */
int ccr_latch_list_waiting_tasks(ccr_latch *latch, PyObject **tasks, int limit);

#endif
