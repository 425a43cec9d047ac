#define _GNU_SOURCE
#include "base/os.h"

#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <time.h>
#ifdef __linux__
#include <sys/timerfd.h>
#endif

uint16_t ccr_generation;

static ccr_time read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (ccr_time)now.tv_sec * CCR_SECOND + now.tv_nsec;
}

static struct timespec to_timespec(ccr_time time) {
    return (struct timespec){.tv_sec = time / CCR_SECOND, .tv_nsec = time % CCR_SECOND};
}

ccr_time ccr_now(void) { return read_clock(CLOCK_MONOTONIC); }

#ifdef CLOCK_MONOTONIC_COARSE
ccr_time ccr_coarse_now(void) { return read_clock(CLOCK_MONOTONIC_COARSE); }
#else
ccr_time ccr_coarse_now(void) { return ccr_now(); }
#endif

void ccr_os_set_timer_fd(int timer_fd, ccr_time deadline) {
#ifdef __linux__
    /* A time of 0 disarms the timer. */
    ccr_time expiry = deadline == CCR_NEVER ? 0 : deadline > 0 ? deadline : 1;
    timerfd_settime(timer_fd, TFD_TIMER_ABSTIME,
                    &(struct itimerspec){.it_value = to_timespec(expiry)}, NULL);
#else
    (void)timer_fd, (void)deadline;
#endif
}

bool ccr_os_has_one_cpu(void) {
#ifdef __linux__
    cpu_set_t cpus;
    return sched_getaffinity(0, sizeof cpus, &cpus) == 0 && CPU_COUNT(&cpus) == 1;
#else
    return false;
#endif
}

void ccr_os_yield(void) { sched_yield(); }

void ccr_os_sleep_briefly(void) {
    struct timespec duration = to_timespec(20 * CCR_MICROSECOND);
    nanosleep(&duration, NULL);
}

#if defined(__linux__) && !defined(CCR_POSIX_ONLY)

#include <linux/futex.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

void ccr_os_wait(_Atomic uint32_t *word, uint32_t expected, ccr_time deadline) {
    struct timespec end_time = to_timespec(deadline);
    syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, expected,
            deadline == CCR_NEVER ? NULL : &end_time, NULL, FUTEX_BITSET_MATCH_ANY);
}

void ccr_os_wake(_Atomic uint32_t *word) {
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

void ccr_os_name_thread(const char *name) { prctl(PR_SET_NAME, name); }

void ccr_os_after_fork(void) { ccr_generation++; }

#else

enum { BUCKET_COUNT = 61 };

/* `mutex` orders a waiter's last load of its word against the wake that follows a store to it. */
static struct bucket {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
} buckets[BUCKET_COUNT];

__attribute__((constructor)) static void reset_buckets(void) {
    for (int i = 0; i < BUCKET_COUNT; i++) {
        pthread_mutex_init(&buckets[i].mutex, NULL);
        pthread_cond_init(&buckets[i].changed, NULL);
    }
}

static struct bucket *lock_bucket(_Atomic uint32_t *word) {
    struct bucket *bucket = &buckets[(uintptr_t)word % BUCKET_COUNT];
    pthread_mutex_lock(&bucket->mutex);
    return bucket;
}

void ccr_os_wait(_Atomic uint32_t *word, uint32_t expected, ccr_time deadline) {
    struct bucket *bucket = lock_bucket(word);
    if (ccr_load(word, relaxed) == expected) {
        /* The portable condition variable uses the wall clock, which may be set back. */
        ccr_time remaining = deadline - ccr_now();
        struct timespec end_time = to_timespec(read_clock(CLOCK_REALTIME) +
                                               (remaining < CCR_SECOND ? remaining : CCR_SECOND));
        pthread_cond_timedwait(&bucket->changed, &bucket->mutex, &end_time);
    }
    pthread_mutex_unlock(&bucket->mutex);
}

void ccr_os_wake(_Atomic uint32_t *word) {
    struct bucket *bucket = lock_bucket(word);
    pthread_cond_broadcast(&bucket->changed);
    pthread_mutex_unlock(&bucket->mutex);
}

void ccr_os_name_thread(const char *name) { (void)name; }

void ccr_os_after_fork(void) {
    ccr_generation++;
    reset_buckets();
}

#endif
