/* Link, then poll: a waiter against each way in which its source can change.
 * A lost wake-up leaves the waiter blocked forever, which Spin calls an invalid end state.
 *
 * ordering LINK: port/wait.h ccr_wait_list_add store &list->first
 * ordering READ_LIST: port/wait.h ccr_wait_list_is_empty load &list->first
 * ordering CLEAR_NOTIFICATION: port/port.h ccr_wait_clear_notification store &wait->state
 * ordering PUSH_NEW_BLOCK: port/queue.c ccr_queue_push_into_new_block store &queue->tail.word
 * ordering OPEN_LATCH: port/port.h ccr_latch_open store &latch->waiters.ended
 * ordering READ_LATCH: port/source.h ccr_latch_is_open load &latch->waiters.ended
 * ordering READ_TAIL: port/queue.h ccr_queue_count_added load &queue->tail.word
 * ordering READ_HEAD: port/queue.h ccr_queue_count_removed load &queue->head.word
 * ordering READ_CLOSED: port/queue.h ccr_queue_is_closed load &queue->tail.word
 * assumed READ_IDLE_HEAD: port/queue.h ccr_queue_is_idle load &queue->head.word
 * assumed READ_IDLE_TAIL: port/queue.h ccr_queue_is_idle load &queue->tail.word
 * assumed POP_READS_TAIL: port/queue.h ccr_queue_check_position load &queue->tail.word
 * assumed PUSH_READS_TAIL: port/queue.h ccr_queue_push_entry load &queue->tail.word
 * assumed READ_STATE: port/wait.h ccr_wait_lock load &wait->state
 * assumed READ_CLOSING: port/port.h ccr_port_after_removal load &port->senders.ended
 */
#define PROCESS_COUNT 3
#define ADDRESS_COUNT 4
#define SOURCE 0
#define FIRST 1
#define LIST_LOCK 2
#define STATE 3
#include "memory.pml"

#define UNCHANGED 0
#define CHANGED 1
#define LOCKED 2

#define OWNED 0
#define NOTIFIED 1
#define ARMED 2

mtype = { push, push_new_block, close, open_latch, pop, pop_under_lock };
mtype change;
bool woken;

active proctype waiter() {
    byte loaded;
    change != 0;
    lock(loaded, LIST_LOCK);
    store(FIRST, 1, LINK);
    unlock(LIST_LOCK);
poll:
    load(loaded, STATE, WEAKER);
    if
    :: loaded == NOTIFIED -> store(STATE, OWNED, CLEAR_NOTIFICATION)
    :: else
    fi;
    if
    :: change == push || change == push_new_block -> load(loaded, SOURCE, READ_TAIL)
    :: change == close -> load(loaded, SOURCE, READ_CLOSED)
    :: change == open_latch -> load(loaded, SOURCE, READ_LATCH)
    :: change == pop || change == pop_under_lock -> load(loaded, SOURCE, READ_HEAD)
    fi;
    if
    :: loaded == CHANGED
    :: loaded == LOCKED -> memory[SOURCE] != LOCKED; goto poll
    :: loaded == UNCHANGED ->
        cas(loaded, STATE, OWNED, ARMED);
        if
        :: loaded == OWNED -> woken
        :: else -> goto poll
        fi
    fi
}

inline match_waiter(loaded) {
    lock(loaded, LIST_LOCK);
    do
    :: load(loaded, STATE, SEQ_CST);
        if
        :: loaded == NOTIFIED -> break
        :: loaded == ARMED -> woken = true; break
        :: loaded == OWNED ->
            cas(loaded, STATE, OWNED, NOTIFIED);
            if
            :: loaded == OWNED -> break
            :: else
            fi
        fi
    od;
    unlock(LIST_LOCK)
}

active proctype changer() {
    byte loaded;
    READ_ORDERINGS;
    if
    :: change = push; add(loaded, SOURCE, CHANGED)
    :: change = pop; add(loaded, SOURCE, CHANGED)
    :: change = close; add(loaded, SOURCE, CHANGED)
    :: change = push_new_block; store(SOURCE, CHANGED, PUSH_NEW_BLOCK)
    :: change = open_latch; store(SOURCE, CHANGED, OPEN_LATCH)
    :: change = pop_under_lock; add(loaded, SOURCE, LOCKED); store(SOURCE, CHANGED, WEAKER)
    fi;
    load(loaded, FIRST, READ_LIST);
    if
    :: loaded -> match_waiter(loaded)
    :: else
    fi
}

/* A change to another of the waiter's sources, which makes no branch ready. */
active proctype notifier() {
    byte loaded;
    cas(loaded, STATE, OWNED, NOTIFIED)
}

active [PROCESS_COUNT] proctype hardware() { end: do :: drain_oldest() od }
