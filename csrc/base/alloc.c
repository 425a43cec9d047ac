#define _GNU_SOURCE
#include "base/alloc.h"

#ifndef CCR_DEBUG

#include <sys/mman.h>

enum { MIN_MMAP_SIZE = 64 * 1024 };

#ifndef MAP_POPULATE
#define MAP_POPULATE 0
#endif

void *ccr_alloc_sized(size_t size) {
    if (size < MIN_MMAP_SIZE) return ccr_alloc_zeroed(size);
    void *memory =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

void ccr_free_sized(void *memory, size_t size) {
    if (size < MIN_MMAP_SIZE) {
        ccr_free(memory);
    } else {
        munmap(memory, size);
    }
}

#endif
