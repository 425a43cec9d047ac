/* A native job that calls a C handler for each word of a port. */
#ifndef CCR_HANDLER_LOOP_H
#define CCR_HANDLER_LOOP_H

#include "native/task.h"
#include "port/port.h"

typedef int (*ccr_word_function)(void *data, ccr_word word);

/* Calls `function` for each word of a port, one at a time, and resumes `supervisor` for any other
 * event. The loop and the supervisor alternate as the owner of `wait`, a wait for one word. */
typedef struct {
    ccr_native_job job;
    ccr_native_task task; /* used only to cancel `function` */
    ccr_job *supervisor;
    ccr_wait *wait;
    _Atomic bool *state_changed; /* requests the supervisor; set before `wait` is notified */
    ccr_word_function function;
    void *data;
    bool report_idle; /* also resume the supervisor when the port is empty */
    /* The reason for resuming the supervisor. */
    bool idle, drained;
    int code;
} ccr_handler_loop;

void ccr_handler_loop_init(ccr_handler_loop *loop, ccr_run_queue *run_queue);

#endif
