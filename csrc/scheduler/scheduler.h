/* Creating a scheduler, and queueing jobs on it. */
#ifndef CCR_SCHEDULER_H
#define CCR_SCHEDULER_H

#include "scheduler/state.h"

extern _Thread_local ccr_worker *ccr_this_worker;

/* Returns NULL if allocation fails. */
ccr_sched *ccr_sched_create(const ccr_host *host, int parallelism, int max_spares);
void ccr_sched_destroy(ccr_sched *sched);
/* Shuts down `sched` in the child of a fork, where its threads are gone and may have held locks. */
void ccr_sched_abandon(ccr_sched *sched);

/* Appends `job` to its run queue. Returns false if the scheduler is shut down. */
bool ccr_sched_submit(ccr_job *job);
/* Queues a new job on this worker's deque, or else calls ccr_sched_submit. */
bool ccr_sched_spawn(ccr_job *job);
/* Queues a woken job in this worker's run-next slot, or else calls ccr_sched_submit. */
void ccr_sched_resume(ccr_job *job);
/* Removes `job` from this worker's run-next slot. Returns false if it is not there. */
bool ccr_sched_retract(ccr_job *job);
/* Queues a runnable job behind any other ready work. */
void ccr_sched_yield(ccr_job *job);
/* Removes `job` from its run queue. Returns false if it is not there. */
bool ccr_sched_withdraw(ccr_job *job);
void ccr_sched_set_suspended(ccr_run_queue *run_queue, bool suspended);
/* Removes the next job from the ready list. Returns NULL if there is none. */
ccr_job *ccr_sched_pop(ccr_sched *sched);
/* Replaces the observer and calls the new one, unless it is NULL. */
void ccr_sched_set_observer(ccr_sched *sched, ccr_ready_observer observer, void *argument);

static inline void ccr_sched_expect_native(ccr_sched *sched) {
    if (!ccr_load(&sched->expects_native, relaxed)) {
        ccr_store(&sched->expects_native, true, release); /* pairs with wait_for_work */
    }
}

static inline ccr_worker *ccr_get_current_worker(ccr_sched *sched) {
    ccr_worker *worker = ccr_this_worker;
    return worker && worker->sched == sched ? worker : NULL;
}

#endif
