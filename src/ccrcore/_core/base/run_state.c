#include "_core/base/run_state.h"

_Thread_local ccr_run_state ccr_thread_run_state;
ccr_counter ccr_closing_count, ccr_closing_epoch, ccr_source_item_epoch;
PyMutex ccr_cancellation_mutex;

int ccr_latch_list_waiting_tasks(ccr_latch *latch, PyObject **tasks, int limit) {
    int count = 0;
    ccr_wait_list_lock(&latch->waiters);
    ccr_wait_node *node = ccr_load(&latch->waiters.first, relaxed);
    for (; node && limit-- > 0; node = node->next) {
        /* The task cannot end before it has unlinked its node, under this lock. */
        PyObject *task = (PyObject *)__atomic_load_n(&node->argument, __ATOMIC_RELAXED);
        if (task) tasks[count++] = Py_NewRef(task);
    }
    ccr_lock_release(&latch->waiters.lock);
    return count;
}
