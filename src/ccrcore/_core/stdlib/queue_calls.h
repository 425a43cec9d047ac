/* The fast paths of a FIFO Queue's `put` and `get`, each flattened into one function body.
 *
 * The interpreter's call to a Method is slower than one to a built-in method; inlining the port's
 * push and pop offsets that. On failure the port is unchanged and no exception is set.
 */
#ifndef CCR_QUEUE_CALLS_H
#define CCR_QUEUE_CALLS_H

#include "_core/base/thread_state.h"

#define CCR_FLATTENED static inline __attribute__((flatten))

/* Equivalent to `push_entry` in ordered_storage.pxd. */
CCR_FLATTENED bool ccr_try_push_item(ccr_port *port, PyObject *item) {
    ccr_incref_for_port(port, item);
    if (CCR_UNLIKELY(ccr_queue_push(&port->queue, ccr_object_to_word(item)) != CCR_OK)) {
        Py_DECREF(item);
        return false;
    }
    if (!ccr_wait_list_is_empty(&port->takers)) ccr_port_match_takers(port);
    return true;
}

/* Returns a new reference, or NULL. */
CCR_FLATTENED PyObject *ccr_try_pop_item(ccr_port *port) {
    ccr_word word;
    if (CCR_UNLIKELY(ccr_port_take(port, &word) != CCR_OK)) return NULL;
    ccr_record_item_thread(port, ccr_word_to_object(word));
    return ccr_word_to_object(word);
}

#endif
