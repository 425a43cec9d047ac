/* Scenarios for the deque and the scheduler. A job that waits for another keeps its worker, so the
 * other runs only if a second worker is woken: a lost wake-up is a deadlock. */
#include "explorer.h"
#include "native/task.h"
#include "scheduler/worker.h"

enum { MAX_JOBS = 4 };

typedef struct task {
    ccr_job job;
    void (*body)(struct task *);
    int runs;
    ccr_parker done;
} task;

static struct fixture {
    ccr_deque deque;
    ccr_sched *sched;
    ccr_run_queue run_queue;
    task tasks[MAX_JOBS];
    int task_count;
} test;

static void run_task(ccr_job *job) {
    task *self = CCR_CONTAINER(job, task, job);
    CHECK(self->runs++ == 0);
    if (self->body) self->body(self);
    ccr_unpark(&self->done);
}

static task *create_task(void (*body)(task *)) {
    task *self = &test.tasks[test.task_count++];
    self->job = (ccr_job){.run_queue = &test.run_queue, .run = run_task};
    self->body = body;
    return self;
}

static void check_each_ran_once(void) {
    for (int i = 0; i < test.task_count; i++) CHECK(test.tasks[i].runs == 1);
}

/* The deque. */

static void push_entries(int count) {
    while (count-- > 0) CHECK(ccr_deque_push(&test.deque, create_task(NULL)));
}

static bool count_run(task *taken) {
    if (taken) CHECK(taken >= test.tasks && taken < test.tasks + MAX_JOBS && taken->runs++ == 0);
    return taken;
}

static void steal_entry(void *deque) { count_run(ccr_deque_steal(deque)); }

static void race_two_thieves(int pushed_before, int pushed_during) {
    test = (struct fixture){0};
    push_entries(pushed_before);
    start_thread(steal_entry, &test.deque);
    start_thread(steal_entry, &test.deque);
    push_entries(pushed_during);
    while (count_run(ccr_deque_pop(&test.deque))) continue;
    ccr_deque_trim(&test.deque, true);
    join_threads();
    check_each_ran_once();
}

static void pop_against_steal(void) { race_two_thieves(1 + choose_value(2), 0); }
static void growth_against_steal(void) { race_two_thieves(2, 2); }

/* The scheduler. */

static void do_nothing(ccr_worker *worker) { (void)worker; }
static void run_worker(void *worker) { ccr_worker_run(worker); }

static void start_workers(void) {
    for (ccr_worker *worker; ccr_idle_reserve_worker(test.sched, &worker) == CCR_RESERVED;) {
        start_thread(run_worker, worker);
    }
}

static void set_up(int parallelism) {
    test = (struct fixture){0};
    test.sched = test.run_queue.sched =
        ccr_sched_create(&(ccr_host){do_nothing, do_nothing, do_nothing}, parallelism, 1);
    start_workers();
}

static void wait_for_task(task *awaited) { ccr_park_until_token(&awaited->done); }

static void shut_down_scheduler(void) {
    for (uint32_t epoch;;) {
        if (ccr_idle_is_quiescent(test.sched, &epoch) && ccr_idle_try_shutdown(test.sched, false)) {
            return;
        }
        ccr_idle_wait_until_quiescent(test.sched, epoch, CCR_NEVER);
    }
}

static void tear_down(void) {
    join_threads();
    check_each_ran_once();
    ccr_sched_destroy(test.sched);
}

/* Shuts down only after quiescence, so that the wake-ups of shutdown cannot hide a lost one. */
static void run_until_shutdown(void (*body)(task *)) {
    CHECK(ccr_sched_submit(&create_task(body)->job));
    wait_until_quiescent();
    for (int i = 0; i < test.task_count; i++) {
        if (!test.tasks[i].runs) fail("deadlock: job %d is queued, and every worker is parked", i);
    }
    CHECK(ccr_idle_try_shutdown(test.sched, false));
    tear_down();
}

static void spawn_and_wait(task *self) {
    (void)self;
    task *child = create_task(NULL);
    CHECK(ccr_sched_spawn(&child->job));
    wait_for_task(child);
}

static void resume_and_wait(task *self) {
    (void)self;
    task *child = create_task(NULL);
    ccr_park(&child->done, ccr_now() + CCR_MICROSECOND); /* the other worker may start to monitor */
    ccr_sched_resume(&child->job);
    wait_for_task(child);
}

static void wait_for_next(task *self) { wait_for_task(self + 1); }

static void spawn_and_block(task *self) {
    (void)self;
    task *child = create_task(NULL);
    CHECK(ccr_sched_spawn(&child->job));
    ccr_worker_block(ccr_this_worker);
    start_workers();
    wait_for_task(child);
    ccr_idle_unblock(ccr_this_worker);
}

static void submit_against_sleep(void) {
    stop_clock();
    set_up(1);
    run_until_shutdown(NULL);
}

static void spawn_against_sleep(void) {
    stop_clock();
    set_up(2);
    run_until_shutdown(spawn_and_wait);
}

/* The second job wakes no worker if one is searching, so the searcher must wake the next. */
static void the_last_searcher_wakes_another(void) {
    stop_clock();
    set_up(2);
    CHECK(ccr_sched_submit(&create_task(wait_for_next)->job));
    run_until_shutdown(NULL);
}

static void resume_against_monitor(void) {
    set_up(2);
    run_until_shutdown(resume_and_wait);
}

static void retract_unless_taken(task *self) {
    (void)self;
    task *child = create_task(NULL);
    ccr_sched_resume(&child->job);
    ccr_park(&self->done, ccr_now() + CCR_MICROSECOND); /* the monitor may requeue `child` */
    if (ccr_sched_retract(&child->job)) count_run(child);
}

static void retract_against_monitor(void) {
    set_up(2);
    run_until_shutdown(retract_unless_taken);
}

static void block_against_spare(void) {
    set_up(1);
    run_until_shutdown(spawn_and_block);
}

static void submit_unless_shut_down(void *job) {
    if (!ccr_sched_submit(job)) count_run(job);
}

static void submit_against_shutdown(void) {
    stop_clock();
    set_up(1);
    start_thread(submit_unless_shut_down, create_task(NULL));
    shut_down_scheduler();
    tear_down();
}

static int count_call(void *called) { return count_run(called); }

static void fork_and_join(task *self) {
    (void)self;
    ccr_fork *forks = calloc(2, sizeof *forks);
    for (int i = 0; i < 2; i++) ccr_native_fork(&forks[i], count_call, create_task(NULL));
    CHECK(ccr_native_join(&forks[1]) == 1 && ccr_native_join(&forks[0]) == 1);
    free(forks);
}

static void join_against_steal(void) {
    set_up(2);
    run_until_shutdown(fork_and_join);
}

const scenario scheduler_scenarios[] = {
    SCENARIO(pop_against_steal, 4),
    SCENARIO(growth_against_steal, 3),
    SCENARIO(submit_against_sleep, 4),
    SCENARIO(spawn_against_sleep, 2),
    SCENARIO(the_last_searcher_wakes_another, 2),
    SCENARIO(resume_against_monitor, 2),
    SCENARIO(retract_against_monitor, 2),
    SCENARIO(block_against_spare, 2),
    SCENARIO(submit_against_shutdown, 2),
    SCENARIO(join_against_steal, 2),
    {0},
};
