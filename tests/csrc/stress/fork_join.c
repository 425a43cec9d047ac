/* Native tasks: each fork and each index runs once, and its writes are seen after the join. */
#include "native_pool.h"

enum { MAX_FORKS = 3, MAX_INDICES = 200 };

typedef struct {
    int depth, size, runs;
} node;

/* Returns the subtree's size as its code. Joins its forks in either order. */
static int fork_subtree(void *data) {
    node *self = data, children[MAX_FORKS];
    ccr_fork forks[MAX_FORKS];
    int count = self->depth > 0 ? 1 + generate_random_below(MAX_FORKS) : 0;
    CHECK(!attached && self->runs++ == 0);
    self->size = 1;
    for (int i = 0; i < count; i++) {
        children[i] = (node){.depth = self->depth - 1};
        ccr_native_fork(&forks[i], fork_subtree, &children[i]);
    }
    if (is_one_in(16)) ccr_os_sleep_briefly();
    if (is_one_in(16)) ccr_worker_flush(ccr_this_worker); /* as before it blocks */
    for (int i = 0, oldest_first = is_one_in(4); i < count; i++) {
        int index = oldest_first ? i : count - 1 - i;
        int code = ccr_native_join(&forks[index]);
        CHECK(children[index].runs == 1 && code == children[index].size);
        self->size += code;
    }
    return self->size;
}

static void every_fork_runs_once(void) {
    node roots[3];
    task *tasks[3];
    open_pool();
    for (int i = 0; i < 3; i++) {
        roots[i] = (node){.depth = generate_random_below(6)};
        tasks[i] = start_task((ccr_native_task){.function = fork_subtree, .data = &roots[i]});
    }
    for (int toggle_count = 2 * generate_random_below(3); toggle_count > 0; toggle_count--) {
        ccr_sched_set_suspended(&pool.run_queue, toggle_count % 2 == 0);
        ccr_os_sleep_briefly();
    }
    for (int i = 0; i < 3; i++) {
        int code = finish_task(tasks[i]);
        CHECK(code == roots[i].size && code > roots[i].depth);
    }
    close_pool();
}

static int mark_one(void *mark) {
    ++*(int *)mark;
    return 0;
}

static int mark_range(void *data, size_t begin, size_t end) {
    for (int *marks = data; begin < end; begin++) {
        if (is_one_in(4)) {
            CHECK(ccr_native_spawn(mark_one, &marks[begin]) == CCR_OK);
        } else {
            mark_one(&marks[begin]);
        }
    }
    return 0;
}

static void every_index_runs_once_unless_cancelled(void) {
    int marks[MAX_INDICES] = {0}, count = generate_random_below(MAX_INDICES), total = 0;
    bool cancels = is_one_in(2), cancelled_before_start = false;
    open_pool();
    task *loop = start_task((ccr_native_task){.range_function = mark_range,
                                              .data = marks,
                                              .count = (size_t)count,
                                              .grain = 1 + (size_t)generate_random_below(8)});
    if (cancels) {
        for (int sleep_count = generate_random_below(8); sleep_count > 0; sleep_count--) {
            ccr_os_sleep_briefly();
        }
        ccr_native_cancel(&loop->native);
        cancelled_before_start = ccr_native_cancel_if_unstarted(&loop->native);
    }
    ccr_park_until_token(&loop->ended);
    for (int i = 0; i < MAX_INDICES; i++) {
        CHECK(marks[i] <= (i < count));
        total += marks[i];
    }
    CHECK(cancelled_before_start == loop->native.cancelled_before_start);
    CHECK(cancelled_before_start ? total == 0
                                 : total == count || (cancels && loop->native.work_skipped));
    free(loop);
    close_pool();
}

int main(void) {
    RUN(every_fork_runs_once, 400);
    RUN(every_index_runs_once_unless_cancelled, 300);
}
