#include "native/task.h"

#include "base/alloc.h"
#include "native/reaper.h"
#include "scheduler/worker.h"

/* A joiner polls at this period, because a thief does not wake it when it pushes more forks. */
#define STEAL_POLL_PERIOD (200 * CCR_MICROSECOND)

void ccr_native_run_job(ccr_job *job) {
    ccr_native_job *native = CCR_CONTAINER(job, ccr_native_job, job);
    native->body(native);
}

static ccr_native_task *get_current_task(void) {
    return ccr_this_worker ? ccr_this_worker->native_task : NULL;
}

void ccr_native_add_blocked_call(ccr_blocked_call *call) {
    ccr_native_task *task = get_current_task();
    if (!task) return;
    ccr_lock_acquire(&task->lock);
    call->next = task->blocked_calls;
    task->blocked_calls = call;
    ccr_lock_release(&task->lock);
}

void ccr_native_remove_blocked_call(ccr_blocked_call *call) {
    ccr_native_task *task = get_current_task();
    if (!task) return;
    ccr_lock_acquire(&task->lock);
    ccr_blocked_call **link = &task->blocked_calls;
    while (*link != call) link = &(*link)->next;
    *link = call->next;
    ccr_lock_release(&task->lock);
}

static void notify_blocked_calls(ccr_native_task *task) {
    ccr_lock_acquire(&task->lock);
    for (ccr_blocked_call *call = task->blocked_calls; call; call = call->next) {
        ccr_wait_notify(&call->wait);
    }
    ccr_lock_release(&task->lock);
}

bool ccr_native_is_blocked(ccr_native_task *task) {
    ccr_lock_acquire(&task->lock);
    bool is_blocked = task->blocked_calls;
    for (ccr_blocked_call *call = task->blocked_calls; call; call = call->next) {
        is_blocked &= ccr_load(&call->wait.state, relaxed) == CCR_ARMED;
    }
    ccr_lock_release(&task->lock);
    return is_blocked;
}

bool ccr_native_park(ccr_parker *parker, ccr_time deadline) {
    ccr_worker *worker = ccr_this_worker;
    if (!ccr_idle_may_block(worker)) return ccr_park(parker, deadline);
    ccr_worker_block(worker);
    if (ccr_idle_needs_worker(worker->sched)) ccr_reaper_request_spare();
    bool woken = ccr_park(parker, deadline);
    ccr_idle_unblock(worker);
    return woken;
}

static void run_fork(ccr_native_job *job) {
    ccr_fork *fork = CCR_CONTAINER(job, ccr_fork, job);
    ccr_worker *worker = ccr_this_worker;
    void *outer_task = worker->native_task;
    ccr_store(&fork->runner, worker, release); /* pairs with the acquire in steal_subtask */
    worker->native_task = fork->task;
    fork->code = fork->function(fork->data);
    worker->native_task = outer_task;
    ccr_unpark(&fork->finished);
}

void ccr_native_fork(ccr_fork *fork, ccr_task_function function, void *data) {
    ccr_worker *worker = ccr_this_worker;
    /* Set singly: GCC zeroes a struct of this size with `rep stos`, which adds 50% to a fork. */
    fork->function = function;
    fork->data = data;
    fork->code = 0;
    atomic_init(&fork->runner, NULL);
    atomic_init(&fork->finished.state, CCR_PARKER_EMPTY);
    if (CCR_LIKELY(worker && !worker->blocked)) {
        ccr_native_job_init(&fork->job, worker->last_run_queue, run_fork);
        fork->task = worker->native_task;
        if (CCR_LIKELY(ccr_deque_push(&worker->deque, &fork->job.job))) {
            ccr_idle_notify(worker->sched);
            return;
        }
    }
    fork->code = function(data);
    ccr_unpark(&fork->finished);
}

static void run_fork_or_resubmit(ccr_job *job) {
    ccr_native_job *native = CCR_CONTAINER(job, ccr_native_job, job);
    if (job->run == ccr_native_run_job && native->body == run_fork) {
        run_fork(native);
    } else {
        ccr_sched_submit(job);
    }
}

static bool steal_subtask(ccr_fork *fork) {
    ccr_worker *runner = ccr_load(&fork->runner, acquire);
    ccr_job *job = runner ? ccr_deque_steal(&runner->deque) : NULL;
    if (job) run_fork_or_resubmit(job);
    return job;
}

static bool is_finished_or_stealable(void *argument) {
    ccr_fork *fork = argument;
    ccr_worker *runner = ccr_load(&fork->runner, acquire);
    return ccr_has_token(&fork->finished) || (runner && ccr_deque_size(&runner->deque) > 0);
}

static int join_stolen(ccr_fork *fork) {
    while (!ccr_has_token(&fork->finished)) {
        if (steal_subtask(fork) || ccr_spin(is_finished_or_stealable, fork)) continue;
        /* The fork may have been moved to its run queue, where it would wait for this worker. */
        bool has_started = ccr_load(&fork->runner, relaxed);
        if (!has_started && ccr_sched_withdraw(&fork->job.job)) return fork->function(fork->data);
        /* If the task is blocked on a port, the job that will post to that port may need a spare
         * thread in place of this one. */
        bool is_task_blocked = has_started && fork->task && ccr_native_is_blocked(fork->task);
        if (is_task_blocked ? ccr_native_park(&fork->finished, CCR_NEVER)
                            : ccr_park(&fork->finished, ccr_now() + STEAL_POLL_PERIOD)) {
            break;
        }
    }
    return fork->code;
}

int ccr_native_join(ccr_fork *fork) {
    ccr_worker *worker = ccr_this_worker;
    /* Thieves take the oldest entry, so while `fork` is unfinished, a pop yields it or a newer
     * job. */
    while (!ccr_has_token(&fork->finished)) {
        ccr_job *job = ccr_deque_pop(&worker->deque);
        if (CCR_LIKELY(job == &fork->job.job)) return fork->function(fork->data);
        if (!job) return join_stolen(fork);
        run_fork_or_resubmit(job);
    }
    return fork->code;
}

/* A blocked call checks this after it clears its notification, and a writer of `code` or
 * `cancelled` notifies after the store. */
static bool should_stop(ccr_native_task *task) {
    if (ccr_load(&task->code, seq_cst)) return true;
    if (!ccr_load(&task->cancelled, seq_cst)) return false;
    ccr_store(&task->work_skipped, true, relaxed); /* published by `unfinished`, or by a join */
    return true;
}

bool ccr_native_should_stop(void) {
    ccr_native_task *task = get_current_task();
    return task && should_stop(task);
}

void ccr_native_cancel(ccr_native_task *task) {
    ccr_store(&task->cancelled, true, seq_cst);
    notify_blocked_calls(task);
}

bool ccr_native_cancel_if_unstarted(ccr_native_task *task) {
    return !ccr_exchange(&task->started, true);
}

static void record_error(ccr_native_task *task, int code) {
    int expected = 0;
    if (code && ccr_cas(&task->code, &expected, code)) notify_blocked_calls(task);
}

static void run_part(ccr_native_task *task, ccr_task_function function, void *data) {
    ccr_worker *worker = ccr_this_worker;
    worker->native_task = task;
    if (!should_stop(task)) record_error(task, function(data));
    worker->native_task = NULL;
    if (ccr_fetch_add(&task->unfinished, (size_t)-1) == 1) task->ended(task);
}

typedef struct {
    ccr_native_task *task;
    size_t begin, end;
} range;

static int run_range(void *argument) {
    range whole = *(range *)argument;
    ccr_native_task *task = whole.task;
    if (whole.begin == whole.end || should_stop(task)) return 0;
    if (whole.end - whole.begin <= task->grain) {
        record_error(task, task->range_function(task->data, whole.begin, whole.end));
        return 0;
    }
    size_t middle = whole.begin + (whole.end - whole.begin) / 2;
    range upper = {task, middle, whole.end};
    ccr_fork fork;
    ccr_native_fork(&fork, run_range, &upper);
    run_range(&(range){task, whole.begin, middle});
    return ccr_native_join(&fork);
}

static void run_root_job(ccr_native_job *job) {
    ccr_native_task *task = CCR_CONTAINER(job, ccr_native_task, job);
    if (ccr_exchange(&task->started, true)) {
        task->cancelled_before_start = true;
        task->ended(task);
    } else if (task->range_function) {
        run_part(task, run_range, &(range){task, 0, task->count});
    } else {
        run_part(task, task->function, task->data);
    }
}

bool ccr_native_start(ccr_native_task *task, ccr_run_queue *run_queue) {
    ccr_sched_expect_native(run_queue->sched);
    ccr_native_job_init(&task->job, run_queue, run_root_job);
    atomic_init(&task->unfinished, 1);
    return ccr_sched_spawn(&task->job.job);
}

typedef struct {
    ccr_native_job job;
    ccr_native_task *task;
    ccr_task_function function;
    void *data;
} spawned_job;

static void run_spawned(ccr_native_job *job) {
    spawned_job spawned = *CCR_CONTAINER(job, spawned_job, job);
    ccr_free(CCR_CONTAINER(job, spawned_job, job));
    run_part(spawned.task, spawned.function, spawned.data);
}

ccr_status ccr_native_spawn(ccr_task_function function, void *data) {
    ccr_native_task *task = get_current_task();
    if (!task || !task->ended) return CCR_CLOSED;
    spawned_job *spawned = ccr_alloc(sizeof *spawned);
    if (!spawned) return CCR_NO_MEMORY;
    *spawned = (spawned_job){.task = task, .function = function, .data = data};
    ccr_native_job_init(&spawned->job, task->job.job.run_queue, run_spawned);
    ccr_fetch_add(&task->unfinished, 1);
    if (ccr_sched_spawn(&spawned->job.job)) return CCR_OK;
    ccr_fetch_add(&task->unfinished, (size_t)-1);
    ccr_free(spawned);
    return CCR_CLOSED;
}
