/* Uncommitted memory holds a poison byte. A write to it is detected when its page is next committed
 * or decommitted, or when the run ends. A read of it returns a corrupt record. */
#include "shm_model.h"

#include <errno.h>
#include <string.h>

#include "shm/shm_state.h"

enum { PAGE_BYTES = CCR_SHM_COMMIT_STEP / 4, PAGE_COUNT = MODEL_FILE_SIZE / PAGE_BYTES };
enum { POISON = 0xdd };

static _Alignas(CCR_CACHE_LINE) unsigned char file[MODEL_FILE_SIZE], poison[PAGE_BYTES];
static bool is_committed[PAGE_COUNT], should_commit_fail;
static uint64_t mapped_page_count; /* no page beyond these is accessible or committed */

static void set_committed(uint64_t page, bool value) {
    unsigned char *memory = &file[page * PAGE_BYTES];
    if (!is_committed[page] && memcmp(memory, poison, PAGE_BYTES) != 0) {
        fail("uncommitted memory was written");
    }
    if (is_committed[page] != value) memset(memory, value ? 0 : POISON, PAGE_BYTES);
    is_committed[page] = value;
}

static void extend_mapped_pages(uint64_t end_offset) {
    while (mapped_page_count < PAGE_COUNT && mapped_page_count * PAGE_BYTES < end_offset) {
        mapped_page_count++;
    }
}

void reset_model(void) {
    if (!poison[0]) {
        memset(poison, POISON, sizeof poison);
        memset(file, POISON, sizeof file);
    }
    while (mapped_page_count > 0) set_committed(--mapped_page_count, false);
    should_commit_fail = false;
}

void set_commit_failure(bool should_fail) { should_commit_fail = should_fail; }

uint64_t count_committed_bytes(uint64_t start_offset) {
    uint64_t total = 0;
    for (uint64_t page = start_offset / PAGE_BYTES; page < mapped_page_count; page++) {
        total += is_committed[page] * PAGE_BYTES;
    }
    return total;
}

bool ccr_shm_commit(int fd, uint64_t offset, uint64_t length) {
    (void)fd;
    STEP("commit", NULL, true);
    extend_mapped_pages(offset + length);
    uint64_t end_page = (offset + length + PAGE_BYTES - 1) / PAGE_BYTES;
    for (uint64_t page = offset / PAGE_BYTES; page < end_page; page++) {
        if (page >= PAGE_COUNT || (should_commit_fail && page == end_page - 1)) {
            errno = ENOSPC;
            return false;
        }
        set_committed(page, true);
    }
    return true;
}

void ccr_shm_decommit(int fd, uint64_t offset, uint64_t length) {
    (void)fd;
    STEP("decommit", NULL, true);
    CHECK(offset % PAGE_BYTES == 0 && length % PAGE_BYTES == 0);
    uint64_t end_page = (offset + length) / PAGE_BYTES;
    for (uint64_t page = offset / PAGE_BYTES; page < end_page && page < mapped_page_count; page++) {
        set_committed(page, false);
    }
}

void *ccr_shm_map(int fd, uint64_t offset, uint64_t length) {
    (void)fd;
    CHECK(offset + length <= MODEL_FILE_SIZE);
    extend_mapped_pages(offset + length);
    return &file[offset];
}

void ccr_shm_unmap(void *address, uint64_t length) { (void)address, (void)length; }

/* A lock's first word is its holder's thread index plus 1, or 0. */
static _Atomic uint32_t *get_holder(ccr_shm_lock *lock) { return (_Atomic uint32_t *)lock; }

static void release_if_held(ccr_shm_lock *lock) {
    if (*get_holder(lock) != get_thread_index() + 1u) return;
    *get_holder(lock) = 0;
    wake_threads(lock, INT32_MAX);
}

void release_held_locks(void) {
    release_if_held(&((ccr_shm_shared *)file)->put_lock);
    release_if_held(&((ccr_shm_shared *)file)->take_lock);
}

void ccr_shm_lock_init(ccr_shm_lock *lock) { *get_holder(lock) = 0; }

bool ccr_shm_lock_acquire(ccr_shm_lock *lock, ccr_time deadline) {
    STEP("lock", NULL, true);
    for (uint32_t holder; (holder = *get_holder(lock)) != 0;) {
        if (deadline == 0) return false;
        ccr_os_wait(get_holder(lock), holder, CCR_NEVER);
    }
    *get_holder(lock) = get_thread_index() + 1u;
    return true;
}

void ccr_shm_lock_release(ccr_shm_lock *lock) {
    STEP("unlock", NULL, true);
    CHECK(*get_holder(lock) == get_thread_index() + 1u);
    release_if_held(lock);
}

void ccr_shm_futex_wait(_Atomic uint32_t *word, uint32_t expected, ccr_time deadline) {
    ccr_os_wait(word, expected, deadline);
}

void ccr_shm_futex_wake(_Atomic uint32_t *word, int thread_count) {
    STEP("futex wake", NULL, false);
    wake_threads(word, thread_count);
}
