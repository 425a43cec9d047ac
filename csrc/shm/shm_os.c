#define _GNU_SOURCE
#include "shm/shm_os.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { LOCK_SPIN_COUNT = 64 };

static struct timespec to_timespec(ccr_time time) {
    return (struct timespec){.tv_sec = time / CCR_SECOND, .tv_nsec = time % CCR_SECOND};
}

void ccr_shm_lock_init(ccr_shm_lock *lock) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(lock, &attributes);
    pthread_mutexattr_destroy(&attributes);
}

/* An unlock wakes one waiter, which must mark the lock as contended again. If that waiter is killed
 * while a third thread holds the lock, nothing wakes the others, so each sleep is limited. */
static int lock_until(ccr_shm_lock *lock, ccr_time deadline) {
    int status = ETIMEDOUT;
    for (ccr_time timeout; status == ETIMEDOUT && (timeout = deadline - ccr_now()) > 0;) {
        if (timeout > CCR_SHM_RECHECK_PERIOD) timeout = CCR_SHM_RECHECK_PERIOD;
        /* The wall clock, since musl and glibc before 2.30 lack pthread_mutex_clocklock. */
        struct timespec now;
        clock_gettime(CLOCK_REALTIME, &now);
        struct timespec end_time = to_timespec(now.tv_sec * CCR_SECOND + now.tv_nsec + timeout);
        status = pthread_mutex_timedlock(lock, &end_time);
    }
    return status;
}

bool ccr_shm_lock_acquire(ccr_shm_lock *lock, ccr_time deadline) {
    int status = pthread_mutex_trylock(lock);
    for (int i = 0; status == EBUSY && i < LOCK_SPIN_COUNT; i++) {
        ccr_pause();
        status = pthread_mutex_trylock(lock);
    }
    if (status == EBUSY && deadline != 0) status = lock_until(lock, deadline);
    return status == 0 || (status == EOWNERDEAD && pthread_mutex_consistent(lock) == 0);
}

void ccr_shm_lock_release(ccr_shm_lock *lock) { pthread_mutex_unlock(lock); }

void ccr_shm_futex_wait(_Atomic uint32_t *word, uint32_t expected, ccr_time deadline) {
    struct timespec end_time = to_timespec(deadline);
    syscall(SYS_futex, word, FUTEX_WAIT_BITSET, expected, deadline == CCR_NEVER ? NULL : &end_time,
            NULL, FUTEX_BITSET_MATCH_ANY);
}

void ccr_shm_futex_wake(_Atomic uint32_t *word, int thread_count) {
    syscall(SYS_futex, word, FUTEX_WAKE, thread_count, NULL, NULL, 0);
}

bool ccr_shm_commit(int fd, uint64_t offset, uint64_t length) {
    /* A signal undoes an interrupted call, so each call is short enough to finish between two. */
    const uint64_t max_length = 4 << 20;
    for (uint64_t end = offset + length; offset < end;) {
        uint64_t step = end - offset < max_length ? end - offset : max_length;
        if (fallocate(fd, 0, (off_t)offset, (off_t)step) == 0) {
            offset += step;
        } else if (errno != EINTR) {
            return false;
        }
    }
    return true;
}

void ccr_shm_decommit(int fd, uint64_t offset, uint64_t length) {
    if (length) {
        fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)length);
    }
}

void *ccr_shm_map(int fd, uint64_t offset, uint64_t length) {
    void *address = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)offset);
    return address == MAP_FAILED ? NULL : address;
}

void ccr_shm_unmap(void *address, uint64_t length) { munmap(address, length); }
