/* The layout of a shared queue's memfd, and one process's view of it. README.md has the protocol.
 *
 * The file has `ccr_shm_shared` at offset 0, and ring `i` at an offset equal to its capacity. A
 * *position* is a file offset. A record is a header and a payload. The next record's header follows
 * the payload, which follows its own header unless the producer has wrapped or changed rings. */
#ifndef CCR_SHM_STATE_H
#define CCR_SHM_STATE_H

#include "shm/shm_event.h"

#ifdef CCR_TINY
enum { CCR_SHM_FIRST_RING_SHIFT = 12, CCR_SHM_COMMIT_STEP = 1024, CCR_SHM_RING_COUNT = 12 };
enum { CCR_SHM_MAX_TAKERS = 4 };
#else
/* The commit step is a multiple of every page size. */
enum { CCR_SHM_FIRST_RING_SHIFT = 18, CCR_SHM_COMMIT_STEP = 1 << 16, CCR_SHM_RING_COUNT = 24 };
enum { CCR_SHM_MAX_TAKERS = 4097 };
#endif

#define CCR_SHM_WITHDRAWN ((uint64_t)1 << 63)

typedef struct {
    uint64_t size; /* of the payload, perhaps with CCR_SHM_WITHDRAWN */
    uint64_t payload_position;
} ccr_shm_header;

/* One end of the queue. Storing `count` commits an operation, and selects a new slot with it. */
typedef struct {
    _Atomic uint64_t count;
    struct {
        _Atomic uint64_t position; /* of the header of record `count` + 1 */
        uint32_t taker;            /* at the head: who took record `count`, or 0 */
    } slots[2];
} ccr_shm_cursor;

#define CCR_SHM_ALIGNED _Alignas(CCR_CACHE_LINE)

typedef struct {
    uint64_t magic, max_length;
    /* Guards the next three fields, and writes to `tail` and to free space. */
    CCR_SHM_ALIGNED ccr_shm_lock put_lock;
    uint64_t known_head_count, known_head_position; /* each is at or behind `head` */
    _Atomic uint64_t committed[CCR_SHM_RING_COUNT]; /* a prefix of each ring that has pages */
    CCR_SHM_ALIGNED ccr_shm_cursor tail;
    /* Guards the next field, `receipts`, and writes to `head` and to published headers. */
    CCR_SHM_ALIGNED ccr_shm_lock take_lock;
    uint64_t known_tail_count; /* at or behind `tail.count` */
    CCR_SHM_ALIGNED ccr_shm_cursor head;
    /* `item_event` and `slot_event` wake one thread; the others wake all. */
    CCR_SHM_ALIGNED ccr_shm_event item_event;
    ccr_shm_event watch_event, slot_event, done_event;
    /* At least the bytes that a trim would release. Written under `put_lock`. */
    _Atomic uint64_t excess_bytes;
    CCR_SHM_ALIGNED _Atomic uint64_t done_count;
    uint64_t receipts[CCR_SHM_MAX_TAKERS]; /* the last record of each taker; see publish_receipt */
} ccr_shm_shared;

_Static_assert(sizeof(ccr_shm_shared) <= 1 << CCR_SHM_FIRST_RING_SHIFT, "overlaps the first ring");

/* Private to a process. Starts zeroed. */
typedef struct {
    int fd;
    ccr_shm_shared *shared;
    _Atomic(char *) rings[CCR_SHM_RING_COUNT]; /* each is mapped on first use, until detaching */
} ccr_shm_queue;

typedef struct {
    uint64_t count, position;
} ccr_shm_snapshot;

/* Needs no lock: a slot is rewritten only after `count` has moved past it. */
static inline ccr_shm_snapshot ccr_shm_read_cursor(ccr_shm_cursor *cursor) {
    for (;;) {
        /* The loads pair with the stores of ccr_shm_advance_cursor. */
        uint64_t count = ccr_load(&cursor->count, acquire);
        uint64_t position = ccr_load(&cursor->slots[count & 1].position, acquire);
        if (ccr_load(&cursor->count, acquire) == count) return (ccr_shm_snapshot){count, position};
    }
}

/* Requires that end's lock. The last store is also the barrier before an event is read. */
static inline void ccr_shm_advance_cursor(ccr_shm_cursor *cursor, uint64_t count, uint64_t position,
                                          uint32_t taker) {
    cursor->slots[count & 1].taker = taker;
    ccr_store(&cursor->slots[count & 1].position, position, release);
    ccr_store(&cursor->count, count, seq_cst);
}

#endif
