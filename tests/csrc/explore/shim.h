/* Included before every file of an explored build. It replaces the C11 operations that atomics.h is
 * built on, and the allocator, so that explorer.c sees each use of them. */
#ifndef SHIM_H
#define SHIM_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

typedef struct {
    const char *file, *function, *action;
    int line;
} explorer_site;

/* Other threads may run before this returns. */
void explorer_step(const explorer_site *site, const volatile void *address, bool writes);
void *explorer_allocate(size_t size);
void *explorer_reallocate(void *memory, size_t size);
void explorer_free(void *memory);

#define STEP(action, address, writes)                                             \
    ({                                                                            \
        static const explorer_site site = {__FILE__, __func__, action, __LINE__}; \
        explorer_step(&site, address, writes);                                    \
    })

/* `operand` comes first, since it may hold a load that is a step of its own. */
#define UPDATE(action, address, operand, new_value) \
    ({                                              \
        __auto_type operand_value = (operand);      \
        STEP(action " " #address, address, true);   \
        __auto_type old = ((void)0, *(address));    \
        *(address) = (new_value);                   \
        old;                                        \
    })

#undef atomic_load_explicit
#undef atomic_store_explicit
#undef atomic_exchange
#undef atomic_fetch_add
#undef atomic_compare_exchange_strong

#define atomic_load_explicit(address, order) (STEP("load " #address, address, false), *(address))
#define atomic_store_explicit(address, value, order) \
    ((void)UPDATE("store", address, value, operand_value))
#define atomic_exchange(address, value) UPDATE("exchange", address, value, operand_value)
#define atomic_fetch_add(address, amount) UPDATE("add", address, amount, old + operand_value)
#define atomic_compare_exchange_strong(address, expected, value)                                \
    ({                                                                                          \
        __auto_type expected_value = *(expected);                                               \
        __typeof__(expected_value) desired_value = (value);                                     \
        *(expected) =                                                                           \
            UPDATE("cas", address, desired_value, old == expected_value ? operand_value : old); \
        *(expected) == expected_value;                                                          \
    })

#define malloc(size) explorer_allocate(size)
#define calloc(count, size) explorer_allocate((count) * (size))
#define realloc(memory, size) explorer_reallocate(memory, size)
#define free(memory) explorer_free(memory)

/* All threads share one real thread, so the explorer swaps ccr_this_worker itself. */
#define _Thread_local

#ifdef EXPLORING_SHM
/* A payload's copy is a step, so that another process can run or this one can die before it. */
#include <string.h>
#define memcpy(target, source, size) (STEP("copy", NULL, true), memcpy(target, source, size))
#endif

#ifdef EXPLORING_CORE
#pragma weak ccr_backoff /* so that the explorer's definition is used, even by the spin lock */
#endif

#endif
