#include "_core/native/capi.h"

#include "native/reaper.h"

_Static_assert(sizeof(ccr_fork) <= sizeof(ccrcore_call), "a fork must fit in a ccrcore_call");

static _Atomic(ccr_deferred_release *) newest_release;
static _Atomic bool finalized;

static void defer_release(ccr_deferred_release *deferred_release) {
    ccr_deferred_release *newest = ccr_load(&newest_release, relaxed);
    do {
        deferred_release->next = newest;
    } while (!ccr_cas(&newest_release, &newest, deferred_release));
    if (!newest) ccr_reaper_unpark();
}

ccr_deferred_release *ccr_deferred_releases_wait(bool *is_spare_requested) {
    ccr_deferred_release *newest, *oldest = NULL;
    for (;; ccr_reaper_park()) {
        *is_spare_requested = ccr_reaper_take_spare_request();
        if ((newest = ccr_exchange(&newest_release, NULL)) || *is_spare_requested) break;
    }
    for (ccr_deferred_release *next; newest; newest = next) {
        next = newest->next;
        newest->next = oldest;
        oldest = newest;
    }
    return oldest;
}

void ccr_deferred_releases_reset(void) {
    ccr_store(&newest_release, NULL, relaxed);
    ccr_reaper_reset_after_fork();
}

void ccr_reap_task(ccr_native_task *task) {
    defer_release(&CCR_CONTAINER(task, ccr_reaped_task, task)->deferred_release);
}

struct ccrcore_port {
    ccr_word_port word_port;
    _Atomic size_t references;
    ccr_deferred_release deferred_release;
};

ccrcore_port *ccr_handle_new(PyObject *object, ccr_port *port, ccr_counter *dropped) {
    ccrcore_port *handle = ccr_alloc(sizeof *handle);
    if (!handle) return NULL;
    *handle = (ccrcore_port){.word_port = {.port = port, .dropped = dropped},
                             .references = 1,
                             .deferred_release = {.object = Py_NewRef(object), .memory = handle}};
    return handle;
}

static void retain(ccrcore_port *handle) { ccr_fetch_add(&handle->references, 1); }

void ccr_handle_release(ccrcore_port *handle) {
    if (ccr_fetch_add(&handle->references, (size_t)-1) == 1) {
        defer_release(&handle->deferred_release);
    }
}

static bool is_finalized(void) {
    return ccr_load(&finalized, seq_cst); /* set before the ports are closed at exit */
}

static int to_api_code(ccr_status status) {
    static const int codes[] = {[CCR_OK] = CCRCORE_OK,
                                [CCR_AGAIN] = CCRCORE_TIMEOUT,
                                [CCR_CLOSED] = CCRCORE_CLOSED,
                                [CCR_NO_MEMORY] = CCRCORE_NO_MEMORY};
    if (status == CCR_AGAIN && ccr_native_should_stop()) return CCRCORE_CANCELLED;
    return status == CCR_CLOSED && is_finalized() ? CCRCORE_FINALIZED : codes[status];
}

static int post(ccrcore_port *handle, uint64_t word, int64_t timeout) {
    if (is_finalized()) return CCRCORE_FINALIZED;
    return to_api_code(
        ccr_word_port_post(&handle->word_port, word, timeout < 0 ? CCR_NEVER : timeout));
}

static int take(ccrcore_port *handle, uint64_t *word, int64_t timeout) {
    if (is_finalized()) return CCRCORE_FINALIZED;
    return to_api_code(
        ccr_word_port_take(&handle->word_port, word, timeout < 0 ? CCR_NEVER : timeout));
}

static int close_port(ccrcore_port *handle) {
    if (is_finalized()) return CCRCORE_FINALIZED;
    ccr_port_close(handle->word_port.port);
    return CCRCORE_OK;
}

static int spawn(ccrcore_function function, void *data) {
    ccr_status status = ccr_native_spawn(function, data);
    return status == CCR_CLOSED && !is_finalized() ? CCRCORE_NOT_IN_TASK : to_api_code(status);
}

static void fork_call(ccrcore_call *call, ccrcore_function function, void *data) {
    ccr_native_fork((ccr_fork *)call, function, data);
}

static int join_call(ccrcore_call *call) { return ccr_native_join((ccr_fork *)call); }

static int should_stop(void) { return ccr_native_should_stop(); }

PyObject *ccr_new_api_capsule(ccrcore_port *(*port_open)(PyObject *)) {
    static ccrcore_api table = {
        .major = CCRCORE_API_MAJOR,
        .minor = CCRCORE_API_MINOR,
        .spawn = spawn,
        .fork = fork_call,
        .join = join_call,
        .should_stop = should_stop,
        .retain = retain,
        .release = ccr_handle_release,
        .post = post,
        .take = take,
        .close = close_port,
    };
    table.port_open = port_open;
    return PyCapsule_New(&table, "ccrcore.native._C_API", NULL);
}

void ccr_api_finalize(void) { ccr_store(&finalized, true, seq_cst); }
