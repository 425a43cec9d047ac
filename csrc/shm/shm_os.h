/* The Linux calls behind a shared queue: robust locks, shared futexes and a memfd's pages. */
#ifndef CCR_SHM_OS_H
#define CCR_SHM_OS_H

#include <pthread.h>

#include "base/os.h"

/* The longest sleep, and so the longest delay from a wake-up that a death has lost. */
#define CCR_SHM_RECHECK_PERIOD (200 * CCR_MILLISECOND)

/* A lock that the kernel releases when its holder dies. Its users need no repair after that. */
typedef pthread_mutex_t ccr_shm_lock;

void ccr_shm_lock_init(ccr_shm_lock *lock);
/* Returns false if the lock is still held at `deadline`. With 0, it only spins briefly. */
bool ccr_shm_lock_acquire(ccr_shm_lock *lock, ccr_time deadline);
void ccr_shm_lock_release(ccr_shm_lock *lock);

/* Like ccr_os_wait and ccr_os_wake, across processes. */
void ccr_shm_futex_wait(_Atomic uint32_t *word, uint32_t expected, ccr_time deadline);
void ccr_shm_futex_wake(_Atomic uint32_t *word, int thread_count);

/* Allocates a range's pages now, so that touching them cannot raise SIGBUS. Sets errno if false. */
bool ccr_shm_commit(int fd, uint64_t offset, uint64_t length);
/* Returns a range's pages to the system. */
void ccr_shm_decommit(int fd, uint64_t offset, uint64_t length);
/* Returns NULL and sets errno on failure. */
void *ccr_shm_map(int fd, uint64_t offset, uint64_t length);
void ccr_shm_unmap(void *address, uint64_t length);

#endif
