/* Park against wake. One of two workers queues a job and stays busy. The other stops searching
 * and parks, perhaps as the monitor. If it is never woken, Spin reports an invalid end state.
 *
 * ordering PUSH: scheduler/deque.h ccr_deque_push store &deque->bottom
 * ordering READ_SEARCHING: scheduler/idle.h ccr_idle_needs_searcher load &sched->searching
 * ordering FILL_SLOT: scheduler/scheduler.c ccr_sched_resume store &worker->next
 * ordering READ_MONITOR: scheduler/scheduler.c ccr_sched_resume load &worker->sched->monitor
 * ordering CLEAR_MONITOR: scheduler/idle.c requeue_stalled_jobs store &sched->monitor
 * assumed READ_AWAKE: scheduler/idle.h ccr_idle_needs_searcher load &sched->awake
 * assumed READ_BOTTOM: scheduler/deque.h ccr_deque_size load &deque->bottom
 * assumed READ_SLOT: scheduler/idle.c has_unmonitored_job load &sched->workers[i]->next
 * assumed READ_WORKER_COUNT: scheduler/idle.c get_worker_count load &sched->worker_count
 */
#define PROCESS_COUNT 2
#define ADDRESS_COUNT 6
#define BOTTOM 0
#define NEXT 1
#define SEARCHING 2
#define AWAKE 3
#define MONITOR 4
#define LOCK 5
#define PARALLELISM 2
#include "memory.pml"

bool started, is_parked; /* the lock guards `is_parked` */

inline needs_searcher(is_needed) {
    load(is_needed, SEARCHING, READ_SEARCHING);
    if
    :: is_needed == 0 ->
        load(is_needed, AWAKE, SEQ_CST);
        is_needed = (is_needed < PARALLELISM)
    :: else -> is_needed = false
    fi
}

inline notify(loaded) {
    needs_searcher(loaded);
    if
    :: loaded -> lock(loaded, LOCK); is_parked = false; unlock(LOCK)
    :: else
    fi
}

active proctype busy_worker() {
    byte loaded;
    started;
    if
    :: store(BOTTOM, 1, PUSH); notify(loaded)
    :: store(NEXT, 1, FILL_SLOT);
        load(loaded, MONITOR, READ_MONITOR);
        if
        :: !loaded -> notify(loaded)
        :: else
        fi
    fi
}

inline unlock_and_wake(loaded) {
    needs_searcher(loaded);
    if
    :: loaded ->
        load(loaded, BOTTOM, SEQ_CST);
        if
        :: !loaded ->
            load(loaded, MONITOR, SEQ_CST);
            if
            :: !loaded -> load(loaded, NEXT, SEQ_CST)
            :: else -> loaded = false
            fi
        :: else
        fi
    :: else
    fi;
    is_parked = is_parked && !loaded;
    unlock(LOCK)
}

active proctype idle_worker() {
    byte loaded;
    READ_ORDERINGS;
    d_step { memory[SEARCHING] = 1; memory[AWAKE] = 2; started = true }
    lock(loaded, LOCK);
    add(loaded, SEARCHING, -1);
    add(loaded, AWAKE, -1);
    is_parked = true;
    if
    :: store(MONITOR, 1, SEQ_CST);
        unlock_and_wake(loaded);
        /* A period passes in which it sees no slot filled. */
        lock(loaded, LOCK);
        store(MONITOR, 0, CLEAR_MONITOR)
    :: skip
    fi;
    unlock_and_wake(loaded);
    !is_parked
}

active [PROCESS_COUNT] proctype hardware() { end: do :: drain_oldest() od }
