/* Word ports: blocking calls from threads and from native tasks, and the handler loop. */
#include "native/handler_loop.h"
#include "native/word_port.h"
#include "native_pool.h"

enum { WORDS_PER_SENDER = 60 };

typedef struct {
    ccr_port port;
    ccr_word_port word_port;
    _Atomic ptrdiff_t dropped;
    delivery_log log;
    counter senders;
    /* For the handler loop. */
    ccr_handler_loop loop;
    ccr_job supervisor;
    ccr_wait wait;
    ccr_wait_node node;
    _Atomic bool state_changed;
    order_tracker order;
    ccr_parker drained;
} fixture;

static fixture *set_up(void) {
    fixture *test = allocate_zeroed(sizeof *test);
    test->port.queue.capacity = is_one_in(4) ? CCR_UNBOUNDED : 1 + generate_random_below(8);
    test->word_port = (ccr_word_port){.port = &test->port, .dropped = &test->dropped};
    open_pool();
    return test;
}

static void tear_down(fixture *test) {
    close_pool();
    check_all_received(&test->log);
    CHECK(ccr_wait_list_is_empty(&test->port.takers));
    CHECK(ccr_wait_list_is_empty(&test->port.senders));
    ccr_queue_destroy(&test->port.queue);
    free(test);
}

static ccr_time choose_timeout(void) {
    return is_one_in(2) ? CCR_NEVER : generate_random_below(3) * 30 * CCR_MICROSECOND;
}

static int send_all(void *data) {
    fixture *test = data;
    int sender = add_to_counter(&test->senders, 1);
    for (int i = 0; i < WORDS_PER_SENDER; i++) {
        ccr_word word = create_item(&test->log, sender);
        ccr_status status = ccr_word_port_post(&test->word_port, word, choose_timeout());
        if (status != CCR_OK) discard_item(&test->log, word);
    }
    return 0;
}

static int take_all(void *data) {
    fixture *test = data;
    order_tracker order = {0};
    ccr_word word;
    for (ccr_status status; !ccr_native_should_stop();) {
        if ((status = ccr_word_port_take(&test->word_port, &word, CCR_NEVER)) == CCR_CLOSED) break;
        if (status == CCR_OK) check_order(&order, receive_item(&test->log, word), false);
        if (ccr_word_port_take(&test->word_port, &word,
                               generate_random_below(2) * CCR_MICROSECOND) == CCR_OK) {
            check_order(&order, receive_item(&test->log, word), false);
        }
    }
    return 0;
}

static int take_in_a_fork_too(void *data) {
    ccr_fork fork;
    ccr_native_fork(&fork, take_all, data);
    take_all(data);
    return ccr_native_join(&fork);
}

static void run_sender_thread(void *test, int index) { (void)index, send_all(test); }
static void run_taker_thread(void *test, int index) { (void)index, take_all(test); }

static void send_and_close(fixture *test) {
    thread_group senders = {0};
    start_threads(&senders, generate_random_below(3), run_sender_thread, test);
    task *sender = start_task((ccr_native_task){.function = send_all, .data = test});
    if (is_one_in(4)) ccr_port_close(&test->port);
    finish_task(sender);
    join_threads(&senders);
    ccr_port_close(&test->port);
}

static void threads_and_tasks_deliver_every_word(void) {
    fixture *test = set_up();
    thread_group takers = {0};
    start_threads(&takers, generate_random_below(2), run_taker_thread, test);
    task *taker = start_task((ccr_native_task){.function = take_in_a_fork_too, .data = test});
    send_and_close(test);
    finish_task(taker);
    join_threads(&takers);
    tear_down(test);
}

static void cancelling_wakes_every_blocked_call(void) {
    fixture *test = set_up();
    task *taker = start_task((ccr_native_task){.function = take_in_a_fork_too, .data = test});
    for (int sleep_count = generate_random_below(12); sleep_count > 0; sleep_count--) {
        ccr_os_sleep_briefly();
    }
    ccr_native_cancel(&taker->native);
    finish_task(taker);
    tear_down(test);
}

static int handle_word(void *data, ccr_word word) {
    fixture *test = data;
    CHECK(!attached);
    check_order(&test->order, receive_item(&test->log, word), false);
    return is_one_in(16);
}

static void wake_handler_loop(ccr_wait *wait) {
    ccr_sched_resume(&CCR_CONTAINER(wait, fixture, wait)->loop.job.job);
}

static void run_supervisor(ccr_job *job) {
    fixture *test = CCR_CONTAINER(job, fixture, supervisor);
    CHECK(attached);
    atomic_store(&test->state_changed, false);
    test->loop.code = test->loop.idle = 0;
    test->loop.report_idle = is_one_in(4);
    if (test->loop.drained) {
        ccr_wait_unlink(&test->wait);
        ccr_unpark(&test->drained);
    } else {
        ccr_sched_resume(&test->loop.job.job);
    }
}

static void notify_state_changes(void *data, int index) {
    fixture *test = data;
    for (index = 0; index < 10; index++) {
        atomic_store(&test->state_changed, true);
        ccr_wait_notify(&test->wait);
        ccr_os_sleep_briefly();
    }
}

static void a_handler_loop_races_with_a_taker(void) {
    fixture *test = set_up();
    thread_group others = {0};
    test->wait = (ccr_wait){
        .owner_takes = true, .node_count = 1, .nodes = &test->node, .wake = wake_handler_loop};
    ccr_wait_init(&test->wait);
    ccr_wait_node_init(&test->node, &test->wait);
    test->node.kind = CCR_NODE_ONE;
    test->node.source = &test->port;
    test->supervisor = (ccr_job){.run_queue = &pool.run_queue, .run = run_supervisor};
    test->loop = (ccr_handler_loop){.supervisor = &test->supervisor,
                                    .wait = &test->wait,
                                    .state_changed = &test->state_changed,
                                    .function = handle_word,
                                    .data = test};
    ccr_handler_loop_init(&test->loop, &pool.run_queue);
    CHECK(ccr_sched_submit(&test->supervisor));
    start_threads(&others, generate_random_below(2), run_taker_thread, test);
    start_threads(&others, generate_random_below(2), notify_state_changes, test);
    send_and_close(test);
    ccr_park_until_token(&test->drained);
    join_threads(&others);
    tear_down(test);
}

int main(void) {
    RUN(threads_and_tasks_deliver_every_word, 400);
    RUN(cancelling_wakes_every_blocked_call, 200);
    RUN(a_handler_loop_races_with_a_taker, 400);
}
