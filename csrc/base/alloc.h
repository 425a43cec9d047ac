/* The core's allocator. It never runs Python code, so it may be called under a spin lock. */
#ifndef CCR_ALLOC_H
#define CCR_ALLOC_H

#include <stdlib.h>

#ifdef CCR_DEBUG
#include "base/debug_alloc.h"
#else
static inline void *ccr_alloc(size_t size) { return malloc(size); }
static inline void *ccr_alloc_zeroed(size_t size) { return calloc(1, size); }
static inline void *ccr_realloc(void *memory, size_t size) { return realloc(memory, size); }
static inline void ccr_free(void *memory) { free(memory); }

/* Zeroed memory whose size the caller passes back. Large sizes use mmap, because malloc retains
 * freed memory below a live allocation, and a queue frees its oldest blocks first. */
void *ccr_alloc_sized(size_t size);
void ccr_free_sized(void *memory, size_t size);
#endif

/* An initial capacity. CCR_TINY sets all of them to 2, so that tests exercise growth. */
#ifdef CCR_TINY
#define CCR_CAPACITY(default_capacity) 2
#else
#define CCR_CAPACITY(default_capacity) (default_capacity)
#endif

#endif
