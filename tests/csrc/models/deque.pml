/* Pop against steal: the owner empties a deque of two entries while a thief steals twice.
 *
 * ordering LOWER_BOTTOM: scheduler/deque.h ccr_deque_pop store &deque->bottom #1
 * ordering READ_TOP: scheduler/deque.h ccr_deque_pop load &deque->top #2
 * assumed THIEF_READS_TOP: scheduler/deque.c ccr_deque_steal load &deque->top
 * assumed THIEF_READS_BOTTOM: scheduler/deque.c ccr_deque_steal load &deque->bottom
 * ordering COUNT_THIEVES: scheduler/deque.c replace_ring load &deque->thief_count
 * ordering READ_RING: scheduler/deque.c ccr_deque_steal load &deque->ring
 */
#define PROCESS_COUNT 2
#define ADDRESS_COUNT 4
#define TOP 0
#define BOTTOM 1
#define THIEF_COUNT 2
#define RING 3
#include "memory.pml"

#define ENTRIES 2
#define OLD_RING 0
#define NEW_RING 1

bool started, taken[ENTRIES], old_ring_freed, thief_done;

inline take(position) {
    d_step { assert(!taken[position]); taken[position] = true }
}

inline take_if_top_is_won() {
    cas(loaded, TOP, top, top + 1);
    if
    :: loaded == top -> take(top)
    :: else
    fi
}

inline replace_ring(loaded) {
    update(loaded, RING, NEW_RING, true);
    do
    :: load(loaded, THIEF_COUNT, COUNT_THIEVES);
        if
        :: loaded == 0 -> break
        :: else
        fi
    od;
    old_ring_freed = true
}

active proctype owner() {
    byte top, bottom, loaded;
    READ_ORDERINGS;
    d_step { memory[BOTTOM] = ENTRIES; started = true }
    replace_ring(loaded);
    do
    :: load(bottom, BOTTOM, WEAKER);
        load(top, TOP, WEAKER);
        if
        :: bottom <= top -> break
        :: else -> bottom--
        fi;
        store(BOTTOM, bottom, LOWER_BOTTOM);
        load(top, TOP, READ_TOP);
        if
        :: top < bottom -> take(bottom)
        :: top == bottom -> take_if_top_is_won(); store(BOTTOM, bottom + 1, WEAKER)
        :: top > bottom -> store(BOTTOM, bottom + 1, WEAKER)
        fi
    od;
    thief_done;
    assert(taken[0] && taken[1])
}

active proctype thief() {
    byte top, loaded, attempt;
    started;
    for (attempt : 1 .. ENTRIES) {
        load(top, TOP, SEQ_CST);
        load(loaded, BOTTOM, SEQ_CST);
        if
        :: top < loaded ->
            add(loaded, THIEF_COUNT, 1);
            load(loaded, RING, READ_RING);
            assert(loaded == NEW_RING || !old_ring_freed);
            add(loaded, THIEF_COUNT, -1);
            take_if_top_is_won()
        :: else
        fi
    }
    thief_done = true
}

active [PROCESS_COUNT] proctype hardware() { end: do :: drain_oldest() od }
