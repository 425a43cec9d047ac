#include "ccrcore.h"

int import_api(void) { return ccrcore_import(); }

/* Replaces the index in `*data` with its Fibonacci number. */
static int fork_fib(void *data) {
    long *number = data;
    if (*number < 2) return 0;
    long left = *number - 1, right = *number - 2;
    ccrcore_call call;
    ccrcore_fork(&call, fork_fib, &left);
    fork_fib(&right);
    ccrcore_join(&call);
    *number = left + right;
    return 0;
}

int compute_fib(void *data) { return fork_fib(data); }
