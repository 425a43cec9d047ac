/* The timer heap: its order, and arming and cancelling while the clock thread fires it. */
#include "port/timer_heap.h"

#include "harness.h"

enum { TIMER_COUNT = 48 };

#define LONG_TIMEOUT (3600 * CCR_SECOND)

typedef struct {
    ccr_timer timer;
    bool armed;
    ccr_time deadline;
    int armed_at;
} modelled_timer;

static modelled_timer *find_earliest_due(modelled_timer *models, ccr_time now) {
    modelled_timer *earliest = NULL;
    for (modelled_timer *model = models; model < models + TIMER_COUNT; model++) {
        if (!model->armed || model->deadline > now) continue;
        if (!earliest || model->deadline < earliest->deadline ||
            (model->deadline == earliest->deadline && model->armed_at < earliest->armed_at)) {
            earliest = model;
        }
    }
    return earliest;
}

static void pop_all_due(ccr_timers *timers, modelled_timer *models, ccr_time now) {
    for (modelled_timer *due; (due = find_earliest_due(models, now)); due->armed = false) {
        CHECK(ccr_timers_pop_due(timers, now) == &due->timer);
    }
    CHECK(!ccr_timers_pop_due(timers, now));
}

static void timers_fire_by_deadline_and_then_by_arming(void) {
    atomic_store(&jitter_period, 0);
    ccr_timers timers;
    modelled_timer models[TIMER_COUNT] = {0};
    ccr_timers_init(&timers);
    for (int step = 0; step < 500; step++) {
        modelled_timer *model = &models[generate_random_below(TIMER_COUNT)];
        if (is_one_in(50)) {
            pop_all_due(&timers, models, generate_random_below(30));
        } else if (is_one_in(3)) {
            CHECK(ccr_timers_cancel(&timers, &model->timer) == model->armed);
            model->armed = false;
        } else {
            *model = (modelled_timer){model->timer, true, generate_random_below(30), step};
            CHECK(ccr_timers_arm(&timers, &model->timer, model->deadline) == CCR_OK);
        }
    }
    ccr_timers_stop(&timers);
    pop_all_due(&timers, models, CCR_NEVER);
    CHECK(ccr_timers_arm(&timers, &models[0].timer, 0) == CCR_CLOSED);
    ccr_timers_destroy(&timers);
}

typedef struct {
    ccr_timers timers;
    delivery_log log;
    _Atomic bool stopped;
} fixture;

/* A timer that either notifies `wait`, or has no wait and delivers `item`. */
typedef struct {
    ccr_timer timer;
    ccr_wait wait;
    ccr_parker parker;
    ccr_word item;
} timer_user;

static void wake_timer_user(ccr_wait *wait) {
    ccr_unpark(&CCR_CONTAINER(wait, timer_user, wait)->parker);
}

static void run_clock(void *shared, int index) {
    (void)index;
    fixture *test = shared;
    while (!atomic_load(&test->stopped)) {
        ccr_timers_sleep(&test->timers);
        for (ccr_timer *timer; (timer = ccr_timers_pop_due(&test->timers, ccr_now()));) {
            timer_user *self = CCR_CONTAINER(timer, timer_user, timer);
            receive_item(&test->log, self->item);
            ccr_unpark(&self->parker);
        }
    }
}

static void use_timers(void *shared, int sender) {
    fixture *test = shared;
    for (int i = 0; i < 12; i++) {
        timer_user *self = allocate_zeroed(sizeof *self);
        bool has_no_wait = is_one_in(2), fires = true;
        self->wait.wake = wake_timer_user;
        self->timer.wait = has_no_wait ? NULL : &self->wait;
        if (has_no_wait) self->item = create_item(&test->log, sender);
        CHECK(ccr_wait_arm(&self->wait));
        /* The clock thread may sleep until the first deadline, and must be woken for the second. */
        if (is_one_in(2)) {
            CHECK(ccr_timers_arm(&test->timers, &self->timer, ccr_now() + LONG_TIMEOUT) == CCR_OK);
        }
        ccr_time deadline = ccr_now() + generate_random_below(80) * CCR_MICROSECOND;
        CHECK(ccr_timers_arm(&test->timers, &self->timer, deadline) == CCR_OK);
        if (is_one_in(2)) {
            if (is_one_in(2)) ccr_os_sleep_briefly();
            fires = !ccr_timers_cancel(&test->timers, &self->timer);
            /* No notification comes later. */
            if (!has_no_wait) CHECK(ccr_park(&self->parker, 0) == fires);
            if (has_no_wait && !fires) discard_item(&test->log, self->item);
            fires &= has_no_wait;
        }
        while (fires && !ccr_park(&self->parker, CCR_NEVER)) continue;
        CHECK(!fires || ccr_now() >= deadline);
        free(self);
    }
}

static void a_timer_fires_or_is_cancelled_but_not_both(void) {
    fixture *test = allocate_zeroed(sizeof *test);
    thread_group clock = {0}, users = {0};
    ccr_timers_init(&test->timers);
    start_threads(&clock, 1, run_clock, test);
    start_threads(&users, 1 + generate_random_below(3), use_timers, test);
    join_threads(&users);
    atomic_store(&test->stopped, true);
    ccr_timers_stop(&test->timers);
    join_threads(&clock);
    CHECK(test->timers.count == 0);
    check_all_received(&test->log);
    ccr_timers_destroy(&test->timers);
    free(test);
}

int main(void) {
    RUN(timers_fire_by_deadline_and_then_by_arming, 100);
    RUN(a_timer_fires_or_is_cancelled_but_not_both, 400);
}
