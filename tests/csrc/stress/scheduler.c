/* The scheduler: every job runs once, and no worker parks while a job needs it.
 *
 * This is also built with a CCR_MONITOR_PERIOD of hours, since a monitor that wakes each
 * millisecond would find the jobs that a lost wake-up had left queued.
 */
#include "harness.h"
#include "scheduler/worker.h"

enum { RUN_QUEUE_COUNT = 2, MAX_SPARES = 64 };

typedef struct {
    ccr_sched *sched;
    ccr_run_queue run_queues[RUN_QUEUE_COUNT];
    thread_group threads;
    delivery_log log;
    order_tracker order;
    bool may_block;
    counter running, arrived, ended;
} fixture;

typedef struct task {
    ccr_job job;
    fixture *test;
    void (*body)(struct task *);
    uint64_t item;
    int argument;
    ccr_parker *parent; /* unparked when the body has run */
} task;

static _Thread_local bool attached;

static void attach(ccr_worker *worker) {
    CHECK(worker == ccr_this_worker && !attached);
    attached = true;
    inject_jitter();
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
    CHECK(attached);
}

static bool start_worker(fixture *test) {
    ccr_worker *worker;
    ccr_reserve_status status = ccr_idle_reserve_worker(test->sched, &worker);
    if (status == CCR_RESERVED && is_one_in(8)) { /* as if the thread had failed to start */
        ccr_idle_cancel_reservation(worker);
        status = ccr_idle_reserve_worker(test->sched, &worker);
    }
    CHECK(status == CCR_RESERVED || status == CCR_POOL_FULL);
    if (status == CCR_RESERVED) start_threads(&test->threads, 1, run_worker, worker);
    return status == CCR_RESERVED;
}

static fixture *set_up(int parallelism) {
    fixture *test = allocate_zeroed(sizeof *test);
    test->sched =
        ccr_sched_create(&(ccr_host){attach, detach, run_maintenance}, parallelism, MAX_SPARES);
    CHECK(test->sched);
    for (int i = 0; i < RUN_QUEUE_COUNT; i++) test->run_queues[i].sched = test->sched;
    while (start_worker(test)) continue;
    return test;
}

/* Waits without a deadline, so that a lost notification of the shutdown waiter hangs. */
static void shut_down_scheduler(fixture *test) {
    for (uint32_t epoch;;) {
        if (ccr_idle_is_quiescent(test->sched, &epoch) &&
            ccr_idle_try_shutdown(test->sched, false)) {
            return;
        }
        ccr_idle_wait_until_quiescent(test->sched, epoch, CCR_NEVER);
    }
}

static void tear_down(fixture *test) {
    shut_down_scheduler(test);
    join_threads(&test->threads);
    check_all_received(&test->log);
    ccr_sched_destroy(test->sched);
    free(test);
}

static void run_task(ccr_job *job) {
    task *self = CCR_CONTAINER(job, task, job);
    fixture *test = self->test;
    CHECK(attached);
    int others = add_to_counter(&test->running, 1);
    CHECK(test->may_block || others < test->sched->parallelism);
    if (self->body) self->body(self);
    add_to_counter(&test->running, -1);
    if (self->parent) ccr_unpark(self->parent);
    receive_item(&test->log, self->item);
    free(self);
    add_to_counter(&test->ended, 1);
}

static task *create_task(fixture *test, int run_queue, void (*body)(task *), int argument) {
    task *self = allocate_zeroed(sizeof *self);
    *self = (task){.job = {.run_queue = &test->run_queues[run_queue], .run = run_task},
                   .test = test,
                   .body = body,
                   .item = create_item(&test->log, 0),
                   .argument = argument};
    return self;
}

static void submit_task(task *self) { CHECK(ccr_sched_submit(&self->job)); }
static void spawn_task(task *self) { CHECK(ccr_sched_spawn(&self->job)); }
static void resume_task(task *self) { ccr_sched_resume(&self->job); }
static void yield_task(task *self) { ccr_sched_yield(&self->job); }

static void queue_by_random_method(task *self) {
    static void (*const methods[])(task *) = {submit_task, spawn_task,  spawn_task,
                                              resume_task, resume_task, yield_task};
    methods[generate_random_below(6)](self);
}

/* Sometimes sleeps long enough for the workers to stop searching and park. */
static void sleep_randomly(void) {
    for (int sleep_count = generate_random_below(3); sleep_count > 0; sleep_count--) {
        ccr_os_sleep_briefly();
    }
}

static void block_on(fixture *test, ccr_parker *parker) {
    ccr_worker_block(ccr_this_worker);
    start_worker(test);
    ccr_park_until_token(parker);
    ccr_idle_unblock(ccr_this_worker);
}

static void spawn_subtree(task *self) {
    for (int i = 0; i < 2 && self->argument > 0; i++) {
        ccr_parker parker = {0};
        bool blocks = self->test->may_block && is_one_in(4);
        task *child = create_task(self->test, is_one_in(4), spawn_subtree, self->argument - 1);
        if (blocks) child->parent = &parker;
        queue_by_random_method(child);
        if (blocks) block_on(self->test, &parker);
    }
}

static void run_job_trees(bool may_block, bool suspends) {
    fixture *test = set_up(1 + generate_random_below(3));
    test->may_block = may_block;
    for (int round = 0, total = 0; round < 6; round++) {
        int depth = generate_random_below(5);
        total += (2 << depth) - 1;
        queue_by_random_method(create_task(test, 0, spawn_subtree, depth));
        for (int i = 0; suspends && i < 2; i++) {
            ccr_run_queue *run_queue = &test->run_queues[generate_random_below(RUN_QUEUE_COUNT)];
            ccr_sched_set_suspended(run_queue, true);
            sleep_randomly();
            ccr_sched_set_suspended(run_queue, false);
        }
        if (round < 5) wait_for_count(&test->ended, total); /* the last round races with shutdown */
        sleep_randomly();
    }
    tear_down(test);
}

static void every_job_runs_once(void) { run_job_trees(false, false); }
static void a_blocked_worker_is_replaced(void) { run_job_trees(true, false); }
static void suspending_a_run_queue_loses_no_job(void) { run_job_trees(is_one_in(2), true); }

/* Keeps its worker until `argument` jobs have arrived. */
static void wait_at_barrier(task *self) {
    add_to_counter(&self->test->arrived, 1);
    wait_for_count(&self->test->arrived, self->argument);
}

static void spawn_barrier_jobs(task *self) {
    for (int i = 1; i < self->test->sched->parallelism; i++) {
        if (is_one_in(2)) sleep_randomly();
        task *child = create_task(self->test, 0, wait_at_barrier, self->argument);
        (is_one_in(3) ? submit_task : spawn_task)(child);
    }
    wait_at_barrier(self);
}

static void run_barrier_rounds(int parallelism, void (*start_round)(task *)) {
    fixture *test = set_up(parallelism);
    for (int total = parallelism; total <= 8 * parallelism; total += parallelism) {
        submit_task(create_task(test, 0, start_round, total));
        wait_for_count(&test->ended, total);
        sleep_randomly();
    }
    tear_down(test);
}

static void no_worker_parks_while_a_job_is_queued(void) {
    run_barrier_rounds(2 + generate_random_below(3), spawn_barrier_jobs);
}

static void count_arrival(task *self) { add_to_counter(&self->test->arrived, 1); }

static void yield_until_arrival(ccr_job *job) {
    if (load_counter(&CCR_CONTAINER(job, task, job)->test->arrived)) job->run = run_task;
    ccr_sched_yield(job);
}

static void block_beside_a_poller(task *self) {
    ccr_parker parker = {0};
    task *poller = create_task(self->test, 0, NULL, 0),
         *child = create_task(self->test, 0, count_arrival, 0);
    poller->job.run = yield_until_arrival;
    child->parent = &parker;
    submit_task(poller);
    spawn_task(child);
    block_on(self->test, &parker);
}

static void busy_peers_do_not_starve_a_blocked_workers_deque(void) {
    fixture *test = set_up(1);
    test->may_block = true;
    submit_task(create_task(test, 0, block_beside_a_poller, 0));
    tear_down(test);
}

static void check_job_order(task *self) {
    check_order(&self->test->order, *to_message(self->item), false);
}

static void queue_in_order(task *self) {
    for (int i = 0; i < self->argument; i++) {
        queue_by_random_method(create_task(self->test, 0, check_job_order, 0));
    }
}

static void a_fifo_only_run_queue_keeps_the_order(void) {
    fixture *test = set_up(1);
    atomic_store(&test->run_queues[0].fifo_only, true);
    submit_task(create_task(test, 0, queue_in_order, 50));
    for (int i = 0; i < 20; i++, sleep_randomly()) {
        ccr_sched_set_suspended(&test->run_queues[0], i % 2 == 0);
    }
    tear_down(test);
}

static void resume_in_suspended_run_queue(task *self) {
    resume_task(create_task(self->test, 0, NULL, 0));
}

static void a_suspended_run_queue_starts_no_job(void) {
    fixture *test = set_up(1 + generate_random_below(3));
    ccr_sched_set_suspended(&test->run_queues[0], true);
    task *withdrawn = create_task(test, 0, NULL, 0);
    submit_task(create_task(test, 0, NULL, 0));
    submit_task(withdrawn);
    submit_task(create_task(test, 1, resume_in_suspended_run_queue, 0));
    wait_for_count(&test->ended, 1);
    sleep_randomly();
    CHECK(ccr_sched_withdraw(&withdrawn->job) && !ccr_sched_withdraw(&withdrawn->job));
    discard_item(&test->log, withdrawn->item);
    free(withdrawn);
    CHECK(!ccr_idle_try_shutdown(test->sched, false) && load_counter(&test->ended) == 1);
    ccr_sched_set_suspended(&test->run_queues[0], false);
    wait_for_count(&test->ended, 3);
    tear_down(test);
}

static void any_queued_job_can_be_withdrawn(void) {
    enum { JOB_COUNT = 24, RUN_QUEUE_COUNT = 4 };
    ccr_ready_list ready = {0};
    ccr_run_queue run_queues[RUN_QUEUE_COUNT] = {0};
    ccr_job jobs[JOB_COUNT] = {0};
    int push_steps[JOB_COUNT] = {0}; /* 0 unless it is queued */
    for (int step = 1; step < 400; step++) {
        int index = generate_random_below(JOB_COUNT);
        jobs[index].run_queue = &run_queues[index % RUN_QUEUE_COUNT];
        jobs[index].run = run_task;
        if (is_one_in(3)) {
            CHECK(ccr_ready_list_remove(&ready, &jobs[index]) == (push_steps[index] != 0));
            push_steps[index] = 0;
        } else if (!push_steps[index]) {
            ccr_ready_list_push(&ready, &jobs[index]);
            push_steps[index] = step;
        }
        if (is_one_in(8)) ccr_ready_list_set_suspended(&ready, jobs[index].run_queue, is_one_in(2));
        ccr_job *popped = is_one_in(4) ? ccr_ready_list_pop(&ready) : NULL;
        size_t ready_count = 0;
        for (int i = 0; i < JOB_COUNT; i++) {
            if (!push_steps[i] || &jobs[i] == popped) continue;
            if (popped && jobs[i].run_queue == popped->run_queue) {
                CHECK(push_steps[i] > push_steps[popped - jobs]);
            }
            ready_count += !atomic_load(&jobs[i].run_queue->suspended);
        }
        if (popped) push_steps[popped - jobs] = 0;
        CHECK(ccr_ready_list_count_jobs(&ready) == ready_count);
    }
}

static void submit_until_rejected(void *shared, int index) {
    (void)index;
    fixture *test = shared;
    ccr_task_node task_node;
    if (!ccr_task_list_add(&test->sched->task_list, &task_node)) return;
    submit_task(create_task(test, 0, NULL, 0)); /* a registered task prevents shutdown */
    ccr_task_list_remove(&task_node);
    ccr_idle_notify_shutdown_waiter(test->sched);
    for (int i = 0; i < 20; i++, sleep_randomly()) {
        task *self = create_task(test, 0, NULL, 0);
        if (ccr_sched_submit(&self->job)) continue;
        discard_item(&test->log, self->item);
        free(self);
        return;
    }
}

static void a_job_is_run_or_rejected_by_shutdown(void) {
    fixture *test = set_up(1 + generate_random_below(3));
    thread_group external_threads = {0};
    start_threads(&external_threads, 2, submit_until_rejected, test);
    sleep_randomly();
    shut_down_scheduler(test);
    join_threads(&external_threads);
    tear_down(test);
}

#ifndef CCR_MONITOR_PERIOD

static void resume_then_stall(task *self) {
    if (is_one_in(2)) usleep(generate_random_below(3000)); /* monitoring may end meanwhile */
    resume_task(create_task(self->test, 0, wait_at_barrier, self->argument));
    wait_at_barrier(self);
}

static void the_monitor_requeues_a_stalled_job(void) { run_barrier_rounds(2, resume_then_stall); }

static void block_on_child(task *self) {
    ccr_parker parker = {0};
    task *child = create_task(self->test, 0, NULL, 0);
    child->parent = &parker;
    spawn_task(child);
    block_on(self->test, &parker);
}

static int get_thread_count(ccr_sched *sched) {
    ccr_lock_acquire(&sched->lock);
    int count = sched->thread_count;
    ccr_lock_release(&sched->lock);
    return count;
}

static void an_idle_spare_exits_and_its_worker_is_reused(void) {
    fixture *test = set_up(1);
    test->may_block = true;
    submit_task(create_task(test, 0, block_on_child, 0));
    wait_for_count(&test->ended, 2);
    while (get_thread_count(test->sched) > 1) usleep(10000);
    submit_task(create_task(test, 0, block_on_child, 0));
    tear_down(test);
}

#endif

int main(void) {
    RUN(any_queued_job_can_be_withdrawn, 10);
    RUN(every_job_runs_once, 200);
    RUN(no_worker_parks_while_a_job_is_queued, 350);
    RUN(a_blocked_worker_is_replaced, 250);
    RUN(busy_peers_do_not_starve_a_blocked_workers_deque, 30);
    RUN(suspending_a_run_queue_loses_no_job, 150);
    RUN(a_suspended_run_queue_starts_no_job, 50);
    RUN(a_fifo_only_run_queue_keeps_the_order, 100);
    RUN(a_job_is_run_or_rejected_by_shutdown, 150);
#ifndef CCR_MONITOR_PERIOD
    RUN(the_monitor_requeues_a_stalled_job, 200);
    RUN(an_idle_spare_exits_and_its_worker_is_reused, 0);
#endif
}
