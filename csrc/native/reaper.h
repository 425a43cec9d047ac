/* Wakes the reaper thread, which does for native code the work that needs the interpreter:
 * releasing references and starting spare threads. The host runs that thread. */
#ifndef CCR_REAPER_H
#define CCR_REAPER_H

#include <stdbool.h>

void ccr_reaper_unpark(void);
/* Asks the reaper to call ccr_idle_reserve_worker for each scheduler. */
void ccr_reaper_request_spare(void);

/* For the reaper thread only. Parking may return early. */
void ccr_reaper_park(void);
/* Clears the request for a spare thread, and returns whether there was one. */
bool ccr_reaper_take_spare_request(void);

void ccr_reaper_reset_after_fork(void);

#endif
