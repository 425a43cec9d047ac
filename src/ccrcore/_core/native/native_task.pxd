cimport cython

from ..base.csrc cimport *
from ..port.port cimport Port


cdef extern from "_core/native/capi.h":
    enum: CCRCORE_CANCELLED
    ctypedef bint c_bool "bool"
    ctypedef int (*ccr_task_function)(void*) noexcept
    ctypedef int (*ccr_range_function)(void*, size_t, size_t) noexcept
    ctypedef int (*ccr_word_function)(void*, ccr_word) noexcept
    ctypedef struct ccr_native_job:
        ccr_job job
    ctypedef struct ccr_native_task:
        ccr_task_function function
        ccr_range_function range_function
        void* data
        size_t count
        size_t grain
        bint started
        bint cancelled_before_start
        bint work_skipped
        int code
        void (*ended)(ccr_native_task*) noexcept
    ctypedef struct ccr_deferred_release:
        ccr_deferred_release* next
        PyObject* object
        void* memory
    ctypedef struct ccr_reaped_task:
        ccr_native_task task
        ccr_deferred_release deferred_release
    ctypedef struct ccr_handler_loop:
        ccr_native_job job
        ccr_native_task task
        ccr_job* supervisor
        ccr_wait* wait
        ccr_flag* state_changed
        ccr_word_function function
        void* data
        bint report_idle
        bint idle
        bint drained
        int code
    ctypedef struct ccrcore_port

    bint ccr_native_start(ccr_native_task* task, ccr_run_queue* run_queue)
    bint ccr_native_cancel_if_unstarted(ccr_native_task* task)
    void ccr_native_cancel(ccr_native_task* task)
    bint ccr_native_is_blocked(ccr_native_task* task)
    void ccr_word_port_reset_after_fork(ccr_port* port)
    void ccr_handler_loop_init(ccr_handler_loop* handler_loop, ccr_run_queue* run_queue)
    ccr_deferred_release* ccr_deferred_releases_wait(c_bool* needs_spare)
    void ccr_deferred_releases_reset()
    void ccr_reap_task(ccr_native_task* task)
    ccrcore_port* ccr_handle_new(object owner, ccr_port* port, ccr_counter* dropped)
    void ccr_handle_release(ccrcore_port* handle)
    object ccr_new_api_capsule(ccrcore_port* (*port_open)(object) except NULL)
    void ccr_api_finalize()


cdef class WordPort(Port):
    pass


@cython.final
cdef class Binding:
    cdef void* function
    cdef void* data
    cdef object owners
    cdef Py_buffer view
    cdef bint has_view
    cdef ccrcore_port* handle


cdef int register_port(object port) except -1
cdef Binding validate_binding(Binding binding)


cdef inline bint is_failure(int code, ccr_native_task* task) noexcept:
    return code != 0 and not (code == CCRCORE_CANCELLED and task.work_skipped)
