/* The timer heap, and the sleep of the thread that fires it. Each timer stores its heap index, so
 * cancellation removes it at once and retains no memory. */
#ifndef CCR_TIMER_HEAP_H
#define CCR_TIMER_HEAP_H

#include "base/parker.h"
#include "port/wait.h"

/* Starts zeroed. */
typedef struct {
    ccr_time deadline;
    uint64_t order;        /* breaks ties: first armed, first fired */
    size_t heap_index;     /* 1-based; 0 while the timer is not armed */
    ccr_wait *wait;        /* the wait to notify; if NULL, ccr_timers_pop_due returns the timer */
    ccr_wait_node *branch; /* if set, the branch of that wait that wins when the timer fires */
} ccr_timer;

typedef struct {
    ccr_time deadline; /* a copy, so that sifting follows few pointers */
    ccr_timer *timer;
} ccr_heap_entry;

/* For a heap without a sleeping thread. Called under the heap's lock whenever the earliest deadline
 * may have changed. */
typedef void (*ccr_deadline_observer)(void *argument, ccr_time deadline);

typedef struct {
    ccr_lock lock; /* guards the heap and its timers; notifying takes scheduler locks inside it */
    bool stopped;
    ccr_heap_entry *heap;
    size_t count, capacity;
    uint64_t armed_count;
    _Atomic ccr_time wake_at; /* at or before every deadline; written under the lock */
    _Atomic bool due;         /* a hint: the thread has woken, and may be waiting for the GIL */
    ccr_parker parker;
    ccr_deadline_observer observer;
    void *observer_argument;
} ccr_timers;

void ccr_timers_init(ccr_timers *timers);
void ccr_timers_destroy(ccr_timers *timers);
/* Arms `timer`, or changes its deadline. Returns CCR_CLOSED after ccr_timers_stop. */
ccr_status ccr_timers_arm(ccr_timers *timers, ccr_timer *timer, ccr_time deadline);
/* Returns false if `timer` was not armed. In either case, it notifies no wait after this call. */
bool ccr_timers_cancel(ccr_timers *timers, ccr_timer *timer);
/* Fires the timers that are due at `now`, in order. Returns the first without a wait, or NULL. */
ccr_timer *ccr_timers_pop_due(ccr_timers *timers, ccr_time now);
/* Returns the earliest deadline, or CCR_NEVER if no timer is armed. */
ccr_time ccr_timers_get_next_deadline(ccr_timers *timers);
/* Replaces the observer and calls the new one, unless it is NULL. */
void ccr_timers_set_observer(ccr_timers *timers, ccr_deadline_observer observer, void *argument);
/* Sleeps until a timer may be due, or until ccr_timers_stop. */
void ccr_timers_sleep(ccr_timers *timers);
void ccr_timers_stop(ccr_timers *timers);

#endif
