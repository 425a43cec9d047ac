/* The schedule search, with the simulated threads and operating system that the core runs on.
 *
 * Threads are coroutines that switch only before an atomic operation, or when they wait. A run
 * records each decision that had several options. The next run repeats them, but takes the next
 * option of the last decision that has any left, so the search is depth-first and stateless.
 *
 * Switching from a runnable thread costs one preemption. So does a futex wait that returns early,
 * a death, and a deadline that passes while some thread is runnable. All other decisions are free.
 */
#include "explorer.h"

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>

/* The real parker, with ccr_spin replaced. */
#define ccr_spin real_spin
#include "base/parker.c"
#undef ccr_spin
#include "scheduler/scheduler.h"

enum { MAX_THREADS = 5, MAX_STEPS = 5000, STACK_SIZE = 1 << 17 };

typedef enum { ENDED, RUNNABLE, BACKING_OFF, SLEEPING, AWAITING_QUIESCENCE, JOINING } thread_state;

typedef struct {
    thread_state state;
    void (*body)(void *);
    void *argument;
    jmp_buf context, initial_context;
    const void *futex;
    ccr_time deadline;
    unsigned writes;             /* its share of run.writes */
    unsigned others_writes_seen; /* as of its last back-off */
} thread;

static thread threads[MAX_THREADS], *current = threads;

static struct {
    int thread_count, preemptions_left, decisions_made, step_count;
    unsigned writes;
    ccr_time now;
    bool clock_stopped;
    void (*on_death)(void);
} run;

static struct {
    int taken, options;
} decisions[MAX_STEPS];
static int decision_count;

static struct {
    int thread;
    const explorer_site *site;
} steps[MAX_STEPS];

void fail(const char *format, ...) {
    static const char *const states[] = {
        "has ended", "can run", "spins", "sleeps", "waits for quiescence", "joins"};
    printf("schedule:\n");
    for (int i = 0; i < run.step_count; i++) {
        const explorer_site *site = steps[i].site;
        printf("  thread %d  %s:%d  %s: %s\n", steps[i].thread, basename(site->file), site->line,
               site->function, site->action);
    }
    for (int i = 0; i < run.thread_count; i++) {
        printf("thread %d %s\n", i, states[threads[i].state]);
    }
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    printf("\n");
    exit(1);
}

int choose_value(int count) {
    if (count == 1) return 0;
    if (run.decisions_made == decision_count) {
        CHECK(decision_count < MAX_STEPS);
        decisions[decision_count].taken = 0;
        decisions[decision_count++].options = count;
    }
    if (decisions[run.decisions_made].options != count) fail("the scenario is not deterministic");
    return decisions[run.decisions_made++].taken;
}

static bool advance_to_next_schedule(void) {
    for (; decision_count > 0; decision_count--) {
        int last = decision_count - 1;
        if (++decisions[last].taken < decisions[last].options) return true;
    }
    return false;
}

static bool can_run(thread *self) {
    return self->state == RUNNABLE ||
           (self->state == BACKING_OFF && run.writes - self->writes != self->others_writes_seen);
}

static bool can_time_out(thread *self) {
    return self->state == SLEEPING && self->deadline != CCR_NEVER && !run.clock_stopped;
}

static int collect_threads(thread **options, int count, bool (*predicate)(thread *)) {
    for (thread *other = threads; other < threads + run.thread_count; other++) {
        if (predicate(other)) options[count++] = other;
    }
    return count;
}

/* No thread can run or time out. That is a deadlock unless thread 0 was waiting for this state. */
static thread *resume_thread_zero(void) {
    for (thread *other = threads + 1; other < threads + run.thread_count; other++) {
        bool is_quiescent = other->state == SLEEPING && threads->state == AWAITING_QUIESCENCE;
        if (other->state != ENDED && !is_quiescent) fail("deadlock");
    }
    if (threads->state != AWAITING_QUIESCENCE && threads->state != JOINING) fail("deadlock");
    return threads;
}

static thread *choose_thread(void) {
    thread *options[MAX_THREADS];
    int runnable = collect_threads(options, 0, can_run), count = runnable;
    if (!runnable || run.preemptions_left > 0) {
        count = collect_threads(options, count, can_time_out);
    }
    if (count == 0) return resume_thread_zero();
    int choice = choose_value(count);
    bool preempts = current->state == RUNNABLE ? options[choice] != current
                                               : runnable > 0 && choice >= runnable;
    run.preemptions_left -= preempts;
    return options[choice];
}

static void switch_to(thread *next) {
    if (next->state == SLEEPING && next->deadline > run.now) run.now = next->deadline;
    next->state = RUNNABLE;
    if (next == current) return;
    ccr_worker *worker = ccr_this_worker;
    if (!_setjmp(current->context)) {
        current = next;
        _longjmp(next->context, 1);
    }
    ccr_this_worker = worker;
}

static void yield_with_state(thread_state state) {
    current->state = state;
    switch_to(choose_thread());
}

int get_thread_index(void) { return (int)(current - threads); }

static void record_step(const explorer_site *site) {
    if (run.step_count == MAX_STEPS) fail("livelock");
    steps[run.step_count].thread = get_thread_index();
    steps[run.step_count++].site = site;
}

/* Does not return: start_thread discards the stack. */
static void kill_current_thread(void) {
    static const explorer_site site = {__FILE__, __func__, "death", __LINE__};
    record_step(&site);
    run.preemptions_left--;
    run.on_death();
    yield_with_state(ENDED);
}

void explorer_step(const explorer_site *site, const volatile void *address, bool writes) {
    if (run.preemptions_left > 0) yield_with_state(RUNNABLE);
    if (run.on_death && current != threads && run.preemptions_left > 0 && choose_value(2)) {
        kill_current_thread();
    }
    record_step(site);
    arena_check_access(address);
    run.writes += writes;
    current->writes += writes;
}

void start_thread(void (*body)(void *), void *argument) {
    CHECK(run.thread_count < MAX_THREADS);
    thread *self = &threads[run.thread_count++];
    memcpy(self->context, self->initial_context, sizeof self->context);
    self->state = RUNNABLE;
    self->body = body;
    self->argument = argument;
}

void join_threads(void) { yield_with_state(JOINING); }
void wait_until_quiescent(void) { yield_with_state(AWAITING_QUIESCENCE); }
void stop_clock(void) { run.clock_stopped = true; }
void allow_deaths(void (*on_death)(void)) { run.on_death = on_death; }

void kill_threads(void) {
    for (int i = 1; i < run.thread_count; i++) threads[i].state = ENDED;
}

void expire_deadlines(void) {
    for (thread *other = threads; other < threads + run.thread_count; other++) {
        if (other->state == SLEEPING && other->deadline != CCR_NEVER) other->state = RUNNABLE;
    }
}

void wake_threads(const void *word, int thread_count) {
    thread *sleepers[MAX_THREADS];
    int sleeper_count = 0;
    for (thread *other = threads; other < threads + run.thread_count; other++) {
        if (other->state == SLEEPING && other->futex == word) sleepers[sleeper_count++] = other;
    }
    for (; sleeper_count > 0 && thread_count > 0; thread_count--) {
        int index = thread_count < sleeper_count ? choose_value(sleeper_count) : 0;
        sleepers[index]->state = RUNNABLE;
        sleepers[index] = sleepers[--sleeper_count];
    }
}

/* Replacements for os.c, ccr_backoff and ccr_spin. */

uint16_t ccr_generation;

ccr_time ccr_now(void) { return run.now; }

void ccr_os_wait(_Atomic uint32_t *word, uint32_t expected, ccr_time deadline) {
    STEP("futex wait", word, false);
    if (*word != expected) return;
    if (run.preemptions_left > 0 && choose_value(2)) {
        run.preemptions_left--;
        return;
    }
    current->futex = word;
    current->deadline = deadline;
    yield_with_state(SLEEPING);
}

void ccr_os_wake(_Atomic uint32_t *word) {
    STEP("futex wake", NULL, false);
    wake_threads(word, MAX_THREADS);
}

/* An iteration in which no other thread wrote would only repeat, so this waits for a write. */
void ccr_backoff(unsigned *tries) {
    if ((*tries)++ > 0 && run.writes - current->writes == current->others_writes_seen) {
        yield_with_state(BACKING_OFF);
    }
    current->others_writes_seen = run.writes - current->writes;
}

bool ccr_os_has_one_cpu(void) { return false; }
void ccr_os_yield(void) { fail("only the real ccr_backoff yields"); }
void ccr_os_sleep_briefly(void) { fail("only the real ccr_backoff sleeps"); }

/* Only the last poll of a spin has any effect. */
bool ccr_spin(bool (*ready)(void *), void *argument) { return ready(argument); }

/* Startup. */

static void run_thread(int index) {
    if (!_setjmp(threads[index].initial_context)) _longjmp(threads->context, 1);
    ccr_this_worker = NULL;
    current->body(current->argument);
    yield_with_state(ENDED);
}

/* A ucontext switch makes a system call, so ucontext is used only to enter a new stack. */
static void create_thread(int index) {
    static char stacks[MAX_THREADS][STACK_SIZE];
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stacks[index], .ss_size = STACK_SIZE};
    makecontext(&context, (void (*)(void))run_thread, 1, index);
    if (!_setjmp(threads->context)) setcontext(&context);
}

static void report_crash(int number) { fail("crash: %s", strsignal(number)); }

static void explore_scenario(const scenario *chosen, int preemptions) {
    long schedules = 0;
    do {
        run = (__typeof__(run)){.thread_count = 1, .preemptions_left = preemptions};
        threads->state = RUNNABLE;
        chosen->body();
        join_threads();
        arena_reset();
        schedules++;
    } while (advance_to_next_schedule());
    printf("%s: %ld schedules with up to %d preemptions\n", chosen->name, schedules, preemptions);
}

/* Takes a scenario's name, and a number of preemptions to add to its own. */
int main(int count, char **arguments) {
    CHECK(count == 3);
    signal(SIGSEGV, report_crash);
    signal(SIGBUS, report_crash);
    for (int i = 1; i < MAX_THREADS; i++) create_thread(i);
    const scenario *lists[] = {port_scenarios, scheduler_scenarios, shm_scenarios};
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++) {
        for (const scenario *candidate = lists[i]; candidate->name; candidate++) {
            if (strcmp(candidate->name, arguments[1]) != 0) continue;
            explore_scenario(candidate, candidate->preemptions + atoi(arguments[2]));
            return 0;
        }
    }
    fail("unknown scenario: %s", arguments[1]);
}
