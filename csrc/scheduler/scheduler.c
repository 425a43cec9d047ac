#include "scheduler/scheduler.h"

#include "base/alloc.h"
#include "scheduler/idle.h"

_Thread_local ccr_worker *ccr_this_worker;

ccr_sched *ccr_sched_create(const ccr_host *host, int parallelism, int max_spares) {
    ccr_sched *sched = ccr_alloc_zeroed(sizeof *sched);
    if (!sched) return NULL;
    sched->host = *host;
    sched->parallelism = parallelism;
    sched->max_threads = parallelism + max_spares;
    sched->workers = ccr_alloc((size_t)sched->max_threads * sizeof *sched->workers);
    if (sched->workers) return sched;
    ccr_free(sched);
    return NULL;
}

void ccr_sched_destroy(ccr_sched *sched) {
    for (int i = 0; i < ccr_load(&sched->worker_count, relaxed); i++) {
        ccr_deque_trim(&sched->workers[i]->deque, true);
        ccr_free(sched->workers[i]);
    }
    ccr_free(sched->workers);
    ccr_free(sched);
}

void ccr_sched_abandon(ccr_sched *sched) {
    ccr_lock_release(&sched->lock);
    sched->is_shut_down = sched->task_list.is_shut_down = true;
    sched->parked_workers = NULL;
    sched->observer = NULL;
    ccr_store(&sched->stopped, true, relaxed);
    ccr_this_worker = NULL;
}

bool ccr_sched_submit(ccr_job *job) {
    ccr_sched *sched = job->run_queue->sched;
    ccr_worker *woken = NULL;
    ccr_lock_acquire(&sched->lock);
    bool is_open = !sched->is_shut_down;
    if (is_open) {
        ccr_ready_list_push(&sched->ready, job);
        woken = ccr_idle_select_worker_locked(sched);
        ccr_sched_notify_observer(sched);
    }
    ccr_lock_release(&sched->lock);
    if (woken) ccr_unpark(&woken->parker);
    return is_open;
}

static ccr_worker *get_local_worker(ccr_run_queue *run_queue) {
    ccr_worker *worker = ccr_get_current_worker(run_queue->sched);
    return worker && !worker->blocked && !ccr_load(&run_queue->fifo_only, relaxed) ? worker : NULL;
}

bool ccr_sched_spawn(ccr_job *job) {
    ccr_run_queue *run_queue = job->run_queue;
    ccr_worker *worker = get_local_worker(run_queue);
    /* A deque holds jobs of one run queue, or a newer queue's backlog would starve an older one. */
    if (worker && run_queue == worker->last_run_queue &&
        (run_queue == worker->deque_run_queue || ccr_deque_size(&worker->deque) == 0) &&
        ccr_deque_push(&worker->deque, job)) {
        worker->deque_run_queue = run_queue;
        ccr_idle_notify(worker->sched);
        return true;
    }
    return ccr_sched_submit(job);
}

void ccr_sched_resume(ccr_job *job) {
    ccr_worker *worker = get_local_worker(job->run_queue);
    if (!worker || ccr_load(&worker->next, relaxed)) {
        ccr_sched_submit(job);
        return;
    }
    ccr_store(&worker->next_fills, ccr_load(&worker->next_fills, relaxed) + 1, relaxed);
    /* Store then load, paired with the monitor, which clears `monitor` and then checks each
     * slot. */
    ccr_store(&worker->next, job, seq_cst);
    if (!ccr_load(&worker->sched->monitor, seq_cst)) ccr_idle_notify(worker->sched);
}

bool ccr_sched_retract(ccr_job *job) {
    ccr_worker *worker = ccr_this_worker;
    return worker && ccr_cas(&worker->next, &job, NULL);
}

void ccr_sched_yield(ccr_job *job) {
    if (ccr_idle_has_work(job->run_queue->sched)) {
        ccr_sched_submit(job);
    } else {
        ccr_sched_resume(job);
    }
}

bool ccr_sched_withdraw(ccr_job *job) {
    ccr_sched *sched = job->run_queue->sched;
    ccr_lock_acquire(&sched->lock);
    bool found = ccr_ready_list_remove(&sched->ready, job);
    ccr_sched_notify_observer(sched);
    ccr_lock_release(&sched->lock);
    return found;
}

void ccr_sched_set_suspended(ccr_run_queue *run_queue, bool suspended) {
    ccr_sched *sched = run_queue->sched;
    ccr_lock_acquire(&sched->lock);
    ccr_ready_list_set_suspended(&sched->ready, run_queue, suspended);
    ccr_worker *woken = ccr_idle_select_worker_locked(sched);
    ccr_sched_notify_observer(sched);
    ccr_lock_release(&sched->lock);
    if (woken) ccr_unpark(&woken->parker);
}

void ccr_sched_set_observer(ccr_sched *sched, ccr_ready_observer observer, void *argument) {
    ccr_lock_acquire(&sched->lock);
    sched->observer = observer;
    sched->observer_argument = argument;
    ccr_sched_notify_observer(sched);
    ccr_lock_release(&sched->lock);
}

ccr_job *ccr_sched_pop(ccr_sched *sched) {
    if (!ccr_ready_list_has_jobs(&sched->ready)) return NULL;
    ccr_lock_acquire(&sched->lock);
    ccr_job *job = ccr_ready_list_pop(&sched->ready);
    ccr_lock_release(&sched->lock);
    return job;
}
