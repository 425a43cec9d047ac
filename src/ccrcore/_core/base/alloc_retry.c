#include "_core/base/alloc_retry.h"

#include "_core/base/thread_state.h"

enum { MAX_ATTEMPTS = 500 };
#define RETRY_DELAY (10 * CCR_MILLISECOND)

bool ccr_wait_for_memory(unsigned *tries) {
    if (!PyErr_ExceptionMatches(PyExc_MemoryError) || ++*tries > MAX_ATTEMPTS) return false;
    PyErr_Clear();
    ccr_parker sleep_parker = {0};
    PyThreadState *state = ccr_detach(); /* so that other threads can free memory */
    ccr_park(&sleep_parker, ccr_now() + RETRY_DELAY);
    ccr_attach(state);
    return true;
}
