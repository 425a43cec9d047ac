#include "scheduler/idle.h"

#include "base/alloc.h"

#ifndef CCR_MONITOR_PERIOD
#define CCR_MONITOR_PERIOD CCR_MILLISECOND
#endif
#define SPARE_IDLE_TIMEOUT CCR_SECOND

static int get_worker_count(ccr_sched *sched) {
    return ccr_load(&sched->worker_count, seq_cst); /* pairs with the store in create_worker */
}

bool ccr_idle_has_work(ccr_sched *sched) {
    if (ccr_ready_list_has_jobs(&sched->ready)) return true;
    for (int i = 0, count = get_worker_count(sched); i < count; i++) {
        if (ccr_deque_size(&sched->workers[i]->deque) > 0) return true;
    }
    return false;
}

static bool has_unmonitored_job(ccr_sched *sched) {
    if (ccr_load(&sched->monitor, seq_cst)) return false;
    for (int i = 0, count = get_worker_count(sched); i < count; i++) {
        if (ccr_load(&sched->workers[i]->next, seq_cst)) return true; /* see ccr_sched_resume */
    }
    return false;
}

static void remove_parked_worker(ccr_worker *worker) {
    ccr_sched *sched = worker->sched;
    ccr_worker **link = &sched->parked_workers;
    while (*link != worker) link = &(*link)->next_parked;
    *link = worker->next_parked;
    worker->is_parked = false;
    if (ccr_load(&sched->monitor, relaxed) == worker) ccr_store(&sched->monitor, NULL, seq_cst);
}

/* LIFO: the last worker to park has the warmest cache, and the earliest can time out and exit. */
static ccr_worker *select_parked_worker(ccr_sched *sched) {
    ccr_worker *worker = sched->parked_workers;
    if (!worker || !ccr_idle_needs_searcher(sched)) return NULL;
    remove_parked_worker(worker);
    ccr_fetch_add(&sched->searching, 1);
    ccr_fetch_add(&sched->awake, 1);
    return worker;
}

ccr_worker *ccr_idle_select_worker_locked(ccr_sched *sched) {
    return ccr_ready_list_has_jobs(&sched->ready) ? select_parked_worker(sched) : NULL;
}

void ccr_idle_wake_one(ccr_sched *sched) {
    ccr_lock_acquire(&sched->lock);
    ccr_worker *woken = select_parked_worker(sched);
    ccr_lock_release(&sched->lock);
    if (woken) ccr_unpark(&woken->parker);
}

/* Releases the lock after a change that may have left a queued job with no searcher. A thread that
 * queued a job before the change woke no worker; one that does so later sees the change. */
static void unlock_and_wake(ccr_sched *sched) {
    bool needed = sched->parked_workers && ccr_idle_needs_searcher(sched) &&
                  (ccr_idle_has_work(sched) || has_unmonitored_job(sched));
    ccr_worker *woken = needed ? select_parked_worker(sched) : NULL;
    bool should_notify = sched->has_shutdown_waiter && ccr_load(&sched->awake, relaxed) == 0;
    if (should_notify) sched->has_shutdown_waiter = false;
    ccr_lock_release(&sched->lock);
    if (woken) ccr_unpark(&woken->parker);
    if (should_notify) ccr_idle_notify_shutdown_waiter(sched);
}

void ccr_idle_stop_searching(ccr_worker *worker) {
    ccr_sched *sched = worker->sched;
    worker->searching = false;
    if (ccr_fetch_add(&sched->searching, -1) > 1) return;
    ccr_lock_acquire(&sched->lock);
    unlock_and_wake(sched);
}

static bool has_spares(ccr_sched *sched) {
    return sched->thread_count - sched->blocked_count > sched->parallelism;
}

/* Moves each job that has been in a run-next slot for a whole period to its run queue. Clears
 * `sched->monitor` after a period in which no slot was filled. */
static void requeue_stalled_jobs(ccr_worker *monitor) {
    ccr_sched *sched = monitor->sched;
    bool active = false;
    for (int i = 0, count = get_worker_count(sched); i < count; i++) {
        ccr_worker *peer = sched->workers[i];
        unsigned fills = ccr_load(&peer->next_fills, relaxed);
        if (fills != peer->monitored_fills) {
            peer->monitored_fills = fills;
            active = true;
        } else if (ccr_load(&peer->next, relaxed)) {
            ccr_job *stalled = ccr_exchange(&peer->next, NULL);
            if (stalled) ccr_ready_list_push(&sched->ready, stalled);
        }
    }
    if (!active) ccr_store(&sched->monitor, NULL, seq_cst);
}

static ccr_time get_park_deadline(ccr_worker *worker) {
    ccr_sched *sched = worker->sched;
    if (ccr_load(&sched->monitor, relaxed) == worker) return ccr_now() + CCR_MONITOR_PERIOD;
    return has_spares(sched) ? ccr_now() + SPARE_IDLE_TIMEOUT : CCR_NEVER;
}

/* Requires the lock, and releases it. Returns false if this is a spare thread that timed out. */
static bool park_until_selected(ccr_worker *worker) {
    ccr_sched *sched = worker->sched;
    for (;;) {
        ccr_time deadline = worker->is_parked ? get_park_deadline(worker) : CCR_NEVER;
        unlock_and_wake(sched);
        do {
            if (ccr_park(&worker->parker, deadline)) return true;
        } while (ccr_now() < deadline);
        ccr_lock_acquire(&sched->lock);
        if (ccr_load(&sched->monitor, relaxed) == worker) {
            requeue_stalled_jobs(worker);
        } else if (worker->is_parked && has_spares(sched)) {
            remove_parked_worker(worker);
            sched->thread_count--;
            unlock_and_wake(sched);
            return false;
        }
    }
}

static bool should_stop_spinning(void *sched) {
    return ccr_idle_has_work(sched) || ccr_load(&((ccr_sched *)sched)->stopped, relaxed);
}

static bool spin_for_work(ccr_worker *worker) {
    ccr_sched *sched = worker->sched;
    if (ccr_idle_must_park(sched)) return false;
    if (!worker->searching) {
        if (ccr_load(&sched->searching, relaxed) > 0) return false; /* one spinner is enough */
        worker->searching = true;
        ccr_fetch_add(&sched->searching, 1);
    }
    return ccr_spin(should_stop_spinning, sched);
}

bool ccr_idle_wait_for_work(ccr_worker *worker) {
    ccr_sched *sched = worker->sched;
    if (spin_for_work(worker)) return true;
    ccr_deque_trim(&worker->deque, false);
    ccr_lock_acquire(&sched->lock);
    if (sched->is_shut_down) {
        ccr_lock_release(&sched->lock);
        return false;
    }
    if (worker->searching) ccr_fetch_add(&sched->searching, -1);
    int peers_awake = ccr_fetch_add(&sched->awake, -1) - 1;
    if (peers_awake && !ccr_load(&sched->monitor, relaxed)) {
        ccr_store(&sched->monitor, worker, seq_cst);
    }
    worker->is_parked = true;
    worker->next_parked = sched->parked_workers;
    sched->parked_workers = worker;
    worker->searching = park_until_selected(worker); /* select_parked_worker has counted it */
    return worker->searching;
}

void ccr_idle_release_worker(ccr_worker *worker) {
    ccr_lock_acquire(&worker->sched->lock);
    worker->has_thread = false;
    ccr_lock_release(&worker->sched->lock);
}

static ccr_worker *create_worker(ccr_sched *sched, int index) {
    ccr_worker *worker = ccr_alloc_zeroed(sizeof *worker);
    if (!worker) return NULL;
    worker->sched = sched;
    worker->index = (unsigned)index;
    sched->workers[index] = worker;
    ccr_store(&sched->worker_count, index + 1, seq_cst);
    return worker;
}

static bool needs_worker(ccr_sched *sched) {
    return !sched->is_shut_down && sched->thread_count - sched->blocked_count < sched->parallelism;
}

bool ccr_idle_needs_worker(ccr_sched *sched) {
    ccr_lock_acquire(&sched->lock);
    bool is_needed = needs_worker(sched);
    ccr_lock_release(&sched->lock);
    return is_needed;
}

static ccr_reserve_status reserve_worker_locked(ccr_sched *sched, ccr_worker **reserved) {
    if (!needs_worker(sched)) return CCR_POOL_FULL;
    int index = 0, count = get_worker_count(sched);
    while (index < count && sched->workers[index]->has_thread) index++;
    if (index == sched->max_threads) return CCR_TOO_MANY_THREADS;
    *reserved = index < count ? sched->workers[index] : create_worker(sched, index);
    if (!*reserved) return CCR_RESERVE_NO_MEMORY;
    (*reserved)->has_thread = true;
    sched->thread_count++;
    ccr_fetch_add(&sched->awake, 1);
    return CCR_RESERVED;
}

ccr_reserve_status ccr_idle_reserve_worker(ccr_sched *sched, ccr_worker **reserved) {
    ccr_lock_acquire(&sched->lock);
    ccr_reserve_status status = reserve_worker_locked(sched, reserved);
    ccr_lock_release(&sched->lock);
    return status;
}

void ccr_idle_cancel_reservation(ccr_worker *worker) {
    ccr_sched *sched = worker->sched;
    ccr_lock_acquire(&sched->lock);
    worker->has_thread = false;
    sched->thread_count--;
    ccr_fetch_add(&sched->awake, -1);
    unlock_and_wake(sched);
}

void ccr_idle_mark_blocked(ccr_worker *worker) {
    ccr_sched *sched = worker->sched;
    worker->blocked = true;
    ccr_lock_acquire(&sched->lock);
    sched->blocked_count++;
    ccr_fetch_add(&sched->awake, -1);
    unlock_and_wake(sched);
}

void ccr_idle_unblock(ccr_worker *worker) {
    ccr_sched *sched = worker->sched;
    worker->blocked = false;
    ccr_lock_acquire(&sched->lock);
    sched->blocked_count--;
    ccr_fetch_add(&sched->awake, 1);
    ccr_lock_release(&sched->lock);
}

void ccr_idle_begin_external_run(ccr_sched *sched) {
    ccr_lock_acquire(&sched->lock);
    ccr_fetch_add(&sched->awake, 1);
    ccr_lock_release(&sched->lock);
}

void ccr_idle_end_external_run(ccr_sched *sched) {
    ccr_lock_acquire(&sched->lock);
    ccr_fetch_add(&sched->awake, -1);
    ccr_sched_notify_observer(sched);
    unlock_and_wake(sched);
}

static bool is_quiescent(ccr_sched *sched) {
    return ccr_load(&sched->awake, relaxed) == 0 && sched->ready.job_count == 0 &&
           !ccr_idle_has_work(sched);
}

bool ccr_idle_is_quiescent(ccr_sched *sched, uint32_t *epoch) {
    ccr_lock_acquire(&sched->lock);
    /* Pairs with ccr_idle_notify_shutdown_waiter. */
    *epoch = ccr_load(&sched->quiescence_epoch, seq_cst);
    sched->has_shutdown_waiter = true;
    bool quiescent = sched->is_shut_down || is_quiescent(sched);
    ccr_lock_release(&sched->lock);
    return quiescent;
}

void ccr_idle_wait_until_quiescent(ccr_sched *sched, uint32_t epoch, ccr_time deadline) {
    ccr_os_wait(&sched->quiescence_epoch, epoch, deadline);
}

void ccr_idle_notify_shutdown_waiter(ccr_sched *sched) {
    ccr_fetch_add(&sched->quiescence_epoch, 1);
    ccr_os_wake(&sched->quiescence_epoch);
}

static bool has_tasks(ccr_task_list *task_list) {
    ccr_lock_acquire_unless_gil(&task_list->lock);
    bool any = task_list->count > 0;
    ccr_lock_release(&task_list->lock);
    return any;
}

/* With no worker awake, only `sched->task_list` can gain tasks, so it is checked last. */
static bool try_close_task_lists(ccr_sched *sched, bool force) {
    if (!force && (!is_quiescent(sched) || sched->blocked_count > 0)) return false;
    for (int i = 0, count = get_worker_count(sched); !force && i < count; i++) {
        if (has_tasks(&sched->workers[i]->task_list)) return false;
    }
    ccr_lock_acquire_unless_gil(&sched->task_list.lock);
    bool is_shut_down = sched->task_list.is_shut_down = force || sched->task_list.count == 0;
    ccr_lock_release(&sched->task_list.lock);
    return is_shut_down;
}

bool ccr_idle_try_shutdown(ccr_sched *sched, bool force) {
    ccr_lock_acquire(&sched->lock);
    bool is_shut_down = sched->is_shut_down =
        sched->is_shut_down || try_close_task_lists(sched, force);
    if (is_shut_down) ccr_store(&sched->stopped, true, relaxed);
    while (is_shut_down && sched->parked_workers) {
        ccr_worker *worker = sched->parked_workers;
        remove_parked_worker(worker);
        ccr_unpark(&worker->parker);
    }
    ccr_sched_notify_observer(sched);
    ccr_lock_release(&sched->lock);
    if (is_shut_down) ccr_idle_notify_shutdown_waiter(sched);
    return is_shut_down;
}
