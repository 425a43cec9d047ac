/* The item type and the result codes that all layers share. */
#ifndef CCR_STATUS_H
#define CCR_STATUS_H

#include <stdint.h>

/* An item: an object's address, or any 64 bits. */
typedef uint64_t ccr_word;

typedef enum {
    CCR_OK,
    CCR_AGAIN,  /* the queue is empty (take) or full (post) */
    CCR_CLOSED, /* the queue is closed and, for a take, empty */
    CCR_NO_MEMORY,
} ccr_status;

#endif
