from .csrc cimport *


cdef extern from "_core/base/run_state.h":
    ctypedef struct ccr_run_state:
        PyObject* first_calling_task
        ccr_flag* runs_task_flag
        uint8_t daemon_state
    ctypedef struct ccr_exception_scope:
        pass
    ccr_counter ccr_closing_count, ccr_closing_epoch, ccr_source_item_epoch
    ccr_run_state* ccr_get_run_state()
    void ccr_record_source_item()
    void ccr_lock_cancellation()
    void ccr_unlock_cancellation()
    void ccr_run_state_reset_after_fork()
    void ccr_push_exception_scope(ccr_exception_scope* scope)
    void ccr_pop_exception_scope(ccr_exception_scope* scope)
    void ccr_wait_node_set_task(ccr_wait_node* node, PyObject* task)
    int ccr_latch_list_waiting_tasks(ccr_latch* latch, PyObject** tasks, int limit)


cdef extern from "Python.h":
    enum: CO_ASYNC_GENERATOR
    bint PyAsyncGen_CheckExact(object)
