#include "port/queue.h"

#include "base/alloc.h"

/* Block sizes, in slots. Most ports only ever hold one reply. A new block has an eighth of the
 * queue's length, so the one block that a drained queue keeps is small relative to the burst. */
enum {
    FIRST_BLOCK_SIZE = 2,
    MIN_BLOCK_SIZE = CCR_CAPACITY(32),
    MAX_BLOCK_SIZE = CCR_CAPACITY(16384)
};

_Atomic uint64_t ccr_queue_sequence_counter = CCR_SLOT_UNSEQUENCED;
ccr_time (*ccr_queue_clock)(void) = ccr_now;

static uint64_t get_position(ccr_queue_end *end) {
    return ccr_load(&end->word, relaxed) / CCR_END_STEP;
}

static void move_end(ccr_queue_end *end, ccr_block *block) {
    ccr_store(&end->block, block, release); /* pairs with the acquires in push and pop */
    ccr_store(&end->block_end, block->end, release);
}

static size_t get_block_size(uint64_t slots) {
    return sizeof(ccr_block) + slots * sizeof(ccr_slot);
}

static size_t get_arrivals_size(ccr_block *block) {
    return (block->end - block->begin) * sizeof(ccr_time);
}

static void free_block(ccr_block *block) {
    if (!block) return;
    ccr_time *arrivals = ccr_load(&block->arrivals, relaxed); /* no other thread has the block */
    if (arrivals) ccr_free_sized(arrivals, get_arrivals_size(block));
    ccr_free_sized(block, get_block_size(block->end - block->begin));
}

void ccr_block_set_arrival(ccr_block *block, uint64_t position, ccr_time arrival) {
    ccr_time *arrivals = ccr_load(&block->arrivals, acquire); /* pairs with the CAS below */
    if (!arrivals) {
        ccr_time *created = ccr_alloc_sized(get_arrivals_size(block));
        if (!created) return;
        if (ccr_cas(&block->arrivals, &arrivals, created)) {
            arrivals = created;
        } else {
            ccr_free_sized(created, get_arrivals_size(block));
        }
    }
    arrivals[position - block->begin] = arrival;
}

/* Requires the head lock. Returns 0 if no arrival time is recorded. */
static ccr_time get_arrival(ccr_block *block, uint64_t position) {
    ccr_slot_get_sequence_number(&block->slots[position - block->begin]);
    ccr_time *arrivals = ccr_load(&block->arrivals, acquire); /* as in ccr_block_set_arrival */
    return arrivals ? arrivals[position - block->begin] : 0;
}

/* Requires the head lock, and head position <= `position` < tail position. */
static ccr_block *find_block(ccr_queue *queue, uint64_t position) {
    ccr_block *block = ccr_load(&queue->head.block, relaxed);
    while (position >= block->end) block = block->next;
    return block;
}

static ccr_block *create_block(ccr_queue *queue, uint64_t begin) {
    int64_t size = (int64_t)(begin - get_position(&queue->head)) / 8;
    if (size < MIN_BLOCK_SIZE) size = begin == 0 ? FIRST_BLOCK_SIZE : MIN_BLOCK_SIZE;
    if (size > MAX_BLOCK_SIZE) size = MAX_BLOCK_SIZE;
    /* Zeroed: CCR_SLOT_UNWRITTEN. */
    ccr_block *block = ccr_alloc_sized(get_block_size((uint64_t)size));
    if (!block) return NULL;
    block->begin = begin;
    block->end = begin + (uint64_t)size;
    return block;
}

ccr_status ccr_queue_push_into_new_block(ccr_queue *queue, uint64_t word, ccr_word item,
                                         uint64_t sequence_number, ccr_time arrival) {
    ccr_block *block = create_block(queue, word / CCR_END_STEP);
    if (!block) return CCR_NO_MEMORY;
    if (arrival) ccr_block_set_arrival(block, block->begin, arrival);
    if (!ccr_cas_unless_gil(&queue->tail.word, &word, word | CCR_END_LOCKED)) {
        free_block(block);
        return CCR_AGAIN;
    }
    ccr_block *last = ccr_load(&queue->tail.block, relaxed);
    if (last) {
        last->next = block;
    } else {
        ccr_store(&queue->head.block, block, relaxed); /* published by the tail word */
    }
    move_end(&queue->tail, block);
    ccr_slot_write(&block->slots[0], item, sequence_number);
    ccr_store_unless_gil(&queue->tail.word, word + CCR_END_STEP);
    return CCR_OK;
}

/* The sequence number is taken before the position is reserved. So an item's number is lower than
 * that of anything posted, to any queue, after an item that is behind it in this queue. */
ccr_status ccr_queue_push_sequenced(ccr_queue *queue, ccr_word item) {
    uint32_t sequencing_count = ccr_load(&queue->sequencing_count, relaxed);
    uint64_t sequence_number = CCR_SLOT_UNSEQUENCED;
    if (sequencing_count & ~CCR_RECORDS_ARRIVALS) {
        sequence_number = ccr_fetch_add(&ccr_queue_sequence_counter, 1) + 1;
    }
    ccr_time arrival = sequencing_count & CCR_RECORDS_ARRIVALS ? ccr_queue_clock() : 0;
    return ccr_queue_push_entry(queue, item, sequence_number, arrival);
}

uint64_t ccr_slot_wait_for_writer(ccr_slot *slot) {
    uint64_t sequence_number;
    unsigned tries = 0;
    while ((sequence_number = ccr_load(&slot->sequence_number, acquire)) == CCR_SLOT_UNWRITTEN) {
        ccr_backoff(&tries);
    }
    return sequence_number;
}

static void set_flag(ccr_queue_end *end, uint64_t flag) {
    for (unsigned tries = 0;; ccr_backoff(&tries)) {
        uint64_t word = ccr_load(&end->word, relaxed);
        if (!(word & CCR_END_LOCKED) && ccr_cas_unless_gil(&end->word, &word, word | flag)) return;
    }
}

void ccr_queue_close(ccr_queue *queue) { set_flag(&queue->tail, CCR_TAIL_CLOSED); }

void ccr_queue_lock(ccr_queue *queue) { set_flag(&queue->head, CCR_END_LOCKED); }

void ccr_queue_unlock(ccr_queue *queue) {
    uint64_t word = get_position(&queue->head) * CCR_END_STEP;
    if (queue->scan_buffer) word |= CCR_HEAD_BUFFERED;
    ccr_store(&queue->head.word, word, release); /* pairs with the next load or CAS of the head */
}

static uint64_t count_removed_locked(ccr_queue *queue) {
    return get_position(&queue->head) - (queue->scan_buffer ? queue->scan_buffer->live_count : 0);
}

int64_t ccr_locked_get_length(ccr_queue *queue) {
    return (int64_t)(ccr_queue_count_added(queue) - count_removed_locked(queue));
}

uint64_t ccr_queue_lock_and_count_removed(ccr_queue *queue) {
    ccr_queue_lock(queue);
    uint64_t removed = count_removed_locked(queue);
    ccr_queue_unlock(queue);
    return removed;
}

static void retire_block(ccr_block *block) {
    unsigned tries = 0;
    for (uint64_t i = 0; i < block->end - block->begin; i++) {
        while (ccr_load(&block->slots[i].sequence_number, acquire) != CCR_SLOT_READ) {
            ccr_backoff(&tries);
        }
    }
    free_block(block);
}

static ccr_entry pop_from_blocks(ccr_queue *queue) {
    uint64_t word = ccr_load(&queue->head.word, relaxed), position = word / CCR_END_STEP;
    ccr_block *block = ccr_load(&queue->head.block, relaxed);
    if (position == ccr_load(&queue->head.block_end, relaxed)) {
        if (position == block->end) {
            ccr_block *finished = block;
            block = block->next;
            retire_block(finished);
        }
        move_end(&queue->head, block);
    }
    ccr_store(&queue->head.word, word + CCR_END_STEP, relaxed); /* still locked */
    ccr_slot *slot = &block->slots[position - block->begin];
    uint64_t sequence_number = ccr_slot_get_sequence_number(slot);
    return (ccr_entry){
        .item = ccr_slot_read(slot), .position = position, .sequence_number = sequence_number};
}

ccr_word ccr_locked_pop(ccr_queue *queue) {
    if (!queue->scan_buffer) return pop_from_blocks(queue).item;
    ccr_entry *oldest = &queue->scan_buffer->entries[queue->scan_buffer->begin];
    ccr_word item = oldest->item;
    ccr_scan_buffer_remove(&queue->scan_buffer, oldest);
    return item;
}

ccr_status ccr_queue_lock_and_pop(ccr_queue *queue, ccr_word *item) {
    ccr_queue_lock(queue);
    ccr_status status = ccr_queue_is_closed(queue) ? CCR_CLOSED : CCR_AGAIN;
    if (ccr_locked_get_length(queue) > 0) {
        *item = ccr_locked_pop(queue);
        status = CCR_OK;
    }
    ccr_queue_unlock(queue);
    return status;
}

ccr_entry ccr_locked_peek(ccr_queue *queue, int64_t offset) {
    ccr_scan_buffer *buffer = queue->scan_buffer;
    if (buffer) {
        for (size_t i = buffer->begin; i < buffer->end; i++) {
            if (buffer->entries[i].sequence_number && offset-- == 0) {
                return buffer->entries[i];
            }
        }
    }
    uint64_t position = get_position(&queue->head) + (uint64_t)offset;
    ccr_block *block = find_block(queue, position);
    ccr_slot *slot = &block->slots[position - block->begin];
    uint64_t sequence_number = ccr_slot_get_sequence_number(slot);
    return (ccr_entry){
        .item = slot->item, .position = position, .sequence_number = sequence_number};
}

/* A virtual arrival in the future is from another simulation. */
static bool is_on_same_clock(ccr_time arrival, ccr_time now) {
    return now > 0 ? arrival > 0 : arrival < 0 && arrival >= now;
}

ccr_time ccr_locked_get_oldest_arrival(ccr_queue *queue) {
    ccr_time now = ccr_queue_clock();
    if (queue->scan_buffer) {
        ccr_entry *oldest = &queue->scan_buffer->entries[queue->scan_buffer->begin];
        if (!is_on_same_clock(oldest->arrival, now)) oldest->arrival = now;
        return oldest->arrival;
    }
    uint64_t position = get_position(&queue->head);
    ccr_block *block = find_block(queue, position);
    if (!is_on_same_clock(get_arrival(block, position), now)) {
        ccr_block_set_arrival(block, position, now);
    }
    return get_arrival(block, position);
}

static void record_missing_arrivals(ccr_queue *queue, ccr_time now) {
    ccr_scan_buffer *buffer = queue->scan_buffer;
    for (size_t i = buffer ? buffer->begin : 0; buffer && i < buffer->end; i++) {
        buffer->entries[i].arrival = now;
    }
    uint64_t end = ccr_queue_count_added(queue);
    ccr_block *block = ccr_load(&queue->head.block, relaxed);
    for (uint64_t position = get_position(&queue->head); position < end; position++) {
        if (position == block->end) block = block->next;
        if (!get_arrival(block, position)) ccr_block_set_arrival(block, position, now);
    }
}

/* A push that misses the flag records no time; ccr_locked_get_oldest_arrival then records one. */
void ccr_queue_record_arrivals(ccr_queue *queue) {
    if (ccr_load(&queue->sequencing_count, relaxed) & CCR_RECORDS_ARRIVALS) return;
    ccr_queue_lock(queue);
    if (!(ccr_load(&queue->sequencing_count, relaxed) & CCR_RECORDS_ARRIVALS)) {
        ccr_fetch_add(&queue->sequencing_count, CCR_RECORDS_ARRIVALS);
        record_missing_arrivals(queue, ccr_queue_clock());
    }
    ccr_queue_unlock(queue);
}

ccr_status ccr_locked_scan(ccr_queue *queue, uint64_t *position, ccr_entry *found) {
    ccr_entry *buffered = ccr_scan_buffer_find(queue->scan_buffer, *position);
    if (buffered) {
        *found = *buffered;
        return CCR_OK;
    }
    bool closed = ccr_queue_is_closed(queue);
    if (get_position(&queue->head) == ccr_queue_count_added(queue)) {
        *position = get_position(&queue->head);
        return closed ? CCR_CLOSED : CCR_AGAIN;
    }
    if (!ccr_scan_buffer_reserve(&queue->scan_buffer)) return CCR_NO_MEMORY;
    uint64_t head = get_position(&queue->head);
    ccr_time arrival = get_arrival(find_block(queue, head), head);
    *found = pop_from_blocks(queue);
    found->arrival = arrival;
    ccr_scan_buffer_append(queue->scan_buffer, *found);
    return CCR_OK;
}

bool ccr_locked_remove(ccr_queue *queue, uint64_t position) {
    if (position == get_position(&queue->head)) {
        pop_from_blocks(queue);
        return true;
    }
    ccr_entry *entry = ccr_scan_buffer_find(queue->scan_buffer, position);
    if (!entry || entry->position != position) return false;
    ccr_scan_buffer_remove(&queue->scan_buffer, entry);
    return true;
}

int ccr_queue_visit(ccr_queue *queue, int (*visit)(ccr_word, void *), void *argument) {
    int result = 0;
    ccr_scan_buffer *buffer = queue->scan_buffer;
    for (size_t i = buffer ? buffer->begin : 0; buffer && i < buffer->end && !result; i++) {
        if (buffer->entries[i].sequence_number) {
            result = visit(buffer->entries[i].item, argument);
        }
    }
    uint64_t end = ccr_queue_count_added(queue);
    ccr_block *block = ccr_load(&queue->head.block, relaxed);
    for (uint64_t position = get_position(&queue->head); position < end && !result; position++) {
        if (position == block->end) block = block->next;
        ccr_slot *slot = &block->slots[position - block->begin];
        ccr_slot_get_sequence_number(slot);
        result = visit(slot->item, argument);
    }
    return result;
}

void ccr_queue_destroy(ccr_queue *queue) { free_block(ccr_load(&queue->head.block, relaxed)); }
