/* Runs a scenario once for every schedule that has at most a given number of preemptions. */
#ifndef EXPLORER_H
#define EXPLORER_H

#include "base/os.h"

typedef struct {
    const char *name;
    void (*body)(void); /* runs as thread 0; must be deterministic for a given schedule */
    int preemptions;
} scenario;

#define SCENARIO(body, preemptions) {#body, body, preemptions}

/* Each list ends with an empty entry. */
extern const scenario port_scenarios[], scheduler_scenarios[], shm_scenarios[];

#define CHECK(condition) \
    ((condition) ? (void)0 : fail("broken invariant: %s:%d: %s", __FILE__, __LINE__, #condition))

/* Prints the reason and the schedule, and ends the process. */
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

void start_thread(void (*body)(void *), void *argument);
/* Thread 0 waits for all the others. */
void join_threads(void);
/* Waits until every other thread has ended or sleeps. */
void wait_until_quiescent(void);
/* Each value from 0 to `count` - 1 is explored. */
int choose_value(int count);
/* Prevents deadlines from passing, so that no timeout can hide a lost wake-up. */
void stop_clock(void);
/* Ends every sleep that has a deadline, even if the clock is stopped. */
void expire_deadlines(void);
/* Wakes at most `thread_count` of the threads that sleep on `word`. Each selection is explored. */
void wake_threads(const void *word, int thread_count);

/* From now on, a thread other than thread 0 may die before any step. `on_death` then runs in it. */
void allow_deaths(void (*on_death)(void));
/* Thread 0 ends all the others where they are, without `on_death`. */
void kill_threads(void);
int get_thread_index(void);

/* arena.c: the memory of one run. */
void arena_check_access(const volatile void *address);
/* Fails on a leak or a write to freed memory. */
void arena_reset(void);

#endif
