#include "_core/base/thread_state.h"

_Thread_local ccr_thread ccr_thread_state;
ccr_flag ccr_tracing, ccr_tracking_causes;

static bool is_set(void *flag) { return ccr_load((ccr_flag *)flag, relaxed); }

bool ccr_spin_until_set(ccr_flag *flag) {
    if (ccr_spin_is_skipped()) return false;
    PyThreadState *state = ccr_detach();
    bool set = ccr_spin(is_set, flag);
    ccr_attach(state);
    return set;
}
