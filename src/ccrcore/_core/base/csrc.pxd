# Cython declarations for csrc and for the headers in this directory, which document each call.
#
# Cython counts a reference each time it passes a field as an object, and without a GIL that can be
# a contended atomic. So hot calls take a `PyObject*`, or are passed `<Type><PyObject*>field`.

from cpython.object cimport PyObject, PyTypeObject, visitproc
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.stdint cimport UINT64_MAX, int64_t, uint8_t, uint16_t, uint32_t, uint64_t


cdef extern from "Python.h":
    ctypedef struct PyThreadState
    ctypedef enum PySendResult:
        PYGEN_RETURN, PYGEN_ERROR, PYGEN_NEXT
    ctypedef PySendResult (*sendfunc)(PyObject*, PyObject*, PyObject**) noexcept
    ctypedef PyObject* (*iternextfunc)(PyObject*) noexcept
    enum: CO_GENERATOR, CO_COROUTINE

    PySendResult PyIter_Send(PyObject* body, object value, PyObject** result) except PYGEN_ERROR
    PyObject* call_unchecked "PyObject_Vectorcall"(PyObject*, PyObject**, size_t, PyObject*)
    void PyErr_Clear()
    object ccr_take_error "PyErr_GetRaisedException"()
    PyObject* current_frame "(PyObject *)PyEval_GetFrame"()
    int Py_GetRecursionLimit()
    int Py_EnterRecursiveCall(const char* where) except *
    void Py_LeaveRecursiveCall()
    bint Py_IsInitialized()
    object PyObject_Vectorcall(PyObject* function, PyObject** args, size_t count, PyObject* names)
    bint PyCoro_CheckExact(object)
    bint PyGen_CheckExact(object)
    object PyContext_Copy(PyObject* context)
    object PyContext_CopyCurrent()
    int PyContext_Enter(PyObject* context) except -1
    int PyContext_Exit(PyObject* context) except -1
    int PyErr_CheckSignals() except -1
    unsigned long PyThread_get_thread_ident()


cdef extern from "_core/base/type_slots.h":
    """
    #include "port/ready_index.h"
    #define ccr_word_to_object(word) ((PyObject *)(uintptr_t)(word))
    #define ccr_object_to_word(object) ((ccr_word)(uintptr_t)(object))
    #define ccr_steal(pointer) (pointer)
    #define ccr_container(pointer, offset) ((PyObject *)((char *)(pointer) - (offset)))
    """
    ctypedef uint64_t ccr_word
    ctypedef int64_t ccr_time
    ctypedef bint ccr_bool "bool"  # one byte, where a bint is four
    ctypedef bint ccr_flag
    ctypedef bint ccr_lock
    ctypedef Py_ssize_t ccr_counter

    PyObject* ccr_word_to_object(ccr_word word)
    ccr_word ccr_object_to_word(object item)
    # Steals the reference instead of adding one.
    object ccr_steal(PyObject* pointer)
    # The object that has a field at `pointer`, `offset` bytes in.
    PyObject* ccr_container(void* pointer, Py_ssize_t offset)

    # thread_state.h, type_slots.h, cpython_compat.h
    const bint CCR_HAS_GIL
    ctypedef struct ccr_thread:
        PyObject* running_task
        unsigned ready_await_count
        int added_recursion_depth
        unsigned callback_depth
        PyObject* deferred_callbacks
        PyObject* clock
        unsigned initial_ready_await_count
        Py_ssize_t trace_number
        bint is_in_loop_dispatcher
        int timeout_scope_count
    ccr_flag ccr_tracing, ccr_tracking_causes
    ccr_thread* ccr_this_thread()
    void ccr_flag_set(ccr_flag* flag, bint value)
    bint ccr_flag_acquire(ccr_flag* flag)
    void ccr_flag_release(ccr_flag* flag)
    Py_ssize_t ccr_counter_add(ccr_counter* counter, Py_ssize_t amount)
    PyThreadState* ccr_detach()
    void ccr_attach(PyThreadState* state)
    bint ccr_spin_until_set(ccr_flag* flag)
    PyObject* ccr_get_context_variables(PyObject* context)
    bint ccr_has_direct_base(object value, PyTypeObject* base)
    void ccr_flag_mark(ccr_flag* flag)
    void ccr_defer_refcount(object value)
    int ccr_get_recursion_depth()
    void ccr_add_recursion_depth(int frames)
    void ccr_make_field_ref_shared(object holder, PyObject* value)
    void ccr_incref_shared(object value)
    void ccr_make_ref_shared(PyObject* value)
    bint ccr_is_external_thread()
    void ccr_incref_for_port(ccr_port* port, object item)
    void ccr_record_item_thread(ccr_port* port, PyObject* item)
    bint ccr_is_uniquely_referenced(PyObject* pointer)
    PyObject* ccr_next_from_send(sendfunc send, PyObject* iterator)
    void ccr_clear_returned_value(ccr_thread* thread)
    int ccr_set_stepping_slots(PyTypeObject* type, sendfunc send, iternextfunc next) except -1
    void ccr_set_collector_slots(PyTypeObject* type, void* traverse, void* clear)
    int ccr_port_traverse(ccr_port* port, visitproc visit, void* argument)
    int ccr_get_code_flags(PyObject* function)
    object ccr_call_with_tuple(PyObject* function, object arguments)
    tuple ccr_new_tuple(PyObject** items, Py_ssize_t count)
    void ccr_clear_list(list items)
    object ccr_new_vector_function(PyTypeObject* cls, const char* name, void* body, const char* doc)
    bint ccr_is_awaitable(object value)
    void ccr_warn_unused(const char* function_name)

    # cpython_compat.h
    ctypedef struct PyMethodDef:
        const char* ml_name
        void* ml_meth
        int ml_flags
        const char* ml_doc
    PyObject* ccr_get_type_dict(PyObject* cls)
    PyObject* ccr_find_in_type(type cls, object name)
    unsigned int ccr_get_type_version(PyObject* instance)
    int ccr_assign_type_version(type cls)
    PyMethodDef* ccr_get_method_definition(object descriptor)
    Py_ssize_t ccr_get_member_offset(object descriptor)
    void ccr_visit_gc_objects(int (*visit)(PyObject*, void*) noexcept, void* argument)
    void ccr_make_method_descriptor(object cls, Py_ssize_t vectorcall_offset)

    # alloc_retry.h
    list ccr_new_list_with_retry(Py_ssize_t size)
    tuple ccr_new_tuple_with_retry(Py_ssize_t size)
    object ccr_new_int_with_retry(uint64_t number)
    tuple ccr_new_pair_with_retry(object first, object second)
    object ccr_append_with_retry(list items, object item)
    object ccr_call_with_retry(object function, PyObject* a, PyObject* b, PyObject* c)

    # base/
    bint ccr_gil_protected
    void ccr_lock_acquire_unless_gil(ccr_lock* lock)
    void ccr_backoff(unsigned* tries)
    void ccr_lock_acquire(ccr_lock* lock)
    void ccr_lock_release(ccr_lock* lock)
    void* ccr_alloc(size_t size)
    void ccr_free(void* memory)
    const ccr_time CCR_NEVER, CCR_MICROSECOND, CCR_MILLISECOND, CCR_SECOND
    uint16_t ccr_generation
    ccr_time ccr_now()
    ccr_time ccr_time_add(ccr_time start, ccr_time delay)
    void ccr_os_name_thread(const char* name)
    void ccr_os_after_fork()
    ctypedef struct ccr_parker:
        pass
    bint ccr_has_token(ccr_parker* parker)
    bint ccr_park(ccr_parker* parker, ccr_time deadline)
    bint ccr_spin_then_park(ccr_parker* parker, ccr_time deadline)
    void ccr_park_until_token(ccr_parker* parker)
    void ccr_unpark(ccr_parker* parker)

    # base/status.h, port/queue.h
    ctypedef enum ccr_status:
        CCR_OK, CCR_AGAIN, CCR_CLOSED, CCR_NO_MEMORY
    const int64_t CCR_UNBOUNDED
    ctypedef struct ccr_entry:
        ccr_word item
        uint64_t position
        uint64_t sequence_number
    ctypedef struct ccr_slot:
        pass
    ctypedef struct ccr_queue:
        int64_t capacity
        uint8_t overflow
        bint holds_words
        bint holds_tokens
        bint is_counter
        ccr_flag migrated
        ccr_flag crosses_threads
    ccr_status ccr_queue_push(ccr_queue* queue, ccr_word item)
    void ccr_queue_close(ccr_queue* queue)
    ccr_status ccr_queue_pop(ccr_queue* queue, ccr_word* item)
    int64_t ccr_queue_length(ccr_queue* queue)
    uint64_t ccr_queue_count_added(ccr_queue* queue)
    uint64_t ccr_queue_sequence_counter
    void ccr_queue_add_sequencing_count(ccr_queue* queue, int change)
    int ccr_queue_visit(ccr_queue* queue, int (*visit)(ccr_word, void*) noexcept, void* argument)
    bint ccr_queue_is_idle(ccr_queue* queue)
    bint ccr_queue_is_closed(ccr_queue* queue)
    void ccr_queue_destroy(ccr_queue* queue)
    void ccr_queue_lock(ccr_queue* queue)
    void ccr_queue_unlock(ccr_queue* queue)
    int64_t ccr_locked_get_length(ccr_queue* queue)
    ccr_word ccr_locked_pop(ccr_queue* queue)
    ccr_entry ccr_locked_peek(ccr_queue* queue, int64_t offset)
    ccr_status ccr_locked_scan(ccr_queue* queue, uint64_t* position, ccr_entry* found)
    bint ccr_locked_remove(ccr_queue* queue, uint64_t position)

    # port/wait.h, source.h, branch.h, port.h
    enum:
        CCR_ARMED, CCR_MAX_NODES, CCR_MAX_ITEMS
        CCR_NODE_NONE, CCR_NODE_ONE, CCR_NODE_ALL, CCR_NODE_ANY, CCR_NODE_UNSEEN
        CCR_NODE_SEND, CCR_NODE_DRAINED, CCR_NODE_LATCH
    ctypedef struct ccr_wait_node:
        ccr_wait* wait
        void* source
        uint64_t argument
        uint32_t need
        uint16_t offset
        uint16_t span
        uint8_t kind
        bint owner_takes
        bint partial
        bint disabled
    ctypedef struct ccr_wait:
        uint8_t state
        bint owner_takes
        uint16_t node_count
        ccr_wait_node* nodes
        ccr_wait_node* winner
        uint32_t notified_demand
        ccr_word* items
        uint32_t item_count
        uint32_t item_capacity
        void (*wake)(ccr_wait*) noexcept
        ccr_wait* next_fired
    ctypedef struct ccr_wait_list:
        pass
    ctypedef struct ccr_port:
        ccr_wait_list senders
        ccr_queue queue
        ccr_wait_list takers
    ctypedef struct ccr_latch:
        pass
    void ccr_wait_node_init(ccr_wait_node* node, ccr_wait* wait)
    void ccr_wait_init(ccr_wait* wait)
    bint ccr_wait_reserve(ccr_wait* wait, uint64_t count)
    void ccr_wait_trim(ccr_wait* wait)
    void ccr_wait_clear_notification(ccr_wait* wait)
    bint ccr_wait_arm(ccr_wait* wait)
    bint ccr_wait_reclaim(ccr_wait* wait)
    void ccr_wait_notify(ccr_wait* wait)
    bint ccr_wait_list_is_empty(ccr_wait_list* list)
    ccr_status ccr_branch_decide(ccr_wait_node* branch, bint commit)
    ccr_status ccr_wait_try(ccr_wait_node* branch)
    bint ccr_wait_has_ready_branch(ccr_wait* wait)
    bint ccr_wait_link(ccr_wait* wait)
    void ccr_wait_forward_notification(ccr_wait* wait)
    void ccr_wait_unlink(ccr_wait* wait)
    ccr_status ccr_port_post(ccr_port* port, ccr_word item)
    ccr_status ccr_port_take(ccr_port* port, ccr_word* item)
    void ccr_port_after_removal(ccr_port* port)
    void ccr_port_match_takers(ccr_port* port)
    void ccr_port_match_after_removal(ccr_port* port)
    void ccr_port_close(ccr_port* port)
    bint ccr_latch_is_open(ccr_latch* latch)
    void ccr_latch_open(ccr_latch* latch)
    void ccr_latch_reset(ccr_latch* latch)

    # port/child_wait.h, group.h, ready_index.h
    ctypedef struct ccr_child_wait:
        ccr_wait wait
    ctypedef struct ccr_wait_group:
        ccr_child_wait* children
        uint32_t child_count
        uint16_t full_node_count
        ccr_wait* parent
    void ccr_group_close(ccr_wait_group* group)
    void ccr_group_detach_child(ccr_child_wait* child)
    ctypedef struct ccr_index_entry:
        uint64_t sequence_number
        uint32_t child
    ctypedef struct ccr_ready_index:
        ccr_wait_group group
        ccr_index_entry* heap
        uint32_t heap_size
        uint32_t capacity
    bint ccr_index_init(ccr_ready_index* index, uint32_t child_count, uint32_t capacity)
    void ccr_index_append(ccr_ready_index* index, ccr_wait_node* nodes, uint16_t node_count)
    void ccr_index_destroy(ccr_ready_index* index)
    void ccr_index_open(ccr_ready_index* index, ccr_wait* parent, uint16_t node_count)
    void ccr_index_take_fired(ccr_ready_index* index)
    void ccr_index_forward_notifications(ccr_ready_index* index)
    void ccr_index_set_top_sequence_number(ccr_ready_index* index, uint64_t sequence_number)
    void ccr_index_arm_top(ccr_ready_index* index, bint has_deadline)
    void ccr_index_reclaim_timed(ccr_ready_index* index)
    void ccr_index_reclaim_skipped(ccr_ready_index* index)
    void ccr_index_discard_top(ccr_ready_index* index)

    # port/timer_heap.h
    ctypedef struct ccr_timer:
        ccr_time deadline
        ccr_wait* wait
        ccr_wait_node* branch
    ctypedef struct ccr_timers:
        ccr_flag due
    void ccr_timers_init(ccr_timers* timers)
    void ccr_timers_destroy(ccr_timers* timers)
    ccr_status ccr_timers_arm(ccr_timers* timers, ccr_timer* timer, ccr_time deadline)
    bint ccr_timers_cancel(ccr_timers* timers, ccr_timer* timer)
    ccr_timer* ccr_timers_pop_due(ccr_timers* timers, ccr_time now)
    ccr_time ccr_timers_get_next_deadline(ccr_timers* timers)
    void ccr_timers_set_observer(
        ccr_timers* timers, void (*observer)(void*, ccr_time) noexcept, void* argument
    )
    ccr_time ccr_coarse_now()
    void ccr_os_yield()
    void ccr_os_set_timer_fd(int timer_fd, ccr_time deadline)
    void ccr_timers_sleep(ccr_timers* timers)
    void ccr_timers_stop(ccr_timers* timers)

    # scheduler/
    ctypedef struct ccr_task_node:
        ccr_task_node* next
        ccr_task_list* task_list
    ctypedef struct ccr_task_list:
        ccr_lock lock
        size_t count
        ccr_task_node* first
    ctypedef struct ccr_run_queue:
        ccr_sched* sched
        ccr_flag suspended
        ccr_flag fifo_only
        size_t length
    ctypedef struct ccr_job:
        ccr_run_queue* run_queue
        void (*run)(ccr_job*) noexcept
        ccr_bool ignores_suspension
    ctypedef struct ccr_ready_list:
        size_t job_count
    ctypedef struct ccr_deque:
        pass
    ctypedef struct ccr_worker:
        ccr_run_queue* last_run_queue
        ccr_deque deque
        ccr_sched* sched
        ccr_task_list task_list
        void* host_state
        unsigned index
        bint blocked
        uint64_t jobs_run
        uint64_t jobs_stolen
    ctypedef struct ccr_host:
        void (*attach)(ccr_worker*) noexcept
        void (*detach)(ccr_worker*) noexcept
        void (*run_maintenance)(ccr_worker*) noexcept
    ctypedef struct ccr_sched:
        ccr_time yield_deadline
        int parallelism
        int worker_count
        ccr_worker** workers
        ccr_flag stopped
        ccr_lock lock
        ccr_ready_list ready
        int thread_count
        int blocked_count
        ccr_task_list task_list
    ctypedef enum ccr_reserve_status:
        CCR_RESERVED, CCR_POOL_FULL, CCR_TOO_MANY_THREADS, CCR_RESERVE_NO_MEMORY
    ccr_worker* ccr_this_worker
    bint ccr_task_list_add(ccr_task_list* task_list, ccr_task_node* task_node)
    void ccr_task_list_remove(ccr_task_node* task_node)
    ccr_job* ccr_ready_list_pop(ccr_ready_list* ready)
    size_t ccr_ready_list_count_jobs(ccr_ready_list* ready)
    ccr_job* ccr_ready_list_pop_at(ccr_ready_list* ready, size_t index)
    bint ccr_ready_list_has_other(ccr_ready_list* ready, ccr_run_queue* run_queue)
    int64_t ccr_deque_size(ccr_deque* deque)
    bint ccr_deque_push(ccr_deque* deque, void* entry)
    void* ccr_deque_pop(ccr_deque* deque)
    ccr_sched* ccr_sched_create(const ccr_host* host, int parallelism, int max_spares)
    void ccr_sched_destroy(ccr_sched* sched)
    void ccr_sched_abandon(ccr_sched* sched)
    bint ccr_sched_submit(ccr_job* job)
    bint ccr_sched_spawn(ccr_job* job)
    void ccr_sched_resume(ccr_job* job)
    bint ccr_sched_retract(ccr_job* job)
    void ccr_sched_yield(ccr_job* job)
    bint ccr_sched_withdraw(ccr_job* job)
    void ccr_sched_set_suspended(ccr_run_queue* run_queue, bint suspended)
    ccr_job* ccr_sched_pop(ccr_sched* sched)
    void ccr_sched_set_observer(
        ccr_sched* sched, void (*observer)(void*, ccr_bool) noexcept, void* argument
    )
    void ccr_idle_begin_external_run(ccr_sched* sched)
    void ccr_idle_end_external_run(ccr_sched* sched)
    ccr_worker* ccr_get_current_worker(ccr_sched* sched)
    void ccr_worker_run(ccr_worker* worker)
    ccr_reserve_status ccr_idle_reserve_worker(ccr_sched* sched, ccr_worker** reserved)
    void ccr_idle_cancel_reservation(ccr_worker* worker)
    bint ccr_idle_may_block(ccr_worker* worker)
    void ccr_worker_block(ccr_worker* worker)
    void ccr_idle_unblock(ccr_worker* worker)
    void ccr_idle_notify(ccr_sched* sched)
    bint ccr_idle_is_quiescent(ccr_sched* sched, uint32_t* epoch)
    void ccr_idle_wait_until_quiescent(ccr_sched* sched, uint32_t epoch, ccr_time deadline)
    void ccr_idle_notify_shutdown_waiter(ccr_sched* sched)
    bint ccr_idle_try_shutdown(ccr_sched* sched, bint force)
