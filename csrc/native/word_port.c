#include "native/word_port.h"

#include "native/task.h"

/* MIN_STREAM_LENGTH words without a wait are a stream, where throughput outweighs latency. */
enum { MIN_STREAM_LENGTH = 16, MAX_YIELDS = 4 };
enum { MAX_BATCH_SIZE = 1024, NANOSECONDS_PER_WORD = 3 };

static void unpark_caller(ccr_wait *wait) {
    ccr_unpark(&CCR_CONTAINER(wait, ccr_blocked_call, wait)->parker);
}

static void arm_and_park(ccr_blocked_call *self, ccr_time deadline) {
    if (!ccr_wait_arm(&self->wait) || ccr_native_park(&self->parker, deadline)) return;
    if (ccr_wait_reclaim(&self->wait)) return;
    ccr_park_until_token(&self->parker); /* the wait has fired, so an unpark follows */
}

/* Sends or takes `*word`. */
static ccr_status block_on_port(ccr_port *port, ccr_node_kind kind, ccr_word *word,
                                ccr_time deadline) {
    ccr_blocked_call self = {.wait = {.node_count = 1, .nodes = &self.node, .wake = unpark_caller}};
    ccr_wait_init(&self.wait);
    ccr_wait_node_init(&self.node, &self.wait);
    self.node.kind = (uint8_t)kind;
    self.node.source = port;
    self.node.argument = *word;
    ccr_native_add_blocked_call(&self);
    ccr_status status;
    do {
        ccr_wait_clear_notification(&self.wait);
        ccr_wait_link(&self.wait);
        status = ccr_wait_try(&self.node);
        if (status != CCR_AGAIN || ccr_now() >= deadline || ccr_native_should_stop()) break;
        arm_and_park(&self, deadline);
    } while (!self.wait.winner);
    ccr_wait_unlink(&self.wait);
    ccr_native_remove_blocked_call(&self);
    *word = self.wait.only_item;
    return self.wait.winner ? CCR_OK : status;
}

static bool has_item_or_is_closed(void *queue) { return !ccr_queue_is_idle(queue); }

/* Waiting for half the capacity lets a poster and a taker work in batches, on separate cache
 * lines. */
static bool is_half_empty_or_closed(void *argument) {
    ccr_queue *queue = argument;
    return ccr_queue_length(queue) <= queue->capacity / 2 || ccr_queue_is_closed(queue);
}

/* Polling takes the queue's cache lines from the peer thread, which is about to process a batch. */
static void delay_poll(ccr_queue *queue) {
    int64_t batch_size = queue->capacity < MAX_BATCH_SIZE ? queue->capacity : MAX_BATCH_SIZE;
    for (ccr_time deadline = ccr_now() + batch_size * NANOSECONDS_PER_WORD; ccr_now() < deadline;) {
        ccr_pause();
    }
}

/* A parked thread is woken for one word, and on a shared core it preempts its waker for that word
 * alone. So in a stream, each side first yields to the other. */
static bool spin_until(bool (*ready)(void *), ccr_queue *queue, bool is_streaming) {
    if (is_streaming) delay_poll(queue);
    if (ccr_spin(ready, queue)) return true;
    for (int yields = 0; is_streaming && yields < MAX_YIELDS; yields++) {
        ccr_os_yield();
        if (ready(queue)) return true;
    }
    return false;
}

ccr_status ccr_word_port_post(ccr_word_port *word_port, ccr_word word, ccr_time timeout) {
    ccr_port *port = word_port->port;
    ccr_status status;
    while ((status = ccr_port_post(port, word)) == CCR_AGAIN && port->queue.overflow) {
        ccr_word oldest;
        if (port->queue.overflow == CCR_DROP_NEWEST) {
            ccr_fetch_add(word_port->dropped, 1);
            return CCR_OK;
        }
        if (ccr_port_take(port, &oldest) == CCR_OK) ccr_fetch_add(word_port->dropped, 1);
    }
    if (CCR_LIKELY(status != CCR_AGAIN) || timeout == 0) return status;
    ccr_time deadline = ccr_time_add(ccr_now(), timeout);
    bool is_streaming = port->queue.capacity >= MIN_STREAM_LENGTH;
    if (spin_until(is_half_empty_or_closed, &port->queue, is_streaming)) {
        status = ccr_port_post(port, word);
    }
    return status == CCR_AGAIN ? block_on_port(port, CCR_NODE_SEND, &word, deadline) : status;
}

ccr_status ccr_word_port_take(ccr_word_port *word_port, ccr_word *word, ccr_time timeout) {
    ccr_port *port = word_port->port;
    ccr_status status = ccr_port_take(port, word);
    if (CCR_LIKELY(status != CCR_AGAIN) || timeout == 0) return status;
    ccr_time deadline = ccr_time_add(ccr_now(), timeout);
    uint64_t position = ccr_queue_count_added(&port->queue);
    bool is_streaming = position - ccr_load(&word_port->empty_at, relaxed) >= MIN_STREAM_LENGTH;
    ccr_store(&word_port->empty_at, position, relaxed);
    if (spin_until(has_item_or_is_closed, &port->queue, is_streaming)) {
        status = ccr_port_take(port, word);
    }
    if (status != CCR_AGAIN) return status;
    ccr_word taken = 0;
    status = block_on_port(port, CCR_NODE_ONE, &taken, deadline);
    if (status == CCR_OK) *word = taken;
    return status;
}

static void reset_wait_list(ccr_wait_list *list) {
    ccr_lock_release(&list->lock);
    ccr_wait_list_reset_after_fork(list); /* before a new thread reuses a blocked call's stack */
}

void ccr_word_port_reset_after_fork(ccr_port *port) {
    ccr_queue *queue = &port->queue;
    bool closed = ccr_load(&port->senders.ended, relaxed);
    reset_wait_list(&port->senders);
    reset_wait_list(&port->takers);
    *queue = (ccr_queue){.sequencing_count = ccr_load(&queue->sequencing_count, relaxed),
                         .overflow = queue->overflow,
                         .holds_words = true,
                         .capacity = queue->capacity,
                         .tail.word = closed ? CCR_TAIL_CLOSED : 0};
}
