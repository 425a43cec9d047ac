#include "port/scan_buffer.h"

#include "base/alloc.h"

static void compact_entries(ccr_scan_buffer *buffer) {
    size_t kept_count = 0;
    for (size_t i = buffer->begin; i < buffer->end; i++) {
        if (buffer->entries[i].sequence_number) buffer->entries[kept_count++] = buffer->entries[i];
    }
    buffer->begin = 0;
    buffer->end = kept_count;
}

static bool resize_buffer(ccr_scan_buffer **buffer_address, size_t capacity) {
    ccr_scan_buffer *buffer =
        ccr_realloc(*buffer_address, sizeof *buffer + capacity * sizeof(ccr_entry));
    if (!buffer) return false;
    if (!*buffer_address) buffer->begin = buffer->end = buffer->live_count = 0;
    buffer->capacity = capacity;
    *buffer_address = buffer;
    return true;
}

bool ccr_scan_buffer_reserve(ccr_scan_buffer **buffer_address) {
    ccr_scan_buffer *buffer = *buffer_address;
    if (!buffer) return resize_buffer(buffer_address, CCR_CAPACITY(8));
    return buffer->end < buffer->capacity || resize_buffer(buffer_address, 2 * buffer->capacity);
}

void ccr_scan_buffer_append(ccr_scan_buffer *buffer, ccr_entry entry) {
    buffer->entries[buffer->end++] = entry;
    buffer->live_count++;
}

ccr_entry *ccr_scan_buffer_find(ccr_scan_buffer *buffer, uint64_t position) {
    if (!buffer || position > buffer->entries[buffer->end - 1].position) return NULL;
    size_t low = buffer->begin, high = buffer->end - 1;
    while (buffer->entries[low].position < position) {
        size_t middle = low + (high - low) / 2;
        if (buffer->entries[middle].position < position) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    while (!buffer->entries[low].sequence_number) low++;
    return &buffer->entries[low];
}

void ccr_scan_buffer_remove(ccr_scan_buffer **buffer_address, ccr_entry *entry) {
    ccr_scan_buffer *buffer = *buffer_address;
    entry->sequence_number = 0;
    if (--buffer->live_count == 0) {
        ccr_free(buffer);
        *buffer_address = NULL;
        return;
    }
    while (!buffer->entries[buffer->begin].sequence_number) buffer->begin++;
    while (!buffer->entries[buffer->end - 1].sequence_number) buffer->end--;
    if (buffer->end > 2 * buffer->live_count) {
        compact_entries(buffer);
        if (buffer->capacity > 8 * buffer->live_count) {
            resize_buffer(buffer_address, 4 * buffer->live_count);
        }
    }
}
