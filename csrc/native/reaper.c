#include "native/reaper.h"

#include "base/parker.h"

static ccr_parker parker;
static _Atomic bool is_spare_requested;

void ccr_reaper_unpark(void) { ccr_unpark(&parker); }

void ccr_reaper_request_spare(void) {
    if (!ccr_exchange(&is_spare_requested, true)) ccr_unpark(&parker);
}

void ccr_reaper_park(void) { ccr_park(&parker, CCR_NEVER); }

bool ccr_reaper_take_spare_request(void) { return ccr_exchange(&is_spare_requested, false); }

void ccr_reaper_reset_after_fork(void) { parker = (ccr_parker){0}; }
