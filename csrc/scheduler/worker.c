#include "scheduler/worker.h"


/* Counts of jobs. The first three are powers of two, and small because Python jobs are long. */
enum {
    SHARED_POLL_PERIOD = 16,
    STEAL_FIRST_PERIOD = 16,
    MAINTENANCE_PERIOD = 64,
    MAX_NEXT_STREAK = 32,
    STARVATION_CHECK_PERIOD = 1024,
};

static ccr_job *take_next(ccr_worker *worker) {
    return ccr_load(&worker->next, relaxed) ? ccr_exchange(&worker->next, NULL) : NULL;
}

void ccr_worker_flush(ccr_worker *worker) {
    ccr_job *job = take_next(worker);
    if (job) ccr_sched_submit(job);
    /* Other workers seldom steal while they have jobs of their own. */
    while (ccr_deque_size(&worker->deque) > 0) {
        if ((job = ccr_deque_steal(&worker->deque))) ccr_sched_submit(job);
    }
}

void ccr_worker_block(ccr_worker *worker) {
    ccr_worker_flush(worker);
    ccr_idle_mark_blocked(worker);
}

/* Pops the newest job. If `top` has not moved and the deque has not shrunk since the last check,
 * takes the oldest instead, which jobs that keep spawning jobs would otherwise starve. */
static ccr_job *take_spawned(ccr_worker *worker) {
    ccr_deque *deque = &worker->deque;
    if (CCR_UNLIKELY(++worker->pop_count % STARVATION_CHECK_PERIOD == 0)) {
        int64_t top = ccr_load(&deque->top, relaxed), size = ccr_deque_size(deque);
        bool starving = top == worker->checked_top && size >= worker->checked_size;
        worker->checked_top = top;
        worker->checked_size = size;
        ccr_job *oldest = starving ? ccr_deque_steal(deque) : NULL;
        if (oldest) return oldest;
    }
    return ccr_deque_pop(deque);
}

static ccr_job *take_local(ccr_worker *worker) {
    ccr_job *job = take_next(worker);
    if (job) {
        if (CCR_LIKELY(++worker->next_streak < MAX_NEXT_STREAK)) return job;
        worker->next_streak = 0;
        if (!ccr_idle_has_work(worker->sched)) return job;
        ccr_sched_submit(job);
    }
    return take_spawned(worker);
}

static void increment_counter(_Atomic uint64_t *counter) {
    ccr_store(counter, ccr_load(counter, relaxed) + 1, relaxed);
}

static ccr_job *steal_job(ccr_worker *worker) {
    ccr_sched *sched = worker->sched;
    /* Pairs with create_worker. */
    unsigned worker_count = (unsigned)ccr_load(&sched->worker_count, acquire);
    for (unsigned i = 1; i < worker_count; i++) {
        ccr_job *job = ccr_deque_steal(&sched->workers[(worker->index + i) % worker_count]->deque);
        if (job) {
            increment_counter(&worker->jobs_stolen);
            return job;
        }
    }
    return NULL;
}

static ccr_job *resubmit_if_suspended(ccr_job *job) {
    if (CCR_LIKELY(!job || !ccr_job_is_suspended(job))) return job;
    ccr_sched_submit(job);
    return NULL;
}

/* Polls the ready list and steals ahead of local jobs, because a deque's owner may be blocked in
 * foreign code while this worker never runs out of jobs. */
static ccr_job *take_for_fairness(ccr_worker *worker) {
    ccr_job *job = ccr_sched_pop(worker->sched);
    worker->took_shared = job != NULL;
    if (job || worker->tick_count % STARVATION_CHECK_PERIOD != 0 ||
        ccr_deque_size(&worker->deque) > 1) {
        return job;
    }
    return resubmit_if_suspended(steal_job(worker));
}

/* Periodically steals first, because the ready list may never become empty. */
static ccr_job *take_nonlocal(ccr_worker *worker) {
    ccr_job *job = ++worker->fetch_count % STEAL_FIRST_PERIOD == 0
                       ? resubmit_if_suspended(steal_job(worker))
                       : NULL;
    if (!job) job = ccr_sched_pop(worker->sched);
    return job ? job : resubmit_if_suspended(steal_job(worker));
}

static ccr_job *find_job(ccr_worker *worker) {
    ccr_job *job = NULL;
    bool took_shared = worker->took_shared;
    worker->took_shared = false;
    if (CCR_UNLIKELY(worker->tick_count % SHARED_POLL_PERIOD == 0 ||
                     (ccr_ready_list_has_other(&worker->sched->ready, worker->last_run_queue) &&
                      !took_shared))) {
        job = take_for_fairness(worker);
    }
    if (CCR_LIKELY(!job)) job = resubmit_if_suspended(take_local(worker));
    return CCR_LIKELY(job) ? job : take_nonlocal(worker);
}

static void set_detached(ccr_worker *worker, bool detached) {
    if (CCR_LIKELY(worker->detached == detached)) return;
    worker->detached = detached;
    (detached ? worker->sched->host.detach : worker->sched->host.attach)(worker);
}

static void run_job(ccr_worker *worker, ccr_job *job) {
    if (CCR_UNLIKELY(worker->searching)) ccr_idle_stop_searching(worker);
    set_detached(worker, job->runs_detached);
    worker->last_run_queue = job->run_queue;
    increment_counter(&worker->jobs_run);
    job->run(job);
    if (CCR_UNLIKELY(++worker->tick_count % MAINTENANCE_PERIOD == 0) && !worker->detached) {
        worker->sched->host.run_maintenance(worker);
    }
}

static bool wait_for_work(ccr_worker *worker) {
    ccr_worker_flush(worker);
    set_detached(worker, true);
    bool keep_running = ccr_idle_wait_for_work(worker);
    /* Attach before taking a job: until it has the GIL, a worker counts as searching, so no more
     * are woken, and the job stays where a running worker can get it. */
    if (!ccr_load(&worker->sched->expects_native, acquire)) set_detached(worker, false);
    return keep_running;
}

void ccr_worker_run(ccr_worker *worker) {
    ccr_this_worker = worker;
    bool keep_running = true;
    /* If a job forks, ccr_this_worker is NULL in the child, which has no other threads. */
    while (keep_running && ccr_this_worker) {
        ccr_job *job = CCR_UNLIKELY(ccr_idle_must_park(worker->sched)) ? NULL : find_job(worker);
        if (job) {
            run_job(worker, job);
        } else {
            keep_running = wait_for_work(worker);
        }
    }
    set_detached(worker, false);
    ccr_this_worker = NULL;
    if (!keep_running) ccr_idle_release_worker(worker);
}
