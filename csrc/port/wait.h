/* A wait is one waiter's registration on some ports and latches, each of which has wait lists.
 *
 * A wait has an array of nodes, one for each source of each branch. `state` says who may access it:
 *
 *   OWNED     the owner is running, or has been woken and will run
 *   NOTIFIED  as OWNED, and a source has changed since the owner's last poll
 *   ARMED     the owner is suspended; a thread that leaves this state must wake the owner or re-arm
 *   LOCKED    a matcher is trying one of the branches, for a few instructions
 *
 * Lock order: one wait list, then a wait's LOCKED state, then head locks in one global order.
 */
#ifndef CCR_WAIT_H
#define CCR_WAIT_H

#include "base/os.h"
#include "port/queue.h"

enum { CCR_OWNED, CCR_NOTIFIED, CCR_ARMED, CCR_LOCKED };

typedef enum {
    CCR_NODE_NONE,    /* a timer: it has no source, and its owner decides */
    CCR_NODE_ONE,     /* the oldest item of a port */
    CCR_NODE_ALL,     /* `need` items, and up to `argument`, from each port of the branch */
    CCR_NODE_ANY,     /* `need` items in all from the branch's ports; `argument` gets each share */
    CCR_NODE_UNSEEN,  /* an item at or after position `argument`, for the owner's filter */
    CCR_NODE_SEND,    /* a free slot for the item `argument` */
    CCR_NODE_DRAINED, /* the port is closed and empty */
    CCR_NODE_LATCH,   /* the latch is open */
} ccr_node_kind;

/* A node's position in a run: see runs.h. */
enum { CCR_RUN_NONE, CCR_RUN_FIRST, CCR_RUN_INNER, CCR_RUN_LAST };

typedef struct ccr_wait ccr_wait;

typedef struct ccr_wait_node {
    struct ccr_wait_node *next, *previous; /* guarded by the list's lock; `previous` is circular */
    struct ccr_wait_node *run_peer;        /* the other end of its run; guarded by the list lock */
    ccr_wait *wait;
    void *source; /* a ccr_port or a ccr_latch, which the owner keeps alive */
    uint64_t argument;
    uint32_t need;
    uint16_t offset;       /* the index in its branch, whose nodes are sorted in lock order */
    uint16_t span;         /* the number of nodes in its branch */
    _Atomic uint16_t hint; /* saves matchers a scan of the branch: see branch.c */
    uint8_t kind;
    /* These bits change only while the node is unlinked. */
    bool owner_takes : 1; /* a matcher may only wake the owner, and not commit this branch */
    bool in_child : 1;    /* its wait is a ccr_child_wait */
    bool : 0;
    /* Only the thread that owns or has locked the wait accesses these bits. */
    bool partial : 1;          /* a closed port's last items are enough */
    bool disabled : 1;         /* the owner knows that this branch can never fire */
    bool requeue_at_front : 1; /* the node has fired once, so it is relinked at the list head */
    bool notified_demand : 1;  /* the wait's `notified_demand` is counted in this node's list */
    /* The remaining fields are written under the list lock. */
    uint8_t run_role;
    _Atomic bool in_notified_run;
    _Atomic bool linked;
} ccr_wait_node;

#define CCR_MAX_NODES UINT16_MAX
#define CCR_MAX_ITEMS INT32_MAX

/* Starts zeroed. */
typedef struct {
    ccr_lock lock;            /* guards this list and the links of its nodes */
    _Atomic bool ended;       /* for its source: see ccr_port and ccr_latch */
    uint16_t generation;      /* nodes from an earlier ccr_generation have no thread to wake */
    uint32_t notified_demand; /* items, or free slots, that woken owners are expected to take */
    _Atomic(ccr_wait_node *) first;
} ccr_wait_list;

struct ccr_wait {
    _Atomic uint8_t state;
    bool owner_takes; /* as in a node, for every branch */
    uint16_t node_count;
    uint32_t notified_demand; /* this wait's share of a list's `notified_demand` */
    ccr_wait_node *nodes;
    ccr_wait_node *winner; /* the first node of the branch that has fired */
    ccr_word *items;       /* what the winner took */
    uint32_t item_count, item_capacity;
    ccr_word only_item;       /* inline storage for `items`, until more capacity is needed */
    void (*wake)(ccr_wait *); /* called outside list locks; may not block or run Python */
    ccr_wait *next_fired;
};

void ccr_wait_list_reset_after_fork(ccr_wait_list *list);
/* Removes `node` from its run. Requires the list lock. */
void ccr_run_remove(ccr_wait_node *node);

static inline void ccr_run_set_ends(ccr_wait_node *first, ccr_wait_node *last) {
    first->run_peer = last;
    last->run_peer = first;
    first->run_role = CCR_RUN_FIRST;
    last->run_role = first == last ? CCR_RUN_NONE : CCR_RUN_LAST;
}

static inline void ccr_wait_list_lock(ccr_wait_list *list) {
    ccr_lock_acquire_unless_gil(&list->lock);
    if (CCR_UNLIKELY(list->generation != ccr_generation)) ccr_wait_list_reset_after_fork(list);
}

/* Sequentially consistent: pairs with the publishing store in ccr_wait_list_add. */
static inline bool ccr_wait_list_is_empty(ccr_wait_list *list) {
    return ccr_load(&list->first, seq_cst) == NULL;
}

/* These two functions require the list lock. */
static inline void ccr_wait_list_add(ccr_wait_list *list, ccr_wait_node *node) {
    ccr_wait_node *first = ccr_load(&list->first, relaxed);
    node->next = node->requeue_at_front ? first : NULL;
    node->previous = first ? first->previous : node;
    if (first) {
        if (!node->requeue_at_front) first->previous->next = node;
        first->previous = node;
    }
    ccr_store(&node->linked, true, relaxed);
    /* Stored even if unchanged: it is the barrier between linking and the next poll. */
    ccr_store_unless_gil(&list->first, first && !node->requeue_at_front ? first : node);
}

static inline void ccr_wait_list_remove(ccr_wait_list *list, ccr_wait_node *node) {
    ccr_wait_node *first = ccr_load(&list->first, relaxed);
    if (CCR_UNLIKELY(node->run_role != CCR_RUN_NONE)) ccr_run_remove(node);
    ccr_store(&node->in_notified_run, false, relaxed);
    (node->next ? node->next : first)->previous = node->previous;
    if (node == first) {
        ccr_store(&list->first, node->next, relaxed);
    } else {
        node->previous->next = node->next;
    }
    ccr_store(&node->linked, false, relaxed); /* the owner sees it through the wait's state */
}

/* Initializes a single-node branch without a source. */
static inline void ccr_wait_node_init(ccr_wait_node *node, ccr_wait *wait) {
    *node = (ccr_wait_node){.wait = wait, .span = 1};
}

static inline void ccr_wait_init(ccr_wait *wait) {
    wait->items = &wait->only_item;
    wait->item_capacity = 1;
}

/* Reserves capacity for `count` items. Returns false if allocation fails. */
bool ccr_wait_reserve(ccr_wait *wait, uint64_t count);
/* Frees the capacity that ccr_wait_reserve allocated. */
void ccr_wait_trim(ccr_wait *wait);

/* Releases ownership. Returns false if `wait` was notified: the owner must then poll again. */
static inline bool ccr_wait_arm(ccr_wait *wait) {
    uint8_t state = CCR_OWNED;
    return ccr_cas_unless_gil(&wait->state, &state, CCR_ARMED);
}

/* Locks an armed wait. If the wait is owned, notifies it instead and returns false. */
static inline bool ccr_wait_lock(ccr_wait *wait) {
    for (unsigned tries = 0;; ccr_backoff(&tries)) {
        /* Pairs with ccr_wait_clear_notification. */
        uint8_t state = ccr_load(&wait->state, seq_cst);
        if (state == CCR_NOTIFIED) return false;
        if (state == CCR_OWNED && ccr_cas_unless_gil(&wait->state, &state, CCR_NOTIFIED)) {
            return false;
        }
        if (state == CCR_ARMED && ccr_cas_unless_gil(&wait->state, &state, CCR_LOCKED)) return true;
    }
}

static inline void ccr_wait_unlock(ccr_wait *wait, uint8_t state) {
    ccr_store(&wait->state, state, release); /* pairs with the next ccr_wait_lock */
}

/* Takes ownership of an armed wait without a wake. Returns false if `wake` is or was called. */
bool ccr_wait_reclaim(ccr_wait *wait);
/* Makes the owner poll again, and wakes it if `wait` is armed. Used for timers and cancellation. */
void ccr_wait_notify(ccr_wait *wait);
/* As ccr_wait_notify, but `branch` wins if `wait` is armed and `owner_takes` is false. */
void ccr_wait_fire(ccr_wait *wait, ccr_wait_node *branch);

#endif
