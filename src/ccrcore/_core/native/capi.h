/* The function table of ccrcore.h, and deferred release of objects from code without the GIL. */
#ifndef CCR_CAPI_H
#define CCR_CAPI_H

#define CCRCORE_PROVIDER
#include "_core/base/thread_state.h"
#include "ccrcore.h"
#include "native/handler_loop.h"
#include "native/task.h"
#include "native/word_port.h"

/* A reference that native code has queued for the reaper thread to release. */
typedef struct ccr_deferred_release {
    struct ccr_deferred_release *next;
    PyObject *object;
    void *memory; /* to free afterwards, if any */
} ccr_deferred_release;

/* Parks until there are deferred releases, or a pool needs a spare thread. Removes and returns the
 * releases, oldest first. Call detached. */
ccr_deferred_release *ccr_deferred_releases_wait(bool *is_spare_requested);
void ccr_deferred_releases_reset(void);

typedef struct {
    ccr_native_task task;
    ccr_deferred_release deferred_release;
} ccr_reaped_task;

/* The `ended` callback of a ccr_reaped_task. */
void ccr_reap_task(ccr_native_task *task);

/* Adds a reference to `object`, which owns `port` and `dropped`. Returns NULL if allocation
 * fails. */
ccrcore_port *ccr_handle_new(PyObject *object, ccr_port *port, ccr_counter *dropped);
void ccr_handle_release(ccrcore_port *handle);

PyObject *ccr_new_api_capsule(ccrcore_port *(*port_open)(PyObject *));
/* Makes all later port calls return CCRCORE_FINALIZED. */
void ccr_api_finalize(void);

#endif
