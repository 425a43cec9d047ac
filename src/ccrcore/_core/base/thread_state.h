/* Per-thread state, atomic flags and counters, and releasing and reacquiring the GIL. */
#ifndef CCR_THREAD_STATE_H
#define CCR_THREAD_STATE_H

#include "_core/base/cpython_compat.h"

#include "base/alloc.h"
#include "port/branch.h"
#include "port/port.h"
#include "port/timer_heap.h"
#include "scheduler/worker.h"

/* Cython reads these as plain fields, which is sequentially consistent, and writes by macro. */
typedef _Atomic bool ccr_flag;
typedef _Atomic Py_ssize_t ccr_counter;
#define ccr_flag_set(flag, value) ccr_store_unless_gil(flag, value)
#define ccr_flag_release(flag) ccr_store(flag, false, release) /* pairs with ccr_flag_acquire */

#define ccr_flag_mark(flag) ccr_store(flag, true, relaxed) /* for a flag that needs no ordering */

/* Sets `flag`. Returns false if it was already set. */
static inline bool ccr_flag_acquire(ccr_flag *flag) {
    bool expected = false;
    return ccr_cas_unless_gil(flag, &expected, true);
}

/* Returns the new value. */
static inline Py_ssize_t ccr_counter_add(ccr_counter *counter, Py_ssize_t amount) {
    if (!ccr_is_gil_protected()) return ccr_fetch_add(counter, amount) + amount;
    Py_ssize_t sum = ccr_load(counter, relaxed) + amount;
    ccr_store(counter, sum, relaxed);
    return sum;
}

typedef struct {
    PyObject *running_task; /* borrowed: the task that this thread is running */
    PyObject *stop;         /* borrowed: a StopIteration to reuse; see ccr_return_from_iterator */
    unsigned ready_await_count; /* consecutive awaits that did not suspend */
    int added_recursion_depth;  /* used by tasks that wait below the one that is running */
    unsigned callback_depth;
    /* Borrowed: a list of callbacks that were nested too deeply to run. */
    PyObject *deferred_callbacks;
    PyObject *clock; /* the VirtualClock of the simulation that it is in, if any */
    unsigned initial_ready_await_count; /* `ready_await_count` at the start of each step */
    Py_ssize_t trace_number; /* the thread's track in the latest trace that included it */
    /* In a job or a step of a LoopDispatcher, where any asyncio task may step an Awaiter. */
    bool is_in_loop_dispatcher;
    int timeout_scope_count; /* the open `timeout` scopes of the thread and its asyncio tasks */
} ccr_thread;

extern ccr_flag ccr_tracing;
extern ccr_flag ccr_tracking_causes; /* until set, posts do not check for causalities */

extern _Thread_local ccr_thread ccr_thread_state;
static inline ccr_thread *ccr_this_thread(void) { return &ccr_thread_state; }

static inline PyThreadState *ccr_detach(void) {
    PyThreadState *state = PyEval_SaveThread();
    if (CCR_HAS_GIL) ccr_set_gil_held_hint(false);
    return state;
}

static inline void ccr_attach(PyThreadState *state) {
    if (CCR_HAS_GIL) ccr_spin_until_gil_free();
    PyEval_RestoreThread(state);
    if (CCR_HAS_GIL) ccr_set_gil_held_hint(true);
}

/* Spins, detached, until `flag` is set. Returns false if the spin was skipped or timed out. */
bool ccr_spin_until_set(ccr_flag *flag);

/* Returns true on a non-worker thread without a GIL. What such a thread creates for a worker is
 * always released by another thread. */
static inline bool ccr_is_external_thread(void) { return !CCR_HAS_GIL && !ccr_this_worker; }

/* A shared reference wastes two atomic operations on an item that stays on its thread. So a drop-in
 * queue uses Py_INCREF until a taker sets `crosses_threads`. */
static inline void ccr_incref_for_port(ccr_port *port, PyObject *item) {
    if (!CCR_HAS_GIL && ccr_load(&port->queue.crosses_threads, relaxed)) {
        ccr_incref_shared(item);
    } else {
        Py_INCREF(item);
    }
}

static inline void ccr_record_item_thread(ccr_port *port, PyObject *item) {
    if (ccr_is_owned_by_other_thread(item) && !ccr_load(&port->queue.crosses_threads, relaxed)) {
        ccr_store(&port->queue.crosses_threads, true, relaxed);
    }
}

#endif
