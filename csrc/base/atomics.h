/* The shim that every atomic operation goes through. */
#ifndef CCR_ATOMICS_H
#define CCR_ATOMICS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CCR_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define CCR_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define CCR_CACHE_LINE 64
#define CCR_CONTAINER(pointer, type, member) \
    ((type *)(void *)((char *)(pointer) - offsetof(type, member)))

#define ccr_load(address, order) atomic_load_explicit(address, memory_order_##order)
#define ccr_store(address, value, order) atomic_store_explicit(address, value, memory_order_##order)

/* Every read-modify-write is sequentially consistent: the protocols use them as full barriers. */
#define ccr_cas(address, expected, value) atomic_compare_exchange_strong(address, expected, value)
#define ccr_exchange(address, value) atomic_exchange(address, value)
#define ccr_fetch_add(address, amount) atomic_fetch_add(address, amount)

/* True while the GIL covers every use of queues, ports, waits, task lists and timer heaps, and
 * every deque pop and steal. The `*_unless_gil` operations then skip the bus lock, which is most of
 * their cost. Set before first use, and cleared at most once, with the GIL held. Parking and
 * unparking run without the GIL and never depend on this flag. */
extern bool ccr_gil_protected;

#ifdef CCR_PARALLEL
#define ccr_is_gil_protected() CCR_UNLIKELY(ccr_gil_protected)
#else
#define ccr_is_gil_protected() CCR_LIKELY(ccr_gil_protected)
#endif

#define ccr_cas_unless_gil(address, expected, value)                                    \
    (ccr_is_gil_protected() ? (CCR_LIKELY(ccr_load(address, relaxed) == *(expected))    \
                                   ? (ccr_store(address, value, relaxed), true)         \
                                   : (*(expected) = ccr_load(address, relaxed), false)) \
                            : ccr_cas(address, expected, value))

/* A store that later sequentially consistent loads cannot be reordered before. */
#define ccr_store_unless_gil(address, value)                     \
    (ccr_is_gil_protected() ? ccr_store(address, value, relaxed) \
                            : ccr_store(address, value, seq_cst))

static inline void ccr_pause(void) {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ __volatile__("yield");
#endif
}

#endif
