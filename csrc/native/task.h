/* Native tasks: C functions that run on the workers' own deques, with the interpreter detached. */
#ifndef CCR_NATIVE_TASK_H
#define CCR_NATIVE_TASK_H

#include "port/wait.h"
#include "scheduler/scheduler.h"

/* A job that runs with its worker detached. */
typedef struct ccr_native_job {
    ccr_job job;
    void (*body)(struct ccr_native_job *);
} ccr_native_job;

/* The `run` function of every ccr_native_job. */
void ccr_native_run_job(ccr_job *job);

static inline void ccr_native_job_init(ccr_native_job *job, ccr_run_queue *run_queue,
                                       void (*body)(ccr_native_job *)) {
    *job = (ccr_native_job){
        .job = {.run_queue = run_queue, .run = ccr_native_run_job, .runs_detached = true},
        .body = body};
}

/* Both return 0, or an error code that fails the task. */
typedef int (*ccr_task_function)(void *data);
typedef int (*ccr_range_function)(void *data, size_t begin, size_t end);

/* A call that is blocked on a port. It lives on the caller's stack. */
typedef struct ccr_blocked_call {
    ccr_wait wait;
    ccr_wait_node node;
    ccr_parker parker;
    struct ccr_blocked_call *next;
} ccr_blocked_call;

/* A root job and all the jobs that it spawns. Starts zeroed. */
typedef struct ccr_native_task {
    ccr_native_job job;
    ccr_task_function function;
    ccr_range_function range_function; /* instead of `function`, over [0, count) */
    void *data;
    size_t count, grain;
    _Atomic bool started;        /* set by the root job or by ccr_native_cancel_if_unstarted */
    bool cancelled_before_start; /* the root job found `started` set, and ran nothing */
    _Atomic bool cancelled;
    _Atomic bool work_skipped; /* cancellation skipped some work */
    _Atomic int code;          /* the first non-zero error code */
    _Atomic size_t unfinished;
    void (*ended)(struct ccr_native_task *); /* called last, detached; NULL in a handler loop */
    ccr_lock lock; /* guards `blocked_calls`, and is held while their waits are notified */
    ccr_blocked_call *blocked_calls;
} ccr_native_task;

/* Lives in the forking function's frame, which must join it before returning. */
typedef struct {
    ccr_native_job job;
    ccr_task_function function;
    void *data;
    ccr_native_task *task;
    _Atomic(ccr_worker *) runner; /* set when run_fork starts the call */
    int code;
    ccr_parker finished;
} ccr_fork;

/* Returns false if the scheduler is shut down. */
bool ccr_native_start(ccr_native_task *task, ccr_run_queue *run_queue);
/* Prevents a queued task from running. Returns false if it has started. `ended` is still called. */
bool ccr_native_cancel_if_unstarted(ccr_native_task *task);
/* Starts no more of the task's jobs, and notifies its blocked calls. */
void ccr_native_cancel(ccr_native_task *task);
/* Adds a job to the current native task. Returns CCR_CLOSED if there is none. */
ccr_status ccr_native_spawn(ccr_task_function function, void *data);
/* Returns true if the current native task has been cancelled, or one of its jobs has failed. */
bool ccr_native_should_stop(void);

/* These register and unregister `call` with the current native task, if there is one. */
void ccr_native_add_blocked_call(ccr_blocked_call *call);
void ccr_native_remove_blocked_call(ccr_blocked_call *call);
/* Returns true if `task` has blocked calls, and all their waits are armed. */
bool ccr_native_is_blocked(ccr_native_task *task);
/* As ccr_park, but a worker is marked blocked meanwhile, and requests a spare thread. */
bool ccr_native_park(ccr_parker *parker, ccr_time deadline);

/* Pushes a call that other workers may steal. A non-worker thread makes the call at once. */
void ccr_native_fork(ccr_fork *fork, ccr_task_function function, void *data);
/* Makes the call unless a thief has started it, and returns its code. While waiting, runs only
 * other forks, from its own deque and the thief's, so joins cannot wait in a cycle. */
int ccr_native_join(ccr_fork *fork);

#endif
