#include "port/branch.h"

#include "base/alloc.h"

/* A post must not scan a wide branch, so two of the branch's nodes hold a `hint`:
 *
 * - The first has the index of the port that last blocked the branch, where the next search starts.
 * - In a CCR_NODE_ANY of over MAX_SUMMED_SPAN ports, the second has a lower bound on the number of
 *   missing items. Each node's `argument` is then the length that this bound assumes for its port.
 */
enum { MAX_SUMMED_SPAN = CCR_CAPACITY(64) };

static ccr_queue *get_queue(ccr_wait_node *node) { return &((ccr_port *)node->source)->queue; }

static bool is_migrated(ccr_wait_node *node) {
    return ccr_load(&get_queue(node)->migrated, seq_cst);
}

static ccr_status check_one(ccr_queue *queue) {
    /* Read first: after a close, the length cannot rise. */
    bool closed = ccr_queue_is_closed(queue);
    return ccr_queue_length(queue) > 0 ? CCR_OK : closed ? CCR_CLOSED : CCR_AGAIN;
}

static ccr_status take_one(ccr_wait_node *node) {
    ccr_status status = ccr_queue_pop(get_queue(node), &node->wait->items[0]);
    node->wait->item_count = status == CCR_OK;
    return status;
}

static void pop_into(ccr_wait_node *node, uint64_t count) {
    ccr_wait *wait = node->wait;
    while (count-- > 0) wait->items[wait->item_count++] = ccr_locked_pop(get_queue(node));
}

static uint64_t get_min(uint64_t count, uint64_t limit) { return count < limit ? count : limit; }

static ccr_status decide_all(ccr_wait_node *branch, bool commit) {
    ccr_status status = CCR_OK;
    uint64_t total = 0;
    for (ccr_wait_node *node = branch; node < branch + branch->span; node++) {
        bool closed = ccr_queue_is_closed(get_queue(node));
        uint64_t length = (uint64_t)ccr_locked_get_length(get_queue(node));
        if (length < (closed && node->partial ? 1 : node->need)) {
            if (closed) return CCR_CLOSED;
            status = CCR_AGAIN;
        }
        total += get_min(length, node->argument);
    }
    if (status != CCR_OK || !commit) return status;
    if (!ccr_wait_reserve(branch->wait, total)) return CCR_NO_MEMORY;
    /* Only a single-node branch takes a variable count; in a join, `argument` equals `need`. */
    for (ccr_wait_node *node = branch; node < branch + branch->span; node++) {
        pop_into(node, get_min(total, node->argument));
    }
    return CCR_OK;
}

/* Distributes `need` evenly over the ports, so that a backlog in one starves no other. */
static void distribute_demand(ccr_wait_node *branch) {
    uint64_t remaining = branch->need, port_count = branch->span;
    for (ccr_wait_node *node = branch; node < branch + branch->span; node++) node->argument = 0;
    while (remaining > 0) {
        uint64_t share = remaining > port_count ? remaining / port_count : 1;
        port_count = 0;
        for (ccr_wait_node *node = branch; node < branch + branch->span; node++) {
            uint64_t available = (uint64_t)ccr_locked_get_length(get_queue(node)) - node->argument;
            uint64_t taken = get_min(get_min(available, share), remaining);
            node->argument += taken;
            remaining -= taken;
            port_count += taken > 0;
        }
    }
}

static bool tracks_shortfall(ccr_wait_node *node) { return node->span > MAX_SUMMED_SPAN; }

static void set_shortfall(ccr_wait_node *branch, uint64_t item_count) {
    uint64_t shortfall = item_count < branch->need ? branch->need - item_count : 0;
    ccr_store(&branch[1].hint, (uint16_t)get_min(shortfall, UINT16_MAX), relaxed);
}

static ccr_status decide_any(ccr_wait_node *branch, bool commit) {
    bool all_closed = true;
    uint64_t total = 0;
    for (ccr_wait_node *node = branch; node < branch + branch->span; node++) {
        if (is_migrated(node)) return CCR_CLOSED;
        all_closed &= ccr_queue_is_closed(get_queue(node));
        node->argument = (uint64_t)ccr_locked_get_length(get_queue(node));
        total += node->argument;
    }
    if (tracks_shortfall(branch)) set_shortfall(branch, total);
    if (total < branch->need) return all_closed ? CCR_CLOSED : CCR_AGAIN;
    if (!commit) return CCR_OK;
    if (!ccr_wait_reserve(branch->wait, branch->need)) return CCR_NO_MEMORY;
    distribute_demand(branch);
    for (ccr_wait_node *node = branch; node < branch + branch->span; node++) {
        pop_into(node, node->argument);
    }
    return CCR_OK;
}

static ccr_status lock_and_decide(ccr_wait_node *branch, bool commit) {
    for (int i = 0; i < branch->span; i++) ccr_queue_lock(get_queue(&branch[i]));
    ccr_status status =
        branch->kind == CCR_NODE_ALL ? decide_all(branch, commit) : decide_any(branch, commit);
    for (int i = 0; i < branch->span; i++) ccr_queue_unlock(get_queue(&branch[i]));
    return status;
}

static ccr_status check_capacity(ccr_queue *queue) {
    if (ccr_queue_is_closed(queue)) return CCR_CLOSED;
    return ccr_queue_length(queue) < queue->capacity ? CCR_OK : CCR_AGAIN;
}

static ccr_status check_unseen(ccr_wait_node *node) {
    bool closed = ccr_queue_is_closed(get_queue(node));
    if (ccr_queue_count_added(get_queue(node)) > node->argument) return CCR_OK;
    return closed ? CCR_CLOSED : CCR_AGAIN;
}

static ccr_status decide_branch(ccr_wait_node *branch, bool commit) {
    switch ((ccr_node_kind)branch->kind) {
    case CCR_NODE_ONE:
        return commit ? take_one(branch) : check_one(get_queue(branch));
    case CCR_NODE_ALL:
    case CCR_NODE_ANY:
        return lock_and_decide(branch, commit);
    case CCR_NODE_UNSEEN:
        return check_unseen(branch);
    case CCR_NODE_SEND:
        return commit ? ccr_queue_push(get_queue(branch), branch->argument)
                      : check_capacity(get_queue(branch));
    case CCR_NODE_DRAINED:
        if (check_one(get_queue(branch)) != CCR_CLOSED) return CCR_AGAIN;
        return is_migrated(branch) ? CCR_CLOSED : CCR_OK;
    case CCR_NODE_LATCH:
        return ccr_latch_is_open(branch->source) ? CCR_OK : CCR_AGAIN;
    case CCR_NODE_NONE:
        break;
    }
    return CCR_AGAIN;
}

ccr_status ccr_branch_decide(ccr_wait_node *branch, bool commit) {
    ccr_status status = decide_branch(branch, commit);
    if (status == CCR_OK && commit) branch->wait->winner = branch;
    return status;
}

static bool lacks_items(ccr_wait_node *node) {
    return ccr_queue_length(get_queue(node)) < node->need;
}

static bool is_open(ccr_wait_node *node) { return !ccr_queue_is_closed(get_queue(node)); }

/* Returns true if `matches` holds for another node of the branch. Starts at the last match. */
static bool find_sibling(ccr_wait_node *node, bool (*matches)(ccr_wait_node *)) {
    ccr_wait_node *branch = node - node->offset;
    unsigned index = ccr_load(&branch->hint, relaxed);
    for (unsigned remaining = branch->span; remaining > 0; remaining--) {
        if (index != node->offset && matches(&branch[index])) {
            ccr_store(&branch->hint, (uint16_t)index, relaxed);
            return true;
        }
        if (++index == branch->span) index = 0;
    }
    return false;
}

/* Returns true if a CCR_NODE_ANY branch that lacks items may still receive some. */
static bool may_receive_items(ccr_wait_node *node) {
    return is_open(node) || (!is_migrated(node) && find_sibling(node, is_open));
}

static bool lacks_total(ccr_wait_node *branch) {
    int64_t total = 0;
    for (int i = 0; i < branch->span; i++) total += ccr_queue_length(get_queue(&branch[i]));
    return total < branch->need;
}

static bool supports_blocked_run(ccr_wait_node *node) {
    if (node->kind == CCR_NODE_ANY) return !tracks_shortfall(node);
    /* The owner of a batch with a timeout changes `need`. */
    if (node->kind == CCR_NODE_ALL) return node->span > 1 || !node->owner_takes;
    return node->kind == CCR_NODE_DRAINED;
}

bool ccr_branch_is_blocked(ccr_wait_node *node, int64_t available) {
    if (!supports_blocked_run(node)) return false;
    if (node->kind == CCR_NODE_DRAINED) return check_one(get_queue(node)) != CCR_CLOSED;
    if (node->kind == CCR_NODE_ANY) {
        return may_receive_items(node) && lacks_total(node - node->offset);
    }
    if (available < node->need) return true;
    /* The matcher of each port reports when that port is closed with too few items. */
    if (!is_open(node) && lacks_items(node)) return false;
    return find_sibling(node, lacks_items);
}

bool ccr_branch_is_equal(ccr_wait_node *node, ccr_wait_node *other) {
    if (other->kind != node->kind || other->span != node->span || !supports_blocked_run(other)) {
        return false;
    }
    ccr_wait_node *left = node - node->offset, *right = other - other->offset;
    for (int i = 0; i < node->span; i++) {
        if (left[i].source != right[i].source || left[i].need != right[i].need) return false;
    }
    return true;
}

bool ccr_branch_update_shortfall(ccr_wait_node *node) {
    if (!tracks_shortfall(node)) return false;
    ccr_wait_node *branch = node - node->offset;
    uint64_t length = (uint64_t)ccr_queue_length(get_queue(node));
    uint64_t added = length > node->argument ? length - node->argument : 0;
    uint64_t shortfall = ccr_load(&branch[1].hint, relaxed);
    shortfall -= get_min(added, shortfall);
    node->argument += added;
    ccr_store(&branch[1].hint, (uint16_t)shortfall, relaxed);
    return shortfall > 0 && may_receive_items(node);
}
