/* The work-stealing deque: its owner pushes, pops, grows and trims it while thieves steal. */
#include "scheduler/deque.h"

#include "harness.h"

typedef struct {
    ccr_deque deque;
    delivery_log log;
    counter thieves, finished;
} fixture;

static void steal_all(void *shared, int index) {
    (void)index;
    fixture *test = shared;
    order_tracker order = {0};
    add_to_counter(&test->thieves, 1);
    while (!load_counter(&test->finished)) {
        void *entry = ccr_deque_steal(&test->deque);
        if (entry) check_order(&order, receive_item(&test->log, (uintptr_t)entry), false);
        if (!entry && is_one_in(16)) ccr_os_yield();
    }
}

static void run_race(int max_burst) {
    fixture *test = allocate_zeroed(sizeof *test);
    thread_group thieves = {0};
    int unpopped[MAX_ITEMS], depth = 0, pushed = 0;
    start_threads(&thieves, 1 + generate_random_below(3), steal_all, test);
    wait_for_count(&test->thieves, 1);
    while (pushed < MAX_ITEMS || depth > 0) {
        for (int i = 1 + generate_random_below(max_burst); i > 0 && pushed < MAX_ITEMS; i--) {
            CHECK(ccr_deque_push(&test->deque, to_message(create_item(&test->log, 0))));
            unpopped[depth++] = pushed++;
        }
        for (int i = 1 + generate_random_below(2 * max_burst); i > 0 && depth > 0; i--) {
            void *entry = ccr_deque_pop(&test->deque);
            if (entry) {
                CHECK(receive_item(&test->log, (uintptr_t)entry).number == unpopped[--depth]);
            } else {
                CHECK(ccr_deque_size(&test->deque) == 0);
                depth = 0; /* the remaining entries were stolen */
            }
        }
        ccr_deque_trim(&test->deque, false);
    }
    add_to_counter(&test->finished, 1);
    join_threads(&thieves);
    check_all_received(&test->log);
    ccr_deque_trim(&test->deque, true);
    free(test);
}

static void the_last_entry_goes_to_one_thread(void) { run_race(2); }
static void rings_are_replaced_under_thieves(void) { run_race(24); }

int main(void) {
    RUN(the_last_entry_goes_to_one_thread, 250);
    RUN(rings_are_replaced_under_thieves, 250);
}
