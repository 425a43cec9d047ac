/* The state of a scheduler and its workers. README.md has the protocol.
 *
 * A worker is in exactly one of these states:
 *
 *   running    awake, and running a job or about to look for one
 *   searching  awake, found no job, and will check once more before it parks
 *   parked     at most one parked worker, the monitor, wakes periodically
 *   blocked    inside a job that waits; a spare thread replaces it
 *
 * At most `parallelism` workers start jobs at once. More may be awake briefly, after one unblocks.
 */
#ifndef CCR_SCHEDULER_STATE_H
#define CCR_SCHEDULER_STATE_H

#include "base/parker.h"
#include "base/spinlock.h"
#include "scheduler/deque.h"
#include "scheduler/run_queue.h"
#include "scheduler/task_list.h"

typedef struct ccr_worker ccr_worker;

/* The interpreter's callbacks for a worker. A worker enters and leaves its loop attached. */
typedef struct {
    void (*attach)(ccr_worker *);
    void (*detach)(ccr_worker *);
    void (*run_maintenance)(ccr_worker *); /* called attached, every 64 jobs */
} ccr_host;

struct ccr_worker {
    ccr_deque deque; /* jobs that it spawned, all of `deque_run_queue` */
    /* Private to the worker's thread. */
    ccr_sched *sched;
    /* Dereferenced only while a job of the queue runs. */
    ccr_run_queue *deque_run_queue, *last_run_queue;
    void *host_state, *native_task;
    unsigned index, tick_count, pop_count, fetch_count, next_streak;
    int64_t checked_top, checked_size; /* the deque at the last starvation check */
    bool detached, searching, blocked, took_shared;
    /* The run-next slot. Only the worker's thread fills it; the monitor may empty it. */
    _Atomic(ccr_job *) next;
    _Atomic unsigned next_fills;
    _Atomic uint64_t jobs_run, jobs_stolen;
    ccr_task_list task_list;
    char padding[CCR_CACHE_LINE];
    /* Guarded by the scheduler's lock. */
    unsigned monitored_fills;
    bool has_thread, is_parked;
    ccr_worker *next_parked;
    ccr_parker parker;
    char end_padding[CCR_CACHE_LINE];
};

/* For a scheduler without workers. Called under the scheduler's lock while `awake` is 0, whenever
 * `is_ready` may have changed: whether a job can run, or the scheduler has shut down. */
typedef void (*ccr_ready_observer)(void *argument, bool is_ready);

struct ccr_sched {
    ccr_host host;
    ccr_time yield_deadline; /* if not 0, the running job should return at this time */
    int parallelism, max_threads;
    _Atomic int worker_count; /* workers[] only grows; a worker outlives its thread */
    ccr_worker **workers;
    _Atomic bool stopped;
    _Atomic bool expects_native; /* workers search detached; requires !ccr_gil_protected */
    char padding[CCR_CACHE_LINE];
    _Atomic int awake, searching;  /* `awake` is written under the lock */
    _Atomic(ccr_worker *) monitor; /* written under the lock */
    char more_padding[CCR_CACHE_LINE];
    /* Guards the fields below and the run queues; only task list locks nest inside it. */
    ccr_lock lock;
    ccr_ready_list ready;
    ccr_worker *parked_workers;
    int thread_count, blocked_count;
    bool is_shut_down, has_shutdown_waiter;
    ccr_ready_observer observer;
    void *observer_argument;
    _Atomic uint32_t quiescence_epoch; /* incremented to wake the shutdown waiter */
    ccr_task_list task_list;           /* for tasks that non-worker threads register */
};

/* Requires the lock. */
static inline void ccr_sched_notify_observer(ccr_sched *sched) {
    if (CCR_UNLIKELY(sched->observer) && ccr_load(&sched->awake, relaxed) == 0) {
        sched->observer(sched->observer_argument,
                        sched->is_shut_down || ccr_ready_list_has_jobs(&sched->ready));
    }
}

#endif
