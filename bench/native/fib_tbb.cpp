#include <tbb/parallel_invoke.h>

/* parallel_invoke keeps its task on the stack, where a task_group would allocate one. */
static long fib(long number) {
    if (number < 2) return number;
    long left, right;
    tbb::parallel_invoke([&] { left = fib(number - 1); }, [&] { right = fib(number - 2); });
    return left + right;
}

extern "C" long compute_fib(int number) { return fib(number); }
