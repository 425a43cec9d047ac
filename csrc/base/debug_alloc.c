#include "base/debug_alloc.h"

#ifdef CCR_DEBUG

#include <stdatomic.h>

extern ccr_alloc_site *__start_ccr_sites[], *__stop_ccr_sites[];

static _Atomic long live_count;
/* An allocation fails while `countdown` is in [1, failure_limit]. */
static _Atomic long countdown, failure_limit;

static bool should_fail(ccr_alloc_site *site) {
    long remaining = atomic_fetch_sub(&countdown, 1);
    bool fails = remaining > 0 && remaining <= failure_limit;
    if (fails) site->failure_count++;
    return fails;
}

void *ccr_debug_realloc(ccr_alloc_site *site, void *memory, size_t size) {
    bool is_new = !memory;
    memory = should_fail(site) ? NULL : realloc(memory, size);
    if (memory && is_new) live_count++;
    return memory;
}

void *ccr_debug_alloc_zeroed(ccr_alloc_site *site, size_t size) {
    void *memory = should_fail(site) ? NULL : calloc(1, size);
    if (memory) live_count++;
    return memory;
}

void ccr_debug_free(void *memory) {
    if (memory) live_count--;
    free(memory);
}

long ccr_debug_count_live(void) { return live_count; }

void ccr_debug_inject_failures(long success_count, long failure_count) {
    countdown = 0;
    failure_limit = failure_count;
    countdown = success_count + failure_count;
}

const ccr_alloc_site *ccr_debug_get_site(long index) {
    return index < __stop_ccr_sites - __start_ccr_sites ? __start_ccr_sites[index] : NULL;
}

#endif
