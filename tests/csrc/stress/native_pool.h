/* A scheduler for the programs that run native jobs, and a reaper thread that starts its spares. */
#ifndef NATIVE_POOL_H
#define NATIVE_POOL_H

#include <string.h>

#include "harness.h"
#include "native/reaper.h"
#include "native/task.h"
#include "scheduler/worker.h"

static struct {
    ccr_sched *sched;
    ccr_run_queue run_queue;
    thread_group workers, reaper;
    _Atomic bool closing;
} pool;

static _Thread_local bool attached;

static void attach(ccr_worker *worker) {
    CHECK(worker == ccr_this_worker && !attached);
    attached = true;
}

static void detach(ccr_worker *worker) {
    CHECK(worker == ccr_this_worker && attached);
    attached = false;
}

static void run_maintenance(ccr_worker *worker) { CHECK(worker == ccr_this_worker && attached); }

static void run_worker(void *worker, int index) {
    (void)index;
    attached = true;
    ccr_worker_run(worker);
}

static void start_spare_threads(void *unused, int index) {
    (void)unused, (void)index;
    for (ccr_worker *worker; !atomic_load(&pool.closing); ccr_reaper_park()) {
        ccr_reaper_take_spare_request();
        while (ccr_idle_reserve_worker(pool.sched, &worker) == CCR_RESERVED) {
            start_threads(&pool.workers, 1, run_worker, worker);
        }
    }
}

static void open_pool(void) {
    memset(&pool, 0, sizeof pool);
    pool.sched = ccr_sched_create(&(ccr_host){attach, detach, run_maintenance},
                                  1 + generate_random_below(3), 64);
    CHECK(pool.sched);
    pool.run_queue.sched = pool.sched;
    start_threads(&pool.reaper, 1, start_spare_threads, NULL);
}

static void close_pool(void) {
    for (uint32_t epoch;;) {
        if (ccr_idle_is_quiescent(pool.sched, &epoch) && ccr_idle_try_shutdown(pool.sched, false)) {
            break;
        }
        ccr_idle_wait_until_quiescent(pool.sched, epoch, CCR_NEVER);
    }
    atomic_store(&pool.closing, true);
    ccr_reaper_unpark();
    join_threads(&pool.reaper);
    join_threads(&pool.workers);
    ccr_sched_destroy(pool.sched);
}

typedef struct {
    ccr_native_task native;
    ccr_parker ended;
} task;

static void signal_end(ccr_native_task *native) {
    CHECK(!attached);
    ccr_unpark(&CCR_CONTAINER(native, task, native)->ended);
}

static task *start_task(ccr_native_task native) {
    task *self = allocate_zeroed(sizeof *self);
    self->native = native;
    self->native.ended = signal_end;
    CHECK(ccr_native_start(&self->native, &pool.run_queue));
    return self;
}

/* Waits for the task, frees it so that the sanitizers detect a later use, and returns its code. */
static int finish_task(task *self) {
    ccr_park_until_token(&self->ended);
    int code = atomic_load(&self->native.code);
    free(self);
    return code;
}

#endif
