/* The C side of the tests of ccrcore.native. Data is mostly an array of 64-bit cells. */
#include "ccrcore.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

typedef _Atomic int64_t cell;

enum { MAX_SLEEP_COUNT = 200000 };

int import_api(void) { return ccrcore_import(); }

static void sleep_briefly(void) { usleep(100); }

/* Holds the GIL while it waits if it is called through PyDLL. Returns 1 on timeout. */
int wait_for_cell(cell *watched, int64_t minimum) {
    for (int i = 0; *watched < minimum && i < MAX_SLEEP_COUNT; i++) sleep_briefly();
    return *watched < minimum;
}

int set_flag_and_wait(cell *release_flag, cell *watched, int64_t minimum) {
    *release_flag = 1;
    return wait_for_cell(watched, minimum);
}

/* Tasks. */

int increment_cell(cell *cells) { return ++cells[0] < 0; }
int return_cell(cell *cells) { return (int)cells[0]; }
int is_null(void *data) { return data != NULL; }

int record_thread(cell *cells) {
    cells[0] = (int64_t)pthread_self();
    cells[1] = PyGILState_Check();
    return 0;
}

/* Increments cell 0, then waits until cell 1 is set. */
int wait_for_release(cell *cells) {
    cells[0]++;
    return wait_for_cell(&cells[1], 1);
}

int run_until_stopped(cell *cells) {
    cells[0]++;
    while (!ccrcore_should_stop()) sleep_briefly();
    return 0;
}

static int compute_fib(void *data) {
    int64_t *number = data, left = *number - 1, right = *number - 2;
    if (*number < 2) return 0;
    ccrcore_call call;
    ccrcore_fork(&call, compute_fib, &left);
    compute_fib(&right);
    int code = ccrcore_join(&call);
    *number = left + right;
    return code;
}

int fib(void *data) { return compute_fib(data); }

/* Returns once two workers have entered. */
static int wait_at_barrier(void *data) {
    cell *arrivals = data;
    ++*arrivals;
    return wait_for_cell(arrivals, 2);
}

/* Cells: start count, release flag, barrier, n (replaced by fib(n)), done flag. */
int fib_on_two_workers(cell *cells) {
    ccrcore_call call;
    int code = wait_for_release(cells);
    ccrcore_fork(&call, wait_at_barrier, &cells[2]);
    code |= wait_at_barrier(&cells[2]);
    code |= ccrcore_join(&call);
    code |= compute_fib((void *)&cells[3]);
    cells[4] = 1;
    return code;
}

int join_oldest_first(cell *cells) {
    enum { FORKS = 1000 };
    static ccrcore_call calls[FORKS];
    for (int i = 0; i < FORKS; i++) ccrcore_fork(&calls[i], (ccrcore_function)return_cell, cells);
    for (int i = 0; i < FORKS; i++) cells[1] += ccrcore_join(&calls[i]);
    return 0;
}

/* Spawns cells[1] jobs, each of which increments cell 0. */
int spawn_counters(cell *cells) {
    int code = 0;
    for (int i = 0; i < cells[1] && !code; i++) {
        code = ccrcore_spawn((ccrcore_function)increment_cell, cells);
    }
    return code;
}

int spawn_return_cell(cell *cells) { return ccrcore_spawn((ccrcore_function)return_cell, cells); }

/* Ranges. */

int mark(cell *cells, size_t begin, size_t end) {
    for (size_t i = begin; i < end; i++) cells[i] += (int64_t)(end - begin);
    return begin == end;
}

int fail_range(cell *cells, size_t begin, size_t end) { return increment_cell(cells) + 5; }
int wait_at_barrier_range(cell *cells, size_t begin, size_t end) { return wait_at_barrier(cells); }
int wait_for_release_range(cell *cells, size_t begin, size_t end) {
    return wait_for_release(cells);
}

/* Handlers. Cells: calls, total. */

int add_word(cell *cells, uint64_t word) {
    cells[1] += (int64_t)word;
    cells[0]++;
    return word == 13 ? 13 : 0;
}

int expect_next(cell *cells, uint64_t word) { return (uint64_t)cells[0]++ != word; }
int wait_for_release_handler(cell *cells, uint64_t word) { return wait_for_release(cells); }
int spawn_from_handler(cell *cells, uint64_t word) { return spawn_return_cell(cells); }
int forward(ccrcore_port *port, uint64_t word) { return ccrcore_post(port, word, CCRCORE_FOREVER); }

/* Ports. */

void *open_port(PyObject *port) { return ccrcore_port_open(port); }
void retain(ccrcore_port *port) { ccrcore_retain(port); }
void release(ccrcore_port *port) { ccrcore_release(port); }
int close_port(ccrcore_port *port) { return ccrcore_close(port); }

int post(ccrcore_port *port, uint64_t word, int64_t timeout) {
    return ccrcore_post(port, word, timeout);
}

int take(ccrcore_port *port, uint64_t *word, int64_t timeout) {
    return ccrcore_take(port, word, timeout);
}

int take_one(void *port) { return ccrcore_take(port, &(uint64_t){0}, CCRCORE_FOREVER); }
int post_one(void *port) { return ccrcore_post(port, 1, CCRCORE_FOREVER); }

/* A spare worker steals the fork while this waits for the first word. */
int take_two_by_forking(void *port) {
    ccrcore_call call;
    ccrcore_fork(&call, take_one, port);
    int code = take_one(port);
    return ccrcore_join(&call) | code;
}

static int fail_later(void *unused) {
    usleep(5000);
    return 9;
}

int take_while_sibling_fails(void *port) {
    ccrcore_spawn(fail_later, NULL);
    return take_one(port);
}

/* Threads with no thread state. */

typedef struct {
    ccrcore_port *port;
    uint64_t next, end;
    cell *release_flag;
    int code;
    pthread_t thread;
} producer;

static void *run_producer(void *argument) {
    producer *self = argument;
    if (self->release_flag) wait_for_cell(self->release_flag, 1);
    while (self->next < self->end && !self->code) {
        self->code = ccrcore_post(self->port, self->next++, CCRCORE_FOREVER);
    }
    ccrcore_release(self->port);
    return NULL;
}

void *create_producer(PyObject *port, uint64_t first, uint64_t end, cell *release_flag) {
    producer *self = malloc(sizeof *self);
    *self = (producer){ccrcore_port_open(port), first, end, release_flag};
    pthread_create(&self->thread, NULL, run_producer, self);
    return self;
}

int join_producer(producer *self) {
    pthread_join(self->thread, NULL);
    int code = self->code;
    free(self);
    return code;
}

static producer *last_producer;
static ccrcore_port *last_port;

static void use_after_exit(void) {
    printf("%d", Py_IsInitialized());
    printf(" %d", join_producer(last_producer));
    printf(" %d %d %d\n", post_one(last_port), take_one(last_port), ccrcore_close(last_port));
    ccrcore_retain(last_port);
    ccrcore_release(last_port);
    ccrcore_release(last_port);
}

/* Posts indefinitely, and prints the codes that its calls return after finalization. */
void produce_past_exit(PyObject *port) {
    last_port = ccrcore_port_open(port);
    last_producer = create_producer(port, 0, UINT64_MAX, NULL);
    atexit(use_after_exit);
}
