/* Blocking post and take on a port of words, for any C thread. */
#ifndef CCR_WORD_PORT_H
#define CCR_WORD_PORT_H

#include "port/port.h"

/* The state that the C users of a port share. `empty_at` starts at 0. */
typedef struct {
    ccr_port *port;
    _Atomic ptrdiff_t *dropped; /* the number of words that the overflow policy has dropped */
    _Atomic uint64_t empty_at;  /* a hint: the position at which a taker last had to wait */
} ccr_word_port;

/* Both return CCR_AGAIN after `timeout`, or instead of blocking if ccr_native_should_stop(). */
ccr_status ccr_word_port_post(ccr_word_port *word_port, ccr_word word, ccr_time timeout);
ccr_status ccr_word_port_take(ccr_word_port *word_port, ccr_word *word, ccr_time timeout);

/* For the child of a fork, where a thread that no longer exists may have been inside a call. Leaves
 * `port` empty, and leaks its blocks. */
void ccr_word_port_reset_after_fork(ccr_port *port);

#endif
