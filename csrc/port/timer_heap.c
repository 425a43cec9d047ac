#include "port/timer_heap.h"

#include "base/alloc.h"

enum { MIN_HEAP_CAPACITY = CCR_CAPACITY(64) };

static bool is_earlier(ccr_heap_entry a, ccr_heap_entry b) {
    return a.deadline != b.deadline ? a.deadline < b.deadline : a.timer->order < b.timer->order;
}

static void store_entry(ccr_timers *timers, size_t heap_index, ccr_heap_entry entry) {
    timers->heap[heap_index] = entry;
    entry.timer->heap_index = heap_index;
}

/* Sifts `entry` up or down, starting from the hole at `heap_index`. */
static void sift_entry(ccr_timers *timers, size_t heap_index, ccr_heap_entry entry) {
    ccr_heap_entry *heap = timers->heap;
    for (; heap_index > 1 && is_earlier(entry, heap[heap_index / 2]); heap_index /= 2) {
        store_entry(timers, heap_index, heap[heap_index / 2]);
    }
    for (size_t child; (child = 2 * heap_index) <= timers->count; heap_index = child) {
        if (child < timers->count && is_earlier(heap[child + 1], heap[child])) child++;
        if (!is_earlier(heap[child], entry)) break;
        store_entry(timers, heap_index, heap[child]);
    }
    store_entry(timers, heap_index, entry);
}

static bool resize_heap(ccr_timers *timers, size_t capacity) {
    ccr_heap_entry *heap = ccr_realloc(timers->heap, (capacity + 1) * sizeof *heap);
    if (!heap) return false;
    timers->heap = heap;
    timers->capacity = capacity;
    return true;
}

static ccr_time get_first_deadline(ccr_timers *timers) {
    return timers->count ? timers->heap[1].deadline : CCR_NEVER;
}

static void notify_observer(ccr_timers *timers) {
    if (CCR_UNLIKELY(timers->observer)) {
        timers->observer(timers->observer_argument, get_first_deadline(timers));
    }
}

static void remove_timer(ccr_timers *timers, ccr_timer *timer) {
    ccr_heap_entry last = timers->heap[timers->count--];
    if (last.timer != timer) sift_entry(timers, timer->heap_index, last);
    timer->heap_index = 0;
    if (timers->capacity > MIN_HEAP_CAPACITY && timers->count < timers->capacity / 4) {
        resize_heap(timers, timers->capacity / 2);
    }
    notify_observer(timers);
}

void ccr_timers_init(ccr_timers *timers) { *timers = (ccr_timers){.wake_at = CCR_NEVER}; }

void ccr_timers_destroy(ccr_timers *timers) { ccr_free(timers->heap); }

static ccr_status arm_locked(ccr_timers *timers, ccr_timer *timer, ccr_time deadline) {
    if (timers->stopped) return CCR_CLOSED;
    if (!timer->heap_index && timers->count == timers->capacity &&
        !resize_heap(timers, timers->capacity ? 2 * timers->capacity : MIN_HEAP_CAPACITY)) {
        return CCR_NO_MEMORY;
    }
    timer->deadline = deadline;
    timer->order = timers->armed_count++;
    sift_entry(timers, timer->heap_index ? timer->heap_index : ++timers->count,
               (ccr_heap_entry){deadline, timer});
    notify_observer(timers);
    return CCR_OK;
}

ccr_status ccr_timers_arm(ccr_timers *timers, ccr_timer *timer, ccr_time deadline) {
    ccr_lock_acquire_unless_gil(&timers->lock);
    ccr_status status = arm_locked(timers, timer, deadline);
    /* Cancelling does not change `wake_at`, so a series of timeouts wakes the thread only once. */
    bool is_sooner = status == CCR_OK && deadline < ccr_load(&timers->wake_at, relaxed);
    if (is_sooner) ccr_store(&timers->wake_at, deadline, relaxed); /* published by the unpark */
    ccr_lock_release(&timers->lock);
    if (is_sooner) ccr_unpark(&timers->parker);
    return status;
}

bool ccr_timers_cancel(ccr_timers *timers, ccr_timer *timer) {
    ccr_lock_acquire_unless_gil(&timers->lock);
    bool armed = timer->heap_index != 0;
    if (armed) remove_timer(timers, timer);
    ccr_lock_release(&timers->lock);
    return armed;
}

ccr_timer *ccr_timers_pop_due(ccr_timers *timers, ccr_time now) {
    for (;;) {
        ccr_lock_acquire_unless_gil(&timers->lock);
        if (timers->count == 0 || timers->heap[1].deadline > now) break;
        ccr_timer *timer = timers->heap[1].timer;
        ccr_wait *wait = timer->wait;
        remove_timer(timers, timer);
        if (wait) ccr_wait_fire(wait, timer->branch); /* the lock keeps the wait alive */
        ccr_lock_release(&timers->lock);
        if (!wait) return timer;
    }
    if (!timers->stopped) ccr_store(&timers->wake_at, get_first_deadline(timers), relaxed);
    ccr_store(&timers->due, false, relaxed);
    ccr_lock_release(&timers->lock);
    return NULL;
}

ccr_time ccr_timers_get_next_deadline(ccr_timers *timers) {
    ccr_lock_acquire_unless_gil(&timers->lock);
    ccr_time deadline = get_first_deadline(timers);
    ccr_lock_release(&timers->lock);
    return deadline;
}

void ccr_timers_set_observer(ccr_timers *timers, ccr_deadline_observer observer, void *argument) {
    ccr_lock_acquire_unless_gil(&timers->lock);
    timers->observer = observer;
    timers->observer_argument = argument;
    notify_observer(timers);
    ccr_lock_release(&timers->lock);
}

void ccr_timers_sleep(ccr_timers *timers) {
    for (ccr_time wake_at; (wake_at = ccr_load(&timers->wake_at, relaxed)) > ccr_now();) {
        ccr_park(&timers->parker, wake_at);
    }
    ccr_store(&timers->due, true, relaxed);
}

void ccr_timers_stop(ccr_timers *timers) {
    ccr_lock_acquire_unless_gil(&timers->lock);
    timers->stopped = true;
    ccr_store(&timers->wake_at, 0, relaxed);
    ccr_lock_release(&timers->lock);
    ccr_unpark(&timers->parker);
}
