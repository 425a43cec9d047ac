/* The shared queue on the real kernel: between threads, and between processes that are killed. */
#include <errno.h>
#include <linux/futex.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "harness.h"
#include "shm/shm_queue.h"

enum { RING_SIZE = 1 << CCR_SHM_FIRST_RING_SHIFT, MAX_PAYLOAD_SIZE = RING_SIZE };
enum { MAX_RECORDS = 1 << 15, PATTERN_PERIOD = 251, LOST = -1 };
/* Even workers produce. Odd ones consume, and their index is their taker. */
enum { WORKER_COUNT = 4, KILLS_PER_ROUND = 25 };

/* In memory that all the processes share. A record is its id, from 1, and then its payload. */
typedef struct {
    counter last_id, id_limit;
    counter put_ids[MAX_RECORDS], taken_ids[MAX_RECORDS]; /* by sequence */
    ccr_time wait_timeout;
} record_log;

static ccr_shm_queue queue;
static record_log *records;
static unsigned char pattern[MAX_PAYLOAD_SIZE + PATTERN_PERIOD];
static int kill_count, lost_count;

static void set_up(uint64_t max_length) {
    int fd = memfd_create("stress", 0);
    CHECK(fd >= 0 && ccr_shm_create(&queue, fd, max_length));
    int flags = MAP_SHARED | MAP_ANONYMOUS;
    records = mmap(NULL, sizeof *records, PROT_READ | PROT_WRITE, flags, -1, 0);
    CHECK(records != MAP_FAILED);
    records->wait_timeout = CCR_NEVER;
}

static void tear_down(void) {
    ccr_shm_detach(&queue);
    CHECK(close(queue.fd) == 0 && munmap(records, sizeof *records) == 0);
}

static struct iovec get_payload(int id) {
    uint32_t hash = (uint32_t)id * 2654435761u >> 8;
    size_t size = hash % (id % 16 == 0 ? MAX_PAYLOAD_SIZE : id % 2 ? 64 : RING_SIZE / 8);
    return (struct iovec){&pattern[id % PATTERN_PERIOD], size};
}

static void wait_for_condition(ccr_shm_condition condition) {
    ccr_shm_wait(&queue, condition, ccr_time_add(ccr_now(), records->wait_timeout));
}

/* The id 0 tells one consumer to exit. */
static void put_record(int id) {
    struct iovec parts[] = {{&id, sizeof id}, get_payload(id)};
    ccr_shm_ticket ticket;
    ccr_shm_status status;
    while ((status = ccr_shm_put(&queue, parts, 2, CCR_NEVER, &ticket)) == CCR_SHM_AGAIN) {
        wait_for_condition(CCR_SHM_HAS_FREE_SLOT);
    }
    CHECK(status == CCR_SHM_OK && ticket.sequence < MAX_RECORDS);
    CHECK(add_to_counter(&records->put_ids[ticket.sequence], id) == 0);
}

/* Returns the record's id. The buffer starts small, so that most takes are repeated. */
static int take_record(uint32_t taker, uint64_t *sequence) {
    unsigned char bytes[sizeof(int) + MAX_PAYLOAD_SIZE];
    struct iovec buffer = {bytes, 64};
    ccr_shm_status status;
    while ((status = ccr_shm_take(&queue, &buffer, taker, CCR_NEVER, sequence)) != CCR_SHM_OK) {
        CHECK(status == CCR_SHM_AGAIN || status == CCR_SHM_TOO_LARGE);
        CHECK(buffer.iov_len <= sizeof bytes);
        if (status == CCR_SHM_TOO_LARGE) continue;
        if (is_one_in(4) && ccr_shm_count_excess_bytes(&queue) > 0) ccr_shm_trim(&queue);
        wait_for_condition(CCR_SHM_HAS_ITEM);
    }
    int id;
    memcpy(&id, bytes, sizeof id);
    struct iovec expected = get_payload(id);
    CHECK(buffer.iov_len == sizeof id + expected.iov_len);
    CHECK(memcmp(bytes + sizeof id, expected.iov_base, expected.iov_len) == 0);
    CHECK(add_to_counter(&records->taken_ids[*sequence], id) == 0);
    return id;
}

static void run_worker(void *unused, int index) {
    (void)unused;
    if (index % 2 == 0) {
        while (load_counter(&records->last_id) < load_counter(&records->id_limit)) {
            put_record(add_to_counter(&records->last_id, 1) + 1);
        }
        return;
    }
    uint64_t sequence;
    for (uint64_t last_sequence = 0; take_record(index, &sequence); last_sequence = sequence) {
        CHECK(sequence > last_sequence);
    }
}

static void stop_consumers(void) {
    for (int i = 0; i < WORKER_COUNT / 2; i++) put_record(0);
}

static void check_deliveries(bool has_deaths) {
    CHECK(ccr_shm_get_length(&queue) == 0);
    uint64_t record_count = ccr_shm_get_head_count(&queue) - WORKER_COUNT / 2;
    for (uint64_t sequence = 1; sequence <= record_count; sequence++) {
        int put_id = records->put_ids[sequence], taken_id = records->taken_ids[sequence];
        CHECK(taken_id != 0);
        CHECK(taken_id == put_id || (has_deaths && (taken_id == LOST || put_id == 0)));
    }
}

static uint64_t generate_max_length(void) { return 1u << 2 * generate_random_below(4); }

static void run_producer(void *unused, int index) { run_worker(unused, 2 * index); }
static void run_consumer(void *unused, int index) { run_worker(unused, 2 * index + 1); }

/* ThreadSanitizer sees only one process, so this is what checks the memory orderings. */
static void threads_deliver_every_record(void) {
    set_up(generate_max_length());
    records->id_limit = 200;
    thread_group producers = {0}, consumers = {0};
    start_threads(&consumers, WORKER_COUNT / 2, run_consumer, NULL);
    start_threads(&producers, WORKER_COUNT / 2, run_producer, NULL);
    join_threads(&producers);
    stop_consumers();
    join_threads(&consumers);
    check_deliveries(false);
    tear_down();
}

static pid_t start_worker(int index) {
    pid_t pid = fork();
    CHECK(pid >= 0);
    if (pid > 0) return pid;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    ccr_shm_detach(&queue);
    CHECK(ccr_shm_attach(&queue, queue.fd));
    run_worker(NULL, index);
    _exit(0);
}

static int wait_for_exit(pid_t pid) {
    int status;
    CHECK(waitpid(pid, &status, 0) == pid);
    return status;
}

/* Only the record on a killed consumer's receipt may be undelivered. */
static void kill_worker(pid_t pid, int index) {
    CHECK(kill(pid, SIGKILL) == 0);
    int status = wait_for_exit(pid);
    CHECK(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
    kill_count++;
    uint64_t sequence;
    CHECK(ccr_shm_get_receipt(&queue, index, CCR_NEVER, &sequence) == CCR_SHM_OK);
    if (sequence > 0 && records->taken_ids[sequence] == 0) {
        records->taken_ids[sequence] = LOST;
        lost_count++;
    }
}

static void survivors_deliver_every_record(void) {
    set_up(generate_max_length());
    records->id_limit = MAX_RECORDS - 2 * WORKER_COUNT;
    /* A wake-up that a death loses would leave the workers idle for most of a round. */
    if (!is_one_in(4)) records->wait_timeout = CCR_MILLISECOND;
    pid_t pids[WORKER_COUNT];
    for (int index = 0; index < WORKER_COUNT; index++) pids[index] = start_worker(index);
    for (int i = 0; i < KILLS_PER_ROUND; i++) {
        usleep(generate_random_below(2000));
        int index = generate_random_below(WORKER_COUNT);
        kill_worker(pids[index], index);
        pids[index] = start_worker(index);
    }
    records->id_limit = 0;
    for (int index = 0; index < WORKER_COUNT; index += 2) CHECK(wait_for_exit(pids[index]) == 0);
    stop_consumers();
    for (int index = 1; index < WORKER_COUNT; index += 2) CHECK(wait_for_exit(pids[index]) == 0);
    check_deliveries(true);
    tear_down();
}

static uint64_t get_allocated_bytes(void) {
    struct stat status;
    CHECK(fstat(queue.fd, &status) == 0);
    return (uint64_t)status.st_blocks * 512;
}

static void a_trim_releases_a_burst(void) {
    set_up(UINT64_MAX);
    for (int id = 1; id <= 200; id++) put_record(id);
    CHECK(get_allocated_bytes() > 4 * RING_SIZE && !ccr_shm_trim(&queue));
    uint64_t sequence;
    for (int id = 1; id <= 200; id++) CHECK(take_record(0, &sequence) == id);
    CHECK(ccr_shm_count_excess_bytes(&queue) > 0 && ccr_shm_trim(&queue));
    CHECK(get_allocated_bytes() <= 3 * RING_SIZE);
    put_record(1);
    CHECK(take_record(0, &sequence) == 1);
    tear_down();
}

#ifndef CCR_TINY
/* The record goes to the ring at 32 MiB, and the file size limit fails its second 4 MiB. */
static void a_failed_put_releases_its_pages(void) {
    set_up(UINT64_MAX);
    struct rlimit old_limit;
    CHECK(getrlimit(RLIMIT_FSIZE, &old_limit) == 0);
    signal(SIGXFSZ, SIG_IGN);
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){38 << 20, old_limit.rlim_max}) == 0);
    struct iovec part = {allocate_zeroed(8 << 20), 8 << 20};
    ccr_shm_status status = ccr_shm_put(&queue, &part, 1, CCR_NEVER, &(ccr_shm_ticket){0});
    int error = errno;
    CHECK(setrlimit(RLIMIT_FSIZE, &old_limit) == 0);
    CHECK(status == CCR_SHM_FAILED && error == EFBIG);
    CHECK(get_allocated_bytes() <= RING_SIZE);
    uint64_t sequence;
    put_record(1);
    CHECK(take_record(0, &sequence) == 1 && sequence == 1);
    free(part.iov_base);
    tear_down();
}
#endif

static void put_one_record(void *unused, int index) {
    (void)unused;
    put_record(index + 1);
}

/* Clearing FUTEX_WAITERS gives the state after a woken waiter is killed and a third thread has
 * taken the lock. In glibc, the futex is a mutex's first word. */
static void a_lock_waiter_survives_a_lost_wake_up(void) {
    set_up(1);
    ccr_shm_lock *lock = &queue.shared->put_lock;
    _Atomic uint32_t *word = (_Atomic uint32_t *)lock;
    CHECK(ccr_shm_lock_acquire(lock, 0));
    thread_group waiter = {0};
    start_threads(&waiter, 1, put_one_record, NULL);
    while (!(atomic_load(word) & FUTEX_WAITERS)) ccr_os_sleep_briefly();
    ccr_os_sleep_briefly();
    CHECK(!ccr_shm_lock_acquire(lock, 0) && !ccr_shm_lock_acquire(lock, ccr_now() + 1000));
    atomic_fetch_and(word, ~FUTEX_WAITERS);
    ccr_shm_lock_release(lock);
    join_threads(&waiter);
    CHECK(ccr_shm_get_length(&queue) == 1);
    tear_down();
}

/* ThreadSanitizer's pthread_mutex_timedlock does not treat EOWNERDEAD as an acquisition. */
static bool has_thread_sanitizer(void) {
    extern void __tsan_init(void) __attribute__((weak));
    return __tsan_init != NULL;
}

int main(void) {
    for (size_t i = 0; i < sizeof pattern; i++) pattern[i] = generate_random_below(256);
    RUN(threads_deliver_every_record, 300);
    if (has_thread_sanitizer()) return 0;
    RUN(a_trim_releases_a_burst, 0);
#ifndef CCR_TINY
    RUN(a_failed_put_releases_its_pages, 0);
#endif
    RUN(a_lock_waiter_survives_a_lost_wake_up, 0);
    RUN(survivors_deliver_every_record, 700);
    fprintf(stderr, "%d kills, %d records lost with their consumer\n", kill_count, lost_count);
}
