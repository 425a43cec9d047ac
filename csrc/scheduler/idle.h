/* Idle accounting: searching, parking, waking, blocking, starting workers and shutting down. */
#ifndef CCR_IDLE_H
#define CCR_IDLE_H

#include "scheduler/state.h"

/* Reserves a worker for a new thread, if fewer than `parallelism` threads are unblocked. */
typedef enum {
    CCR_RESERVED,
    CCR_POOL_FULL,
    CCR_TOO_MANY_THREADS,
    CCR_RESERVE_NO_MEMORY
} ccr_reserve_status;
ccr_reserve_status ccr_idle_reserve_worker(ccr_sched *sched, ccr_worker **reserved);
/* Cancels a reservation whose thread could not be started. */
void ccr_idle_cancel_reservation(ccr_worker *worker);

/* Returns true if the scheduler is open, and fewer than `parallelism` threads are unblocked. */
bool ccr_idle_needs_worker(ccr_sched *sched);

/* Returns true if `worker` is non-NULL and not blocked, and `max_threads > parallelism`. */
static inline bool ccr_idle_may_block(ccr_worker *worker) {
    return worker && !worker->blocked && worker->sched->max_threads > worker->sched->parallelism;
}

/* These update the counts when a job blocks and when it continues. See ccr_worker_block. */
void ccr_idle_mark_blocked(ccr_worker *worker);
void ccr_idle_unblock(ccr_worker *worker);

/* Between these calls, a thread that runs the jobs of a scheduler without workers is awake. */
void ccr_idle_begin_external_run(ccr_sched *sched);
void ccr_idle_end_external_run(ccr_sched *sched);

/* Returns true if no worker is awake and no job is queued, or after shutdown. Otherwise pass
 * `*epoch` to ccr_idle_wait_until_quiescent. */
bool ccr_idle_is_quiescent(ccr_sched *sched, uint32_t *epoch);
void ccr_idle_wait_until_quiescent(ccr_sched *sched, uint32_t epoch, ccr_time deadline);
/* Makes the shutdown waiter check again, after a change that no worker made. */
void ccr_idle_notify_shutdown_waiter(ccr_sched *sched);
/* Rejects further jobs and stops the workers, if the scheduler is quiescent and its task lists are
 * empty, or if `force` is set, which abandons the queued jobs. Returns true if it is shut down. */
bool ccr_idle_try_shutdown(ccr_sched *sched, bool force);

/* The remaining functions are for scheduler.c and worker.c. */

bool ccr_idle_has_work(ccr_sched *sched);
/* Searches, then parks. Returns true if there may be work, and false if the thread must exit. */
bool ccr_idle_wait_for_work(ccr_worker *worker);
/* Makes `worker` available for reservation, after its thread has left the loop. */
void ccr_idle_release_worker(ccr_worker *worker);
void ccr_idle_stop_searching(ccr_worker *worker);
/* Requires the lock. Returns the worker to unpark for jobs in the ready list, or NULL. */
ccr_worker *ccr_idle_select_worker_locked(ccr_sched *sched);
void ccr_idle_wake_one(ccr_sched *sched);

/* Sequentially consistent: these loads pair with the updates of a worker that stops searching
 * or parks. */
static inline bool ccr_idle_needs_searcher(ccr_sched *sched) {
    return ccr_load(&sched->searching, seq_cst) == 0 &&
           ccr_load(&sched->awake, seq_cst) < sched->parallelism;
}

/* Call after publishing a job with a full barrier. */
static inline void ccr_idle_notify(ccr_sched *sched) {
    if (ccr_idle_needs_searcher(sched)) ccr_idle_wake_one(sched);
}

static inline bool ccr_idle_must_park(ccr_sched *sched) {
    return ccr_load(&sched->awake, relaxed) > sched->parallelism ||
           ccr_load(&sched->stopped, relaxed);
}

#endif
