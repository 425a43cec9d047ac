/* An allocator that never reuses memory within a run, so that any use after free is detected. */
#include <string.h>

#include "explorer.h"

enum { ARENA_SIZE = 1 << 16, GRANULE_SIZE = 16, POISON = 0xdd };

static _Alignas(GRANULE_SIZE) unsigned char arena[ARENA_SIZE], poison[ARENA_SIZE];
static size_t used, sizes[ARENA_SIZE / GRANULE_SIZE];
static bool freed[ARENA_SIZE / GRANULE_SIZE];

void *explorer_allocate(size_t size) {
    size = (size / GRANULE_SIZE + 1) * GRANULE_SIZE;
    CHECK(used + size <= ARENA_SIZE);
    sizes[used / GRANULE_SIZE] = size;
    memset(&freed[used / GRANULE_SIZE], false, size / GRANULE_SIZE);
    used += size;
    return memset(&arena[used - size], 0, size);
}

static size_t get_granule(void *memory) {
    return (size_t)((unsigned char *)memory - arena) / GRANULE_SIZE;
}

void *explorer_reallocate(void *memory, size_t size) {
    void *moved = explorer_allocate(size);
    if (!memory) return moved;
    memcpy(moved, memory, size < sizes[get_granule(memory)] ? size : sizes[get_granule(memory)]);
    explorer_free(memory);
    return moved;
}

void explorer_free(void *memory) {
    if (!memory) return;
    size_t granule = get_granule(memory);
    if (freed[granule]) fail("double free");
    memset(&freed[granule], true, sizes[granule] / GRANULE_SIZE);
    memset(memory, POISON, sizes[granule]);
}

void arena_check_access(const volatile void *address) {
    uintptr_t offset = (uintptr_t)address - (uintptr_t)arena;
    if (offset < used && freed[offset / GRANULE_SIZE]) fail("use after free");
}

void arena_reset(void) {
    if (!poison[0]) memset(poison, POISON, sizeof poison);
    for (size_t offset = 0; offset < used; offset += sizes[offset / GRANULE_SIZE]) {
        if (!freed[offset / GRANULE_SIZE]) fail("leak");
    }
    if (memcmp(arena, poison, used) != 0) fail("use after free: freed memory was written");
    used = 0;
}
