#include "scheduler/run_queue.h"

static void unlink_run_queue(ccr_ready_list *ready, ccr_run_queue *run_queue) {
    ccr_run_queue *previous = run_queue->previous_ready;
    if (previous) {
        previous->next_ready = run_queue->next_ready;
    } else {
        ccr_store(&ready->first, run_queue->next_ready, relaxed);
    }
    if (run_queue->next_ready) {
        run_queue->next_ready->previous_ready = previous;
    } else {
        ccr_store(&ready->last, previous, relaxed);
    }
    run_queue->is_in_ready_list = false;
}

static void append_run_queue(ccr_ready_list *ready, ccr_run_queue *run_queue) {
    ccr_run_queue *last = ccr_load(&ready->last, relaxed);
    run_queue->next_ready = NULL;
    run_queue->previous_ready = last;
    if (last) {
        last->next_ready = run_queue;
    } else {
        ccr_store(&ready->first, run_queue, relaxed);
    }
    ccr_store(&ready->last, run_queue, relaxed);
    run_queue->is_in_ready_list = true;
}

static void update_ready_membership(ccr_ready_list *ready, ccr_run_queue *run_queue) {
    bool is_ready = run_queue->first && !ccr_load(&run_queue->suspended, relaxed);
    if (is_ready && !run_queue->is_in_ready_list) append_run_queue(ready, run_queue);
    if (!is_ready && run_queue->is_in_ready_list) unlink_run_queue(ready, run_queue);
}

void ccr_ready_list_push(ccr_ready_list *ready, ccr_job *job) {
    ccr_run_queue *run_queue = job->run_queue;
    if (ccr_load(&run_queue->suspended, relaxed) && !ccr_job_is_suspended(job)) {
        run_queue = &ready->bypass;
    }
    job->next = NULL;
    job->previous = run_queue->last;
    *(run_queue->first ? &run_queue->last->next : &run_queue->first) = job;
    run_queue->last = job;
    run_queue->length++;
    ready->job_count++;
    update_ready_membership(ready, run_queue);
}

static void remove_after(ccr_ready_list *ready, ccr_run_queue *run_queue, ccr_job *previous,
                         ccr_job *job) {
    *(previous ? &previous->next : &run_queue->first) = job->next;
    if (!job->next) {
        run_queue->last = previous;
    } else if (previous) { /* so a pop does not touch the next job's cache line */
        job->next->previous = previous;
    }
    job->previous = NULL;
    run_queue->length--;
    ready->job_count--;
    update_ready_membership(ready, run_queue);
}

bool ccr_ready_list_remove(ccr_ready_list *ready, ccr_job *job) {
    bool is_first = job == job->run_queue->first;
    if (!is_first && !job->previous) return false;
    remove_after(ready, job->run_queue, is_first ? NULL : job->previous, job);
    return true;
}

ccr_job *ccr_ready_list_pop(ccr_ready_list *ready) {
    ccr_run_queue *run_queue = ccr_load(&ready->first, relaxed);
    if (!run_queue) return NULL;
    ccr_job *job = run_queue->first;
    remove_after(ready, run_queue, NULL, job);
    if (run_queue->is_in_ready_list && run_queue->next_ready) {
        unlink_run_queue(ready, run_queue);
        append_run_queue(ready, run_queue);
    }
    return job;
}

size_t ccr_ready_list_count_jobs(ccr_ready_list *ready) {
    size_t count = 0;
    for (ccr_run_queue *run_queue = ccr_load(&ready->first, relaxed); run_queue;
         run_queue = run_queue->next_ready) {
        count += run_queue->length;
    }
    return count;
}

ccr_job *ccr_ready_list_pop_at(ccr_ready_list *ready, size_t index) {
    ccr_run_queue *run_queue = ccr_load(&ready->first, relaxed);
    for (; run_queue && index >= run_queue->length; run_queue = run_queue->next_ready) {
        index -= run_queue->length;
    }
    if (!run_queue) return NULL;
    ccr_job *previous = NULL, *job = run_queue->first;
    for (; index > 0; index--, job = job->next) previous = job;
    remove_after(ready, run_queue, previous, job);
    return job;
}

void ccr_ready_list_set_suspended(ccr_ready_list *ready, ccr_run_queue *run_queue, bool suspended) {
    /* Pairs with a listener's check before it arms. */
    ccr_store(&run_queue->suspended, suspended, seq_cst);
    update_ready_membership(ready, run_queue);
    for (ccr_job *job = run_queue->first, *previous = NULL, *next; suspended && job; job = next) {
        next = job->next;
        if (ccr_job_is_suspended(job)) {
            previous = job;
        } else {
            remove_after(ready, run_queue, previous, job);
            ccr_ready_list_push(ready, job);
        }
    }
}
