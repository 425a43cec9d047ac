/* The prefix of a queue that a filter has scanned, in an array that allows removal at any index.
 * Not thread-safe: the queue's head lock guards it. */
#ifndef CCR_SCAN_BUFFER_H
#define CCR_SCAN_BUFFER_H

#include "base/os.h"
#include "base/status.h"

typedef struct {
    ccr_word item;
    uint64_t position;        /* how many items the queue had accepted before this one */
    uint64_t sequence_number; /* see ccr_queue_sequence_counter; 0 marks a removed entry */
    ccr_time arrival; /* only in a scan buffer: see ccr_queue_clock; 0 if it is not recorded */
} ccr_entry;

/* Entries are sorted by position. `entries[begin]` and `entries[end - 1]` are never removed
 * ones. */
typedef struct {
    size_t begin, end, live_count, capacity;
    ccr_entry entries[];
} ccr_scan_buffer;

/* Reserves capacity for one entry, allocating a NULL buffer. Returns false if allocation fails. */
bool ccr_scan_buffer_reserve(ccr_scan_buffer **buffer_address);
void ccr_scan_buffer_append(ccr_scan_buffer *buffer, ccr_entry entry);
/* Returns the oldest entry at or after `position`, or NULL. */
ccr_entry *ccr_scan_buffer_find(ccr_scan_buffer *buffer, uint64_t position);
/* Frees the buffer when its last entry is removed. */
void ccr_scan_buffer_remove(ccr_scan_buffer **buffer_address, ccr_entry *entry);

#endif
