/* The operating system calls that the core uses: for Linux, with a POSIX fallback. */
#ifndef CCR_OS_H
#define CCR_OS_H

#include "base/atomics.h"

/* Nanoseconds on the monotonic clock. */
typedef int64_t ccr_time;
#define CCR_NEVER INT64_MAX
#define CCR_MICROSECOND ((ccr_time)1000)
#define CCR_MILLISECOND ((ccr_time)1000000)
#define CCR_SECOND ((ccr_time)1000000000)

ccr_time ccr_now(void);
/* Cheaper than ccr_now, and behind it by up to one tick of the kernel: 1 to 10 ms. */
ccr_time ccr_coarse_now(void);

static inline ccr_time ccr_time_add(ccr_time start, ccr_time delay) {
    return delay >= CCR_NEVER - start ? CCR_NEVER : start + delay;
}

/* Sleeps while `*word == expected`, until `deadline` at most. May return early. */
void ccr_os_wait(_Atomic uint32_t *word, uint32_t expected, ccr_time deadline);
/* Wakes all threads that wait on `word`. Uses only its address, so `word` may have been freed. */
void ccr_os_wake(_Atomic uint32_t *word);

/* Makes a timerfd readable from `deadline` on, and not before. It does nothing outside Linux. */
void ccr_os_set_timer_fd(int timer_fd, ccr_time deadline);

/* Returns true if this thread may run on only one CPU. It makes a system call. */
bool ccr_os_has_one_cpu(void);

void ccr_os_yield(void);
void ccr_os_sleep_briefly(void);
void ccr_os_name_thread(const char *name);

/* The number of forks that led to this process. An object with an older value was inherited. */
extern uint16_t ccr_generation;
void ccr_os_after_fork(void);

#endif
