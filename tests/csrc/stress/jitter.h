/* Included ahead of every file of a stress build. A thread may yield or sleep before each atomic
 * operation, so that race windows of a few instructions are hit on a machine with few cores. */
#ifndef JITTER_H
#define JITTER_H

#include "base/atomics.h"

/* Orders nothing, so it hides no race from ThreadSanitizer. */
void inject_jitter(void);

#undef ccr_load
#undef ccr_store
#undef ccr_cas
#undef ccr_exchange
#undef ccr_fetch_add

#define ccr_load(address, order) \
    (inject_jitter(), atomic_load_explicit(address, memory_order_##order))
#define ccr_store(address, value, order) \
    (inject_jitter(), atomic_store_explicit(address, value, memory_order_##order))
#define ccr_cas(address, expected, value) \
    (inject_jitter(), atomic_compare_exchange_strong(address, expected, value))
#define ccr_exchange(address, value) (inject_jitter(), atomic_exchange(address, value))
#define ccr_fetch_add(address, amount) (inject_jitter(), atomic_fetch_add(address, amount))

#endif
