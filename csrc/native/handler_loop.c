#include "native/handler_loop.h"

/* Loop iterations before the job yields to other jobs of its run queue. */
enum { MAX_WORDS_PER_RUN = 256 };

/* Call after ccr_wait_clear_notification. A later change to either flag leaves the wait
 * notified. */
static bool needs_supervisor(ccr_handler_loop *loop) {
    return ccr_load(loop->state_changed, seq_cst) ||
           ccr_load(&loop->job.job.run_queue->suspended, seq_cst);
}

static int call_handler(ccr_handler_loop *loop, ccr_word word) {
    ccr_worker *worker = ccr_this_worker;
    worker->native_task = &loop->task;
    int code = loop->function(loop->data, word);
    worker->native_task = NULL;
    return code;
}

static void run_handler_loop(ccr_native_job *job) {
    ccr_handler_loop *loop = CCR_CONTAINER(job, ccr_handler_loop, job);
    ccr_wait *wait = loop->wait;
    ccr_run_queue *run_queue = job->job.run_queue;
    for (int iteration = 0; iteration < MAX_WORDS_PER_RUN; iteration++) {
        ccr_wait_clear_notification(wait);
        if (needs_supervisor(loop)) break;
        ccr_word word;
        ccr_status status = ccr_port_take(wait->nodes->source, &word);
        if (status == CCR_OK) {
            ccr_wait_unlink(wait);
            loop->code = call_handler(loop, word);
            if (loop->code || ccr_ready_list_has_other(&run_queue->sched->ready, run_queue)) break;
        } else if (status == CCR_CLOSED || loop->report_idle) {
            loop->drained = status == CCR_CLOSED;
            loop->idle = true;
            break;
        } else if (!ccr_wait_link(wait)) {
            if (wait->notified_demand) ccr_wait_forward_notification(wait);
            if (ccr_wait_arm(wait)) return;
        }
    }
    if (loop->code || loop->idle || needs_supervisor(loop)) {
        ccr_sched_resume(loop->supervisor);
    } else {
        ccr_sched_yield(&job->job);
    }
}

void ccr_handler_loop_init(ccr_handler_loop *loop, ccr_run_queue *run_queue) {
    ccr_sched_expect_native(run_queue->sched);
    ccr_native_job_init(&loop->job, run_queue, run_handler_loop);
    /* A suspended job would not forward its notification. */
    loop->job.job.ignores_suspension = true;
}
