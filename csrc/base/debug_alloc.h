/* The debug build's allocator. It counts live allocations, and injects failures for tests. */
#ifndef CCR_DEBUG_ALLOC_H
#define CCR_DEBUG_ALLOC_H

#include <stdbool.h>
#include <stdlib.h>

/* A source location that allocates. */
typedef struct {
    const char *file, *function;
    int line;
    _Atomic long failure_count;
} ccr_alloc_site;

/* The linker collects the entries, so a site that no test has reached is listed too. */
#define CCR_THIS_SITE                                                                       \
    ({                                                                                      \
        static ccr_alloc_site site_ = {__FILE__, __func__, __LINE__, 0};                    \
        static ccr_alloc_site *entry_ __attribute__((section("ccr_sites"), used)) = &site_; \
        entry_;                                                                             \
    })

void *ccr_debug_realloc(ccr_alloc_site *site, void *memory, size_t size);
void *ccr_debug_alloc_zeroed(ccr_alloc_site *site, size_t size);
void ccr_debug_free(void *memory);

#define ccr_alloc(size) ccr_debug_realloc(CCR_THIS_SITE, NULL, size)
#define ccr_alloc_zeroed(size) ccr_debug_alloc_zeroed(CCR_THIS_SITE, size)
#define ccr_realloc(memory, size) ccr_debug_realloc(CCR_THIS_SITE, memory, size)
#define ccr_free(memory) ccr_debug_free(memory)
/* Never uses mmap, so that AddressSanitizer checks large blocks too. */
#define ccr_alloc_sized(size) ccr_alloc_zeroed(size)
#define ccr_free_sized(memory, size) ((void)(size), ccr_free(memory))

/* Tests call these functions through ctypes. */
#pragma GCC visibility push(default)
long ccr_debug_count_live(void);
/* The next `success_count` allocations, on any thread, succeed, and then `failure_count` fail. */
void ccr_debug_inject_failures(long success_count, long failure_count);
/* Returns NULL if `index` is past the last site. */
const ccr_alloc_site *ccr_debug_get_site(long index);
#pragma GCC visibility pop

#endif
