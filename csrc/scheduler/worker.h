/* The worker loop: the order in which a worker looks for jobs, and blocking inside a job. */
#ifndef CCR_WORKER_H
#define CCR_WORKER_H

#include "scheduler/idle.h"
#include "scheduler/scheduler.h"

/* Runs jobs until the scheduler stops or this spare thread is no longer needed. */
void ccr_worker_run(ccr_worker *worker);
/* Moves the jobs in the worker's deque and run-next slot to their run queues. */
void ccr_worker_flush(ccr_worker *worker);

/* Flushes `worker` and marks it blocked, before its job blocks. The caller then starts a spare
 * thread with ccr_idle_reserve_worker, and calls ccr_idle_unblock when the job continues. */
void ccr_worker_block(ccr_worker *worker);

#endif
