/* Jobs, the shared FIFO run queues that hold them, and the ready list, which serves run queues
 * round-robin. Linking a job allocates nothing, so waking a waiter cannot fail. The scheduler's
 * lock guards all of them; the atomic fields may also be read without it. */
#ifndef CCR_RUN_QUEUE_H
#define CCR_RUN_QUEUE_H

#include "base/atomics.h"

typedef struct ccr_sched ccr_sched;
typedef struct ccr_run_queue ccr_run_queue;

/* A job starts zeroed, is in at most one queue at a time, and keeps its run queue alive. */
typedef struct ccr_job {
    struct ccr_job *next;
    struct ccr_job *previous; /* NULL outside a run queue; meaningless for the first job of one */
    ccr_run_queue *run_queue;
    void (*run)(struct ccr_job *);
    bool ignores_suspension; /* it waits in `bypass` while its run queue is suspended */
    bool runs_detached;      /* it runs without the interpreter */
} ccr_job;

/* Starts zeroed, except for `sched`. */
struct ccr_run_queue {
    ccr_sched *sched;
    _Atomic bool suspended; /* none of its jobs may start */
    _Atomic bool fifo_only; /* its jobs never go on a worker's deque */
    bool is_in_ready_list;  /* true if it has jobs and is not suspended */
    ccr_job *first, *last;
    ccr_run_queue *next_ready, *previous_ready;
    size_t length;
};

typedef struct {
    _Atomic(ccr_run_queue *) first;
    _Atomic(ccr_run_queue *) last;
    size_t job_count; /* in all run queues, including suspended ones */
    ccr_run_queue bypass;
} ccr_ready_list;

void ccr_ready_list_push(ccr_ready_list *ready, ccr_job *job);
ccr_job *ccr_ready_list_pop(ccr_ready_list *ready);
/* For a simulation, which picks any runnable job. Popping returns NULL if `index` is too high. */
size_t ccr_ready_list_count_jobs(ccr_ready_list *ready);
ccr_job *ccr_ready_list_pop_at(ccr_ready_list *ready, size_t index);
/* Returns false if `job` is not in its run queue. `job->ignores_suspension` must be false. */
bool ccr_ready_list_remove(ccr_ready_list *ready, ccr_job *job);
void ccr_ready_list_set_suspended(ccr_ready_list *ready, ccr_run_queue *run_queue, bool suspended);

static inline bool ccr_job_is_suspended(ccr_job *job) {
    return ccr_load(&job->run_queue->suspended, relaxed) && !job->ignores_suspension;
}

static inline bool ccr_ready_list_has_jobs(ccr_ready_list *ready) {
    return ccr_load(&ready->first, relaxed) != NULL;
}

/* Returns true if a run queue other than `run_queue` is ready. The result may be stale. */
static inline bool ccr_ready_list_has_other(ccr_ready_list *ready, ccr_run_queue *run_queue) {
    ccr_run_queue *first = ccr_load(&ready->first, relaxed);
    return first && (first != run_queue || ccr_load(&ready->last, relaxed) != run_queue);
}

#endif
