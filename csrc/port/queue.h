/* The port queue: a multi-producer, multi-consumer FIFO.
 *
 * Items are stored in linked blocks. A push or a pop reserves its position with one CAS on the tail
 * or head word, and accesses the block only after the CAS succeeds, so blocks need no epochs.
 *
 * Invariants:
 * - head position <= tail position, and both only increase.
 * - An end's block changes only while that end is locked, and only along with its position. So a
 *   successful CAS proves that the block loaded before it was the current one.
 * - A block is freed by the pop that leaves it, once every slot in it has been read.
 * - While the head is locked, only the lock's holder removes items. Head locks of several queues
 *   are acquired in one global order.
 */
#ifndef CCR_QUEUE_H
#define CCR_QUEUE_H

#include "base/spinlock.h"
#include "port/scan_buffer.h"

#define CCR_UNBOUNDED INT64_MAX

/* A head or tail word is a position above two flag bits. */
enum {
    CCR_END_LOCKED = 1,    /* one thread has exclusive access to this end */
    CCR_HEAD_BUFFERED = 2, /* older items are in the scan buffer */
    CCR_TAIL_CLOSED = 2,
    CCR_END_FLAGS = 3,
    CCR_END_STEP = 4,
};

#define CCR_SLOT_UNWRITTEN 0
#define CCR_SLOT_UNSEQUENCED 1
#define CCR_SLOT_READ UINT64_MAX

typedef struct {
    ccr_word item;
    _Atomic uint64_t sequence_number;
} ccr_slot;

typedef struct ccr_block {
    struct ccr_block *next; /* published by the tail word */
    uint64_t begin, end;    /* the positions that it holds */
    /* One time for each slot, or NULL until one is needed. A slot's `sequence_number` publishes its
     * time, which the head lock guards from then on. */
    _Atomic(ccr_time *) arrivals;
    ccr_slot slots[];
} ccr_block;

typedef struct {
    _Atomic uint64_t word;
    _Atomic(ccr_block *) block;
    _Atomic uint64_t block_end;
} ccr_queue_end;

/* Starts zeroed; the owner then sets `capacity`. */
typedef struct {
    ccr_queue_end head;
    ccr_scan_buffer *scan_buffer; /* guarded by the head lock */
#ifdef CCR_PARALLEL
    _Atomic uint64_t seen_tail; /* cached, so that takers avoid the tail's cache line */
    char padding[CCR_CACHE_LINE - 24];
    /* A cached count, so that bounded posters avoid the head's line. */
    _Atomic uint64_t seen_removed;
#endif
    _Atomic uint32_t sequencing_count; /* a count, and the flag CCR_RECORDS_ARRIVALS */
    uint8_t overflow;                  /* for the owner: the policy when the queue is full */
    bool holds_tokens : 1;        /* for the owner: it stores the real items, in another order */
    bool holds_words : 1;         /* for the owner: the items are not objects */
    bool is_counter : 1;          /* for the owner: it has no items, and `capacity` varies */
    _Atomic bool migrated;        /* set before a close if the items were moved to another queue */
    _Atomic bool crosses_threads; /* for the owner: a hint for reference counting */
    int64_t capacity;
    ccr_queue_end tail;
} ccr_queue;

#define CCR_RECORDS_ARRIVALS (UINT32_C(1) << 31)

/* While a queue's `sequencing_count` is positive, each item gets a sequence number from this
 * process-wide counter, which orders items across queues. */
extern _Atomic uint64_t ccr_queue_sequence_counter;

static inline void ccr_queue_add_sequencing_count(ccr_queue *queue, int change) {
    ccr_fetch_add(&queue->sequencing_count, (uint32_t)change);
}

/* The calling thread's time, for arrivals: never 0, and negated if its clock is virtual. */
extern ccr_time (*ccr_queue_clock)(void);

/* Enables arrival times permanently. Items that are already queued get the current time. */
void ccr_queue_record_arrivals(ccr_queue *queue);

void ccr_queue_close(ccr_queue *queue);
/* Frees the blocks of an empty queue that no other thread can reach. */
void ccr_queue_destroy(ccr_queue *queue);
/* Visits each item until a non-zero result. Requires the head lock, or no other thread running. */
int ccr_queue_visit(ccr_queue *queue, int (*visit)(ccr_word, void *), void *argument);

void ccr_queue_lock(ccr_queue *queue);
void ccr_queue_unlock(ccr_queue *queue);

/* These require the head lock. */
int64_t ccr_locked_get_length(ccr_queue *queue);
/* The queue must not be empty. */
ccr_word ccr_locked_pop(ccr_queue *queue);
/* Returns the entry at index `offset` from the head. `offset` must be below the length. */
ccr_entry ccr_locked_peek(ccr_queue *queue, int64_t offset);
/* Returns the arrival time of the oldest item; the queue must not be empty. If the item has no time
 * on the caller's clock, records the current time. Returns 0 if allocation fails. */
ccr_time ccr_locked_get_oldest_arrival(ccr_queue *queue);
/* Finds the oldest entry at or after `*position`, and makes it removable. If there is none, moves
 * `*position` to the tail. */
ccr_status ccr_locked_scan(ccr_queue *queue, uint64_t *position, ccr_entry *found);
/* Removes the scanned or oldest entry at `position`. Returns false if another taker removed it. */
bool ccr_locked_remove(ccr_queue *queue, uint64_t position);

ccr_status ccr_queue_push_into_new_block(ccr_queue *queue, uint64_t word, ccr_word item,
                                         uint64_t sequence_number, ccr_time arrival);
ccr_status ccr_queue_push_sequenced(ccr_queue *queue, ccr_word item);
/* Records nothing if allocation fails. */
void ccr_block_set_arrival(ccr_block *block, uint64_t position, ccr_time arrival);
ccr_status ccr_queue_lock_and_pop(ccr_queue *queue, ccr_word *item);
uint64_t ccr_queue_lock_and_count_removed(ccr_queue *queue);
uint64_t ccr_slot_wait_for_writer(ccr_slot *slot);

/* The loads of the head and tail words below are sequentially consistent because a waiter polls
 * with them after linking itself: see "No wake-up is lost" in README.md. */

static inline bool ccr_queue_is_closed(ccr_queue *queue) {
    return ccr_load(&queue->tail.word, seq_cst) & CCR_TAIL_CLOSED;
}

/* Returns true only if `queue` is open and empty. May return false while an end is locked. */
static inline bool ccr_queue_is_idle(ccr_queue *queue) {
    uint64_t head = ccr_load(&queue->head.word, seq_cst);
    return !(head & CCR_END_FLAGS) && head == ccr_load(&queue->tail.word, seq_cst);
}

/* Returns the total number of items ever pushed. */
static inline uint64_t ccr_queue_count_added(ccr_queue *queue) {
    return ccr_load(&queue->tail.word, seq_cst) / CCR_END_STEP;
}

/* Returns the total number of items ever removed. */
static inline uint64_t ccr_queue_count_removed(ccr_queue *queue) {
    uint64_t word = ccr_load(&queue->head.word, seq_cst);
    return word & CCR_END_FLAGS ? ccr_queue_lock_and_count_removed(queue) : word / CCR_END_STEP;
}

/* Returns a length that the queue had at some point during the call. */
static inline int64_t ccr_queue_length(ccr_queue *queue) {
    uint64_t added = ccr_queue_count_added(queue);
    for (;;) {
        uint64_t removed = ccr_queue_count_removed(queue), before = added;
        added = ccr_queue_count_added(queue);
        if (added == before) return (int64_t)(added - removed);
    }
}

static inline void ccr_slot_write(ccr_slot *slot, ccr_word item, uint64_t sequence_number) {
    slot->item = item;
    /* Pairs with the acquire in ccr_slot_get_sequence_number. */
    ccr_store(&slot->sequence_number, sequence_number, release);
}

static inline uint64_t ccr_slot_get_sequence_number(ccr_slot *slot) {
    uint64_t sequence_number = ccr_load(&slot->sequence_number, acquire);
    return CCR_LIKELY(sequence_number != CCR_SLOT_UNWRITTEN) ? sequence_number
                                                             : ccr_slot_wait_for_writer(slot);
}

static inline ccr_word ccr_slot_read(ccr_slot *slot) {
    ccr_slot_get_sequence_number(slot);
    ccr_word item = slot->item;
    /* Pairs with the acquire in retire_block. */
    ccr_store(&slot->sequence_number, CCR_SLOT_READ, release);
    return item;
}

/* The removal count only increases, so a stale value can prove free capacity, but not fullness. */
static inline bool ccr_queue_is_full_at(ccr_queue *queue, uint64_t position) {
#ifdef CCR_PARALLEL
    /* Pairs with the release store below, so that this poster also sees those pops. */
    uint64_t seen = ccr_load(&queue->seen_removed, acquire);
    if ((int64_t)(position - seen) < queue->capacity) return false;
#endif
    uint64_t removed = ccr_queue_count_removed(queue);
#ifdef CCR_PARALLEL
    ccr_store(&queue->seen_removed, removed, release);
#endif
    return (int64_t)(position - removed) >= queue->capacity;
}

/* Always inlined, so that a plain push has no test of `arrival`. */
__attribute__((always_inline))
static inline ccr_status ccr_queue_push_entry(ccr_queue *queue, ccr_word item,
                                              uint64_t sequence_number, ccr_time arrival) {
    for (unsigned tries = 0;; ccr_backoff(&tries)) {
        uint64_t word = ccr_load(&queue->tail.word, seq_cst), position = word / CCR_END_STEP;
        if (CCR_UNLIKELY(word & CCR_END_FLAGS)) {
            if (word & CCR_TAIL_CLOSED) return CCR_CLOSED;
            continue;
        }
        if (queue->capacity != CCR_UNBOUNDED && ccr_queue_is_full_at(queue, position)) {
            return CCR_AGAIN;
        }
        /* Acquire, paired with move_end: the CAS below must not be reordered before these loads. */
        ccr_block *block = ccr_load(&queue->tail.block, acquire);
        if (CCR_UNLIKELY(position == ccr_load(&queue->tail.block_end, acquire))) {
            ccr_status status =
                ccr_queue_push_into_new_block(queue, word, item, sequence_number, arrival);
            if (status != CCR_AGAIN) return status;
        } else if (ccr_cas_unless_gil(&queue->tail.word, &word, word + CCR_END_STEP)) {
            if (arrival) ccr_block_set_arrival(block, position, arrival);
            ccr_slot_write(&block->slots[position - block->begin], item, sequence_number);
            return CCR_OK;
        }
    }
}

static inline ccr_status ccr_queue_push(ccr_queue *queue, ccr_word item) {
    if (CCR_UNLIKELY(ccr_load(&queue->sequencing_count, relaxed))) {
        return ccr_queue_push_sequenced(queue, item);
    }
    return ccr_queue_push_entry(queue, item, CCR_SLOT_UNSEQUENCED, 0);
}

/* Returns CCR_OK if a poster has reserved `position`, which is the head's. */
static inline ccr_status ccr_queue_check_position(ccr_queue *queue, uint64_t position) {
#ifdef CCR_PARALLEL
    /* Pairs with the release store below, so that this taker also sees that tail. */
    if (position < ccr_load(&queue->seen_tail, acquire)) return CCR_OK;
#endif
    uint64_t tail = ccr_load(&queue->tail.word, seq_cst);
    if (position == tail / CCR_END_STEP) return tail & CCR_TAIL_CLOSED ? CCR_CLOSED : CCR_AGAIN;
#ifdef CCR_PARALLEL
    ccr_store(&queue->seen_tail, tail / CCR_END_STEP, release);
#endif
    return CCR_OK;
}

static inline ccr_status ccr_queue_pop(ccr_queue *queue, ccr_word *item) {
    for (unsigned tries = 0;; ccr_backoff(&tries)) {
        uint64_t word = ccr_load(&queue->head.word, seq_cst), position = word / CCR_END_STEP;
        if (CCR_UNLIKELY(word & CCR_END_FLAGS)) return ccr_queue_lock_and_pop(queue, item);
        ccr_status status = ccr_queue_check_position(queue, position);
        if (status != CCR_OK) return status;
        ccr_block *block = ccr_load(&queue->head.block, acquire); /* as in ccr_queue_push_entry */
        if (CCR_UNLIKELY(position == ccr_load(&queue->head.block_end, acquire))) {
            return ccr_queue_lock_and_pop(queue, item);
        }
        if (ccr_cas_unless_gil(&queue->head.word, &word, word + CCR_END_STEP)) {
            *item = ccr_slot_read(&block->slots[position - block->begin]);
            return CCR_OK;
        }
    }
}

#endif
